{{- $address := .Values.listen.address | default (ternary "$(HOST_IP)" "127.0.0.1" .Values.podMonitor.enabled) -}}
{{- $probe := dict "port" "metrics" -}}
{{- if not (contains "$(HOST_IP)" $address | or (has $address (list "0.0.0.0" "[::]"))) -}}
{{- $_ := set $probe "host" (trimAll "[]" $address) -}}
{{- end -}}
{{- $strategy := .Values.updateStrategy | default (dict "rollingUpdate" (dict "maxUnavailable" .Values.maxUnavailable)) -}}
{{- if not (has (dig "rollingUpdate" "maxSurge" 0 $strategy | toString) (list "0" "0%")) -}}
{{- fail "remove updateStrategy.rollingUpdate.maxSurge: a node's second guard would wait for the first one's port and lock" -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "evictguard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "evictguard.labels" . | nindent 4 }}
    evictguard/mode: {{ .Values.mode }}
spec:
  selector:
    matchLabels: {{- include "evictguard.selector" . | nindent 6 }}
  updateStrategy: {{- toYaml $strategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "evictguard.labels" . | fromYaml) (.Values.podLabels | default dict)) | nindent 8 }}
      annotations:
        # Each pod has its own copy of the config file, so a new one spreads no faster than the rollout.
        evictguard/config: | {{- include "evictguard.config" . | nindent 10 }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "evictguard.podBasics" . | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      hostPID: true
      serviceAccountName: {{ include "evictguard.name" . }}
      terminationGracePeriodSeconds: 15
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.purge }}
      initContainers:
        - name: purge
          args: [undo, --purge{{ with .Values.apiServer }}, {{ print "--api-server=" . | quote }}{{ end }}]
          {{- include "evictguard.onNode" . | nindent 10 }}
            - {name: state, mountPath: /run/evictguard}
            - {name: recordings, mountPath: /var/lib/evictguard}
      {{- end }}
      containers:
        - name: evictguard
          args:
            - run
            - --mode={{ ternary "report" .Values.mode .Values.purge }}
            - --listen={{ $address }}:{{ .Values.listen.port }}
            - --log-format={{ .Values.logFormat }}
          ports:
            - {name: metrics, containerPort: {{ .Values.listen.port }}}
          readinessProbe:
            httpGet: {{- toYaml (merge (dict "path" "/readyz") $probe) | nindent 14 }}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, because a starved node is the worst place for a restart.
          livenessProbe:
            httpGet: {{- toYaml (merge (dict "path" "/healthz") $probe) | nindent 14 }}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          {{- include "evictguard.onNode" . | nindent 10 }}
            {{- if .Values.purge }}
            - {name: scratch, mountPath: /run/evictguard, subPath: state}
            - {name: scratch, mountPath: /var/lib/evictguard, subPath: recordings}
            {{- else }}
            - {name: state, mountPath: /run/evictguard}
            - {name: recordings, mountPath: /var/lib/evictguard}
            {{- end }}
      volumes:
        - name: config-file
          downwardAPI:
            items:
              - {path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['evictguard/config']"}}
        - {name: root, hostPath: {path: /}}
        - {name: run, hostPath: {path: /run}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
        - {name: state, hostPath: {path: /run/evictguard, type: DirectoryOrCreate}}
        {{- if .Values.recordings.emptyDir }}
        - {name: recordings, emptyDir: {}}
        {{- else }}
        - name: recordings
          hostPath: {path: {{ .Values.recordings.hostPath | default "/var/lib/evictguard" | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.purge }}
        - {name: scratch, emptyDir: {}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
