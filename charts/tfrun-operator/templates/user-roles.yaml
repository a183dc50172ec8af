{{- if and .Values.rbac.install .Values.rbac.userRoles }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tfrun.wideName" $ }}:{{ $role }}
  labels:
    {{- include "tfrun.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [kubeflow.org, tensorflow.org, mlkube.io]
    resources: [tfjobs, latetfjobs{{ if eq $role "view" }}, tfjobs/status, latetfjobs/status{{ end }}]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
