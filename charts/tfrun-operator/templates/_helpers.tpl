{{/* The first version is the stored one. A CRD has one kind, and tensorflow.org had two, so it has two CRDs. */}}
{{- define "tfrun.crds" -}}
- {group: kubeflow.org, plural: tfjobs, kind: TFJob, versions: [v1, v1beta2, v1beta1, v1alpha2, v1alpha1]}
- {group: tensorflow.org, plural: tfjobs, kind: TfJob, versions: [v1alpha1]}
- {group: tensorflow.org, plural: latetfjobs, kind: TFJob, versions: [v1alpha1]}
- {group: mlkube.io, plural: tfjobs, kind: TfJob, versions: [v1beta1]}
{{- end }}

{{/* Room is left for suffixes. */}}
{{- define "tfrun.name" -}}
{{ ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains "tfrun" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* For what is made outside the release's namespace, where releases of one name meet. */}}
{{- define "tfrun.wideName" -}}
{{ include "tfrun.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "tfrun.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tfrun.image" -}}
{{ required "There is no published image. Build one from the Dockerfile, push it, and add --set image=REGISTRY/tfrun:TAG. See docs/operator.md." .Values.image | quote }}
{{- end }}

{{/* These two meet the `restricted` level. The user is the image's own, so that OpenShift can choose another. */}}
{{- define "tfrun.podSecurity" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "tfrun.container" -}}
image: {{ include "tfrun.image" . }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Named for what is watched, so that two releases in one namespace never serve the same jobs at once. */}}
{{- define "tfrun.lease" -}}
tfrun-operator{{ if and .Values.watchNamespace (ne .Values.watchNamespace .Release.Namespace) }}-{{ .Values.watchNamespace }}{{ end }}
{{- end }}

{{/* The text of --controller_config_file, unless the user brings a ConfigMap. */}}
{{- define "tfrun.config" -}}
{{- if not .Values.config.configmap }}
{{- with .Values.cloud }}{{ $.Files.Get (printf "files/clouds/%s.yaml" .) }}{{ end }}
{{- with .Values.tfImage }}tfImage: {{ quote . }}{{ end }}
{{- end }}
{{- end }}
