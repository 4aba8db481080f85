{{- /*
A guard that is removed or demoted loses its permissions before it stops, so it cannot take its own taint off.
These objects do it afterwards, on an uninstall with its annotations, and last only as long as that takes.
*/ -}}
{{- define "evictguard.untaintMetadata" -}}
name: {{ .name }}
labels: {{- include "evictguard.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: {{ .when }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- $hooks := dict "cleanup" "post-delete" }}
{{- if eq .Values.mode "report" }}{{ $_ := set $hooks "untaint" "post-upgrade,post-rollback" }}{{ end }}
{{- range $job, $when := ternary $hooks (dict) .Values.untaint.enabled }}
{{- $name := print (include "evictguard.name" $) "-" $job }}
{{- $hook := dict "root" $ "name" $name "when" $when }}
{{- with $ }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evictguard.untaintMetadata" $hook | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "evictguard.untaintMetadata" $hook | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "evictguard.untaintMetadata" $hook | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "evictguard.untaintMetadata" $hook | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  activeDeadlineSeconds: 120
  template:
    spec:
      {{- include "evictguard.podBasics" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.untaint.tolerations | nindent 8 }}
      containers:
        - name: untaint
          {{- include "evictguard.image" . | nindent 10 }}
          args: [undo, --taints{{ if eq $job "cleanup" }}, --annotations{{ end }}{{ with .Values.apiServer }}, {{ print "--api-server=" . | quote }}{{ end }}]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- end }}
