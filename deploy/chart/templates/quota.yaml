{{- if include "evictguard.needsQuota" . }}
# Some clusters, GKE's among them, admit a system class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "evictguard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evictguard.labels" . | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
