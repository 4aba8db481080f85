# Prometheus rules for evictguard. docs/alerts.md has a runbook for each.
#
# `increase` misses what a counter reached before its first scrape, and a guard that starts on a starved node acts at
# once. So for its first ten minutes, any count above zero fires too.
groups:
  - name: evictguard-health
    rules:
      - alert: EvictguardDown
        expr: up{job="evictguard"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} cannot be scraped."
      - alert: EvictguardStalled
        expr: evictguard_loop_age_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} has stopped deciding."
      - alert: EvictguardNotReady
        expr: evictguard_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} is not ready."
      - alert: EvictguardDegraded
        expr: evictguard_problem{problem!~"rungs|unsolved"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} has a problem with {{ $labels.problem }}."
      - alert: EvictguardStaleData
        expr: evictguard_data_age_seconds{data=~"signals|filesystems"} > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} cannot read its {{ $labels.data }}."
      - alert: EvictguardRungUnavailable
        expr: evictguard_rung_available == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} cannot use its {{ $labels.rung }} rung."
      - alert: EvictguardConfigRefused
        expr: evictguard_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} refused its new config file."
      - alert: EvictguardPaused
        expr: evictguard_paused == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} has been paused for hours."
      - alert: EvictguardLogsDropped
        expr: |
          increase(evictguard_log_lines_dropped_total[10m]) > 0
          or (evictguard_log_lines_dropped_total > 0
            and on (job, instance) time() - evictguard_start_time_seconds < 600)
        labels: {severity: info}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} lost log lines."
  - name: evictguard-pressure
    rules:
      - alert: EvictguardPastLine
        expr: evictguard_headroom_ratio < 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.signal }} on {{ or $labels.node $labels.instance }} is past a line."
      - alert: EvictguardShortage
        expr: evictguard_shortage == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The node {{ or $labels.node $labels.instance }} has a shortage ({{ $labels.shortage }})."
      - alert: EvictguardNetworkingExposed
        expr: count by (job, pod_namespace) (evictguard_exposed_pod)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Kubelet may evict {{ $value }} of the networking pods in {{ $labels.pod_namespace }}."
      - alert: EvictguardProtectedPodNext
        expr: evictguard_protected_pod_queue_place == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Kubelet on {{ or $labels.node $labels.instance }} would evict {{ $labels.pod_namespace }}/{{ $labels.pod_name }} first for {{ $labels.resource }}."
      - alert: EvictguardProtectedPodAtLimit
        expr: |
          increase(evictguard_own_limit_warnings_total[10m]) > 0
          or (evictguard_own_limit_warnings_total > 0
            and on (job, instance) time() - evictguard_start_time_seconds < 600)
        labels: {severity: warning}
        annotations:
          summary: "A protected pod on {{ or $labels.node $labels.instance }} is at its own memory limit."
      - alert: EvictguardWouldAct
        expr: |
          increase(evictguard_would_act_total[10m]) > 0
          or (evictguard_would_act_total > 0
            and on (job, instance) time() - evictguard_start_time_seconds < 600)
        labels: {severity: info}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} would have stopped a pod for {{ $labels.resource }}."
      - alert: EvictguardActed
        expr: |
          increase(evictguard_decisions_total[10m]) > 0
          or (evictguard_decisions_total > 0
            and on (job, instance) time() - evictguard_start_time_seconds < 600)
        labels: {severity: info}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} picked a pod to stop for {{ $labels.resource }}."
      - alert: EvictguardBlocked
        expr: |
          increase(evictguard_blocked_total[10m]) > 0
          or (evictguard_blocked_total > 0
            and on (job, instance) time() - evictguard_start_time_seconds < 600)
        labels: {severity: warning}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} could not act ({{ $labels.obstacle }})."
      - alert: EvictguardUnsolved
        expr: evictguard_problem{problem="unsolved"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} cannot stop the pod that is starving the node."
      - alert: EvictguardActionFailed
        expr: |
          increase(evictguard_action_failures_total[10m]) > 0
          or (evictguard_action_failures_total > 0
            and on (job, instance) time() - evictguard_start_time_seconds < 600)
        labels: {severity: warning}
        annotations:
          summary: "An action of the guard on {{ or $labels.node $labels.instance }} went wrong ({{ $labels.outcome }})."
      - alert: EvictguardBreakerOpen
        expr: evictguard_breaker_open == 1
        labels: {severity: critical}
        annotations:
          summary: "The guard on {{ or $labels.node $labels.instance }} is holding back, because stopping pods freed no {{ $labels.resource }}."
