{{- define "debugjob.name" -}}
{{- if contains "debugjob" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-debugjob{{ end -}}
{{- end }}

{{- define "debugjob.selector" -}}
app.kubernetes.io/name: debugjob
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "debugjob.labels" -}}
{{ include "debugjob.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list image-values chart). Helm reads a tag of digits as a float. */}}
{{- define "debugjob.image" -}}
{{- $image := first . }}
{{- $tag := $image.tag | default (last .).AppVersion }}
{{- $image.repository }}:{{ if kindIs "float64" $tag }}{{ int64 $tag }}{{ else }}{{ $tag }}{{ end }}
{{- end }}

{{- define "debugjob.roleKind" -}}
{{ if .Values.watchNamespace }}Role{{ else }}ClusterRole{{ end }}
{{- end }}

{{/* The metadata that a role or binding has besides its name. */}}
{{- define "debugjob.roleMetadata" -}}
labels:
  {{- include "debugjob.labels" . | nindent 2 }}
{{- with .Values.watchNamespace }}
namespace: {{ . | quote }}
{{- end }}
{{- end }}
