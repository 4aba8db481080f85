{{- /*
A guard that is removed loses its permissions before it stops, so it cannot clean its own Node. The same goes for one
that returns to `report` mode with no status to publish. These objects do it afterwards, and last only as long as
that takes. They touch no node that an installed guard looks after, so they do no harm when they are applied as
ordinary objects.
*/ -}}
{{- define "evictguard.hookMetadata" -}}
name: {{ .name }}
labels: {{- include "evictguard.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: {{ .when }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{- define "evictguard.hookPod" -}}
{{- $tolerations := .Values.untaint.tolerations | default list }}
{{- /* A pool's own taints, but not those of a dead node. */}}
{{- range .Values.tolerations }}
{{- if and .key (not (hasPrefix "node.kubernetes.io/" .key)) }}{{ $tolerations = append $tolerations . }}{{ end }}
{{- end }}
{{- include "evictguard.podBasics" . }}
{{- /* The quota that admits the class has gone by then. */}}
{{- if not (include "evictguard.needsQuota" .) }}
priorityClassName: {{ .Values.priorityClassName | quote }}
{{- end }}
serviceAccountName: {{ .name }}
restartPolicy: OnFailure
nodeSelector: {kubernetes.io/os: linux}
{{- with .Values.nodeSelector }}
# The release's own nodes have the image, but there may be none.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            {{- range $key, $value := . }}
            - {key: {{ $key | quote }}, operator: In, values: [{{ $value | quote }}]}
            {{- end }}
{{- end }}
tolerations: {{- toYaml $tolerations | nindent 2 }}
containers:
  - name: undo
    {{- include "evictguard.image" . | nindent 4 }}
    args: [undo, --abandoned, --taints{{ if eq .job "cleanup" }}, --annotations{{ end }}{{ with .Values.apiServer }}, {{ print "--api-server=" . | quote }}{{ end }}]
    {{- with .Values.extraEnv }}
    env: {{- toYaml . | nindent 6 }}
    {{- end }}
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

{{- $hooks := dict "cleanup" "post-delete" }}
{{- if and (eq .Values.mode "report") (not (include "evictguard.publishes" .)) }}
{{- $_ := set $hooks "untaint" "post-upgrade,post-rollback" }}
{{- end }}
{{- range $job, $when := ternary $hooks (dict) .Values.untaint.enabled }}
{{- $name := print (include "evictguard.name" $) "-" $job }}
{{- $hook := dict "root" $ "name" $name "when" $when }}
{{- $pod := include "evictguard.hookPod" (dict "Values" $.Values "Chart" $.Chart "Release" $.Release "name" $name "job" $job) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "evictguard.hookMetadata" $hook | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "evictguard.hookMetadata" $hook | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "evictguard.hookMetadata" $hook | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ $.Release.Namespace | quote }}
  {{- /* A Job's pod cannot be changed, so another pod makes another Job. */}}
  {{- include "evictguard.hookMetadata" (merge (dict "name" (print (trunc 56 $name | trimSuffix "-") "-" (sha256sum $pod | trunc 6))) $hook) | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  activeDeadlineSeconds: 120
  ttlSecondsAfterFinished: 600
  template:
    spec: {{- $pod | trim | nindent 6 }}
{{- end }}
