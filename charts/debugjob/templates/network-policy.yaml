{{- range (.Values.networkPolicy).namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "debugjob.name" $ }}-jobs
  namespace: {{ . | quote }}
  labels:
    {{- include "debugjob.labels" $ | nindent 4 }}
spec:
  podSelector: &jobs
    matchExpressions:
      - {key: debugjob.dev/job, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    # torch connects on ports of its own choosing.
    - from:
        - podSelector: *jobs
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
          podSelector:
            matchLabels:
              {{- include "debugjob.selector" $ | nindent 14 }}
      ports:
        - port: 25679
{{- end }}
