{{- $name := printf "%s-test" (include "tfrun.name" .) }}
{{- $namespace := .Values.watchNamespace | default .Release.Namespace }}
{{- define "tfrun.testHook" -}}
helm.sh/hook: test
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- include "tfrun.testHook" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "tfrun.wideName" . }}:test
  namespace: {{ quote $namespace }}
  annotations: {{- include "tfrun.testHook" . | nindent 4 }}
rules:
  - apiGroups: [kubeflow.org]
    resources: [tfjobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "tfrun.wideName" . }}:test
  namespace: {{ quote $namespace }}
  annotations: {{- include "tfrun.testHook" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ include "tfrun.wideName" . }}:test"}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- include "tfrun.testHook" . | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
    sidecar.istio.io/inject: "false"
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}
  {{- include "tfrun.podSecurity" . | nindent 2 }}
  {{- $placing := dict "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations }}
  {{- toYaml $placing | nindent 2 }}
  containers:
    - name: test
      {{- include "tfrun.container" . | nindent 6 }}
      {{- $task := include "tfrun.container" . | fromYaml | merge (dict "name" "tensorflow" "command" (list "python" "-uc" (.Files.Get "files/meet.py"))) }}
      {{- $pod := include "tfrun.podSecurity" . | fromYaml | merge (dict "containers" (list $task)) $placing }}
      command: [python, -uc, {{ .Files.Get "files/run_a_job.py" | quote }}, {{ quote $namespace }}, {{ toJson $pod | quote }}]
