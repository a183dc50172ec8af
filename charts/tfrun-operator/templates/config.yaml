{{- with include "tfrun.config" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tfrun.name" $ }}-config
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "tfrun.labels" $ | nindent 4 }}
data:
  {{ $.Values.config.file }}: | {{- trim . | nindent 4 }}
{{- end }}
