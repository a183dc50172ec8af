{{- /*
Not in crds/, where Helm would never upgrade them and could not tell Kubeflow's from ours.
*/}}
{{- if .Values.crds.install }}
{{- range include "tfrun.crds" . | fromYamlArray }}
{{- $name := printf "%s.%s" .plural .group }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- if and $found (not (dig "metadata" "labels" "tfrun/crd" "" $found)) }}
{{- fail (printf "The CRD %s belongs to another operator, and nothing was changed. To move over, follow \"Moving over\" in docs/operator.md." $name) }}
{{- end }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found }}
{{- /* One that kubectl or another release installed is used as it is. */}}
{{- if or (not $found) (and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace)) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels:
    tfrun/crd: "1"
  annotations:
    # Deleting a CRD deletes every job.
    helm.sh/resource-policy: keep
spec:
  group: {{ .group }}
  scope: Namespaced
  names:
    kind: {{ .kind }}
    plural: {{ .plural }}
    singular: {{ trimSuffix "s" .plural }}
    categories: [alltfjobs]
  versions:
    - name: {{ first .versions }}
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: State, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, priority: 1, jsonPath: ".status.conditions[-1:].reason"}
        - {name: Message, type: string, priority: 1, jsonPath: ".status.conditions[-1:].message"}
      schema: &schema
        openAPIV3Schema:
          {{- $.Files.Get "files/schema.yaml" | trim | nindent 10 }}
    {{- range rest .versions }}
    - name: {{ . }}
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
