{{- $name := include "evictguard.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evictguard.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "evictguard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  {{- if or (ne .Values.mode "report") (include "evictguard.publishes" .) }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if ne .Values.mode "report" }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if eq .Values.mode "enforce" }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "evictguard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
