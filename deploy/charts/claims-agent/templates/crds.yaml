{{- /*
The CRDs in definitions/core and in definitions/<enabled feature>. They are not in crds/, which knows nothing of
features, and from which Helm 4 would apply these minimal definitions over a cluster's own.
*/}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob (printf "definitions/{core,%s}/*.yaml" (include "agent.features" .)) }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
