{{- /* Makes nothing. It stops an install that would put two controllers on the same jobs. */}}
{{- if and .Values.checkUpstream .Release.IsInstall }}
{{- range $deployment := (lookup "apps/v1" "Deployment" "" "").items }}
{{- range .spec.template.spec.containers }}
{{- $words := concat (.command | default list) (.args | default list) | join " " | lower }}
{{- $isUpstream := regexMatch "(^|/)(training-operator|tf[-_]operator|tf-job-operator)([:@]|$)" .image }}
{{- $servesTFJobs := or (not (contains "-enable-scheme" $words)) (regexMatch "-enable-scheme[= ][^ ]*tfjob" $words) }}
{{- if and $isUpstream $servesTFJobs $deployment.spec.replicas }}
{{- fail (printf "The Deployment %s/%s is Kubeflow's operator and serves TFJobs, so nothing was changed. To move over, follow \"Moving over\" in docs/operator.md." $deployment.metadata.namespace $deployment.metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
