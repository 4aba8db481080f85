apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evictguard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evictguard.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "evictguard.config" . | nindent 4 }}
