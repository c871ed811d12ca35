apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "debugjob.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "debugjob.labels" . | nindent 4 }}
spec:
  # Jobs keep running while no operator does, so one is enough.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "debugjob.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "debugjob.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "debugjob.name" . }}-operator
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ include "debugjob.image" (list .Values.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: DEBUGJOB_NAMESPACE
              value: {{ .Values.watchNamespace | quote }}
            - name: DEBUGJOB_SIDECAR
              {{- $sidecar := .Values.sidecar }}
              {{- $image := include "debugjob.image" (list $sidecar.image .Chart) }}
              value: {{ dict "image" $image "pull_policy" $sidecar.image.pullPolicy "pull_secrets" $sidecar.imagePullSecrets "resources" $sidecar.resources | toJson | quote }}
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: health
              containerPort: 8080
            - name: metrics
              containerPort: 9090
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
