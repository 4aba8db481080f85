{{- define "evictguard.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-evictguard") (contains "evictguard" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "evictguard.selector" -}}
app.kubernetes.io/name: evictguard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "evictguard.labels" -}}
{{ include "evictguard.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "evictguard.image" -}}
{{- with .Values.image -}}
image: {{ print .repository (ternary (print "@" .digest) (print ":" (.tag | default $.Chart.AppVersion)) (not (empty .digest))) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What lets a pod start and reach the API server with the CNI and DNS down. */}}
{{- define "evictguard.podBasics" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* With no admission policy the right to patch nodes is unconfined, so `report` mode gets it only on request. */}}
{{- define "evictguard.publishes" -}}
{{- $default := or .Values.admissionPolicy.enabled (ne .Values.mode "report") -}}
{{- if dig "publishStatus" $default (.Values.config | default dict) }}true{{ end }}
{{- end }}

{{/* The config file. The chart sets some keys itself, and a second value would be overridden without a word. */}}
{{- define "evictguard.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- range $key := list "mode" "listen" "apiServer" }}
{{- if hasKey $config $key }}{{ fail (printf "set %s, not config.%s" $key $key) }}{{ end }}
{{- end }}
{{- range $key := list "node" "kubeconfig" }}
{{- if hasKey $config $key }}{{ fail (printf "remove config.%s: each pod has its own" $key) }}{{ end }}
{{- end }}
{{- if ($config.recorder).directory }}{{ fail "set recordings.hostPath, not config.recorder.directory" }}{{ end }}
{{- with .Values.apiServer }}{{ $_ := set $config "apiServer" . }}{{ end }}
{{- if not (include "evictguard.publishes" .) }}{{ $_ := set $config "publishStatus" false }}{{ end }}
{{- if $config }}{{ toYaml $config }}{{ else }}# Every key is optional: see docs/configuration.md.{{ end }}
{{- end }}

{{/* What the guard's containers share: their view of the node, and their privileges on it. */}}
{{- define "evictguard.onNode" -}}
{{- $enforce := eq .Values.mode "enforce" -}}
{{- $capabilities := list "CHECKPOINT_RESTORE" "DAC_READ_SEARCH" "IPC_LOCK" "SYS_NICE" "SYS_PTRACE" "SYS_RESOURCE" -}}
{{- if $enforce }}{{ $capabilities = concat $capabilities (list "DAC_OVERRIDE" "KILL") }}{{ end -}}
{{- /* The runtimes' default AppArmor and SELinux profiles hide other processes, and stop signals to them. */ -}}
{{- $context := dict
  "runAsUser" 0
  "allowPrivilegeEscalation" false
  "readOnlyRootFilesystem" true
  "capabilities" (dict "drop" (list "ALL") "add" $capabilities)
  "seccompProfile" (dict "type" "RuntimeDefault")
  "appArmorProfile" (dict "type" "Unconfined")
  "seLinuxOptions" (dict "type" "spc_t")
-}}
{{ include "evictguard.image" . }}
env:
  - name: NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  - name: HOST_IP
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
  - {name: EVICTGUARD_HOST_ROOT, value: /host}
  - {name: EVICTGUARD_STATE_DIR, value: /run/evictguard}
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml (mergeOverwrite $context (.Values.securityContext | default dict)) | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: config-file, mountPath: /etc/evictguard, readOnly: true}
  # readOnly does not reach the mounts beneath, so those that control the node are listed too.
  - {name: root, mountPath: /host, readOnly: true, mountPropagation: {{ (.Values.mountPropagation).root | default "HostToContainer" }}}
  - {name: run, mountPath: /host/run, readOnly: true, mountPropagation: {{ (.Values.mountPropagation).run | default "HostToContainer" }}}
  - {name: proc, mountPath: /host/proc, readOnly: {{ not $enforce }}}
  - {name: sys, mountPath: /host/sys, readOnly: true}
  - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: {{ not $enforce }}}
  {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* Takes a value that is true, false or auto, and what auto means. `--reuse-values` leaves newer values unset. */}}
{{- define "evictguard.isOn" -}}
{{- if kindIs "bool" (first .) | ternary (first .) (last .) }}true{{ end }}
{{- end }}

{{- define "evictguard.needsQuota" -}}
{{- $default := and (ne .Release.Namespace "kube-system") (hasPrefix "system-" .Values.priorityClassName) -}}
{{- include "evictguard.isOn" (list .Values.resourceQuota $default) }}
{{- end }}

{{- define "evictguard.promotes" -}}
{{- if not .Values.purge }}{{ include "evictguard.isOn" (list .Values.promote (ne .Values.mode "report")) }}{{ end }}
{{- end }}

{{- /* The version of the API for the promote policy. Empty if it is not wanted, or the server has none. */ -}}
{{- define "evictguard.promoteVersion" -}}
{{- $served := list }}
{{- range list "v1" "v1beta1" "v1alpha1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $served = append $served . }}
{{- end }}
{{- end }}
{{- if and $served (include "evictguard.promotes" .) }}{{ first $served }}{{ end }}
{{- end }}
