{{- $name := include "tfrun.name" . }}
{{- $config := include "tfrun.config" . }}
{{- $configMap := .Values.config.configmap | default (ternary "" (printf "%s-config" $name) (empty $config)) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tfrun.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "tfrun.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tfrun.labels" . | nindent 8 }}
      {{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "sidecar.istio.io/inject" "false" }}
      {{- with $config }}{{ $_ := set $annotations "checksum/config" (sha256sum .) }}{{ end }}
      annotations: {{- mergeOverwrite $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "tfrun.podSecurity" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "tfrun.container" . | nindent 10 }}
          args:
            - operator
            - --lease-name={{ include "tfrun.lease" . }}
            - --start-timeout={{ .Values.startTimeout }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.groupRestart }}
            - --group-restart
            {{- end }}
            {{- with .Values.gangScheduler }}
            - {{ printf "--gang-scheduler-name=%s" . | quote }}
            {{- end }}
            {{- if $configMap }}
            - {{ printf "--controller_config_file=/etc/config/%s" .Values.config.file | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: MY_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: MY_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 3, timeoutSeconds: 10}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- if $configMap }}
          volumeMounts: [{name: config, mountPath: /etc/config, readOnly: true}]
      volumes: [{name: config, configMap: {name: {{ quote $configMap }}}}]
          {{- end }}
      # A standby on the leader's node is lost with it.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tfrun.labels" . | nindent 14 }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
