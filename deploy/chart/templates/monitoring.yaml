{{- $labels := include "evictguard.labels" . | fromYaml }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "evictguard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels (.Values.prometheusRule.labels | default dict)) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evictguard.name" . }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels (.Values.dashboard.labels | default (dict "grafana_dashboard" "1"))) | nindent 4 }}
data:
  evictguard.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
