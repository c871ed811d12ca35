{{- /* A template, because Helm never upgrades what is in a chart's crds/ directory. */}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/debugjobs.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set $crd.metadata "labels" (include "debugjob.labels" . | fromYaml) }}
{{ toYaml $crd }}
{{- end }}
