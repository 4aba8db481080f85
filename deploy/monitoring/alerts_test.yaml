# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a guard that stays down, and not one that restarts
    interval: 1m
    input_series:
      - series: 'up{job="evictguard", instance="a"}'
        values: 0x10
      - series: 'up{job="evictguard", instance="b"}'
        values: 1 1 1 1 1 0 0 1
      - series: 'up{job="other", instance="c"}'
        values: 0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: EvictguardDown
        exp_alerts:
          - exp_labels: {severity: warning, job: evictguard, instance: a}
            exp_annotations: {summary: "The guard on a cannot be scraped."}

  - name: a loop that stops turning
    interval: 1m
    input_series:
      - series: 'evictguard_loop_age_seconds{node="a"}'
        values: 1 2 30 90
    alert_rule_test:
      - {eval_time: 2m, alertname: EvictguardStalled, exp_alerts: []}
      - eval_time: 3m
        alertname: EvictguardStalled
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations: {summary: "The guard on a has stopped deciding."}

  - name: not ready for longer than a start takes
    interval: 1m
    input_series:
      - series: 'evictguard_ready{node="a"}'
        values: 0x12
    alert_rule_test:
      - {eval_time: 9m, alertname: EvictguardNotReady, exp_alerts: []}
      - eval_time: 11m
        alertname: EvictguardNotReady
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The guard on a is not ready."}

  - name: a problem that lasts, unless it has an alert of its own
    interval: 1m
    input_series:
      - series: 'evictguard_problem{node="a", problem="api"}'
        values: 1x16 stale
      - series: 'evictguard_problem{node="a", problem="rungs"}'
        values: 1x18
    alert_rule_test:
      - {eval_time: 14m, alertname: EvictguardDegraded, exp_alerts: []}
      - eval_time: 16m
        alertname: EvictguardDegraded
        exp_alerts:
          - exp_labels: {severity: warning, node: a, problem: api}
            exp_annotations: {summary: "The guard on a has a problem with api."}
      - {eval_time: 18m, alertname: EvictguardDegraded, exp_alerts: []}

  - name: a shortage that the guard cannot end, at once
    interval: 1m
    input_series:
      - series: 'evictguard_problem{node="a", problem="unsolved"}'
        values: 1x16 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: EvictguardUnsolved
        exp_alerts:
          - exp_labels: {severity: critical, node: a, problem: unsolved}
            exp_annotations: {summary: "The guard on a cannot stop the pod that is starving the node."}
      - {eval_time: 16m, alertname: EvictguardDegraded, exp_alerts: []}
      - {eval_time: 18m, alertname: EvictguardUnsolved, exp_alerts: []}

  - name: old readings, but not an old survey of a calm disk
    interval: 1m
    input_series:
      - series: 'evictguard_data_age_seconds{node="a", data="filesystems"}'
        values: 0+60x10
      - series: 'evictguard_data_age_seconds{node="a", data="survey"}'
        values: 0+60x10
    alert_rule_test:
      - {eval_time: 5m, alertname: EvictguardStaleData, exp_alerts: []}
      - eval_time: 8m
        alertname: EvictguardStaleData
        exp_alerts:
          - exp_labels: {severity: warning, node: a, data: filesystems}
            exp_annotations: {summary: "The guard on a cannot read its filesystems."}

  - name: a rung that stays unavailable
    interval: 1m
    input_series:
      - series: 'evictguard_rung_available{node="a", rung="hold"}'
        values: 0x31
      - series: 'evictguard_rung_available{node="a", rung="evict"}'
        values: 1x31
    alert_rule_test:
      - eval_time: 31m
        alertname: EvictguardRungUnavailable
        exp_alerts:
          - exp_labels: {severity: info, node: a, rung: hold}
            exp_annotations: {summary: "The guard on a cannot use its hold rung."}

  - name: a refused config, until a good one loads
    interval: 1m
    input_series:
      - series: 'evictguard_config_last_reload_successful{node="a"}'
        values: 1 0x6 1
    alert_rule_test:
      - eval_time: 7m
        alertname: EvictguardConfigRefused
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The guard on a refused its new config file."}
      - {eval_time: 8m, alertname: EvictguardConfigRefused, exp_alerts: []}

  - name: a forgotten pause
    interval: 1m
    input_series:
      - series: 'evictguard_paused{node="a"}'
        values: 1x125
    alert_rule_test:
      - {eval_time: 1h, alertname: EvictguardPaused, exp_alerts: []}
      - eval_time: 121m
        alertname: EvictguardPaused
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The guard on a has been paused for hours."}

  - name: lost log lines
    interval: 1m
    input_series:
      - series: 'evictguard_log_lines_dropped_total{node="a"}'
        values: 0 0 40
    alert_rule_test:
      - {eval_time: 1m, alertname: EvictguardLogsDropped, exp_alerts: []}
      - eval_time: 2m
        alertname: EvictguardLogsDropped
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations: {summary: "The guard on a lost log lines."}

  - name: past a line, and not merely near it
    interval: 1m
    input_series:
      - series: 'evictguard_headroom_ratio{node="a", signal="nodefs.available"}'
        values: -0.01x6
      - series: 'evictguard_headroom_ratio{node="a", signal="memory.available"}'
        values: 0.001x6
    alert_rule_test:
      - {eval_time: 4m, alertname: EvictguardPastLine, exp_alerts: []}
      - eval_time: 6m
        alertname: EvictguardPastLine
        exp_alerts:
          - exp_labels: {severity: warning, node: a, signal: nodefs.available}
            exp_annotations: {summary: "nodefs.available on a is past a line."}

  - name: a protected pod at the head of the queue
    interval: 1m
    input_series:
      - series: 'evictguard_protected_pod_queue_place{node="a", resource="disk", pod_namespace="kube-system", pod_name="cni"}'
        values: 1x61
      - series: 'evictguard_protected_pod_queue_place{node="a", resource="memory", pod_namespace="kube-system", pod_name="cni"}'
        values: 2x61
    alert_rule_test:
      - eval_time: 61m
        alertname: EvictguardProtectedPodNext
        exp_alerts:
          - exp_labels: {severity: info, node: a, resource: disk, pod_namespace: kube-system, pod_name: cni}
            exp_annotations: {summary: "Kubelet on a would evict kube-system/cni first for disk."}

  - name: a shortage that more than one reading finds
    interval: 1m
    input_series:
      - series: 'evictguard_shortage{node="a", shortage="conntrack"}'
        values: 1x3
    alert_rule_test:
      - {eval_time: 1m, alertname: EvictguardShortage, exp_alerts: []}
      - eval_time: 3m
        alertname: EvictguardShortage
        exp_alerts:
          - exp_labels: {severity: warning, node: a, shortage: conntrack}
            exp_annotations: {summary: "The node a has a shortage (conntrack)."}

  - name: exposed networking pods, in one alert for all nodes
    interval: 1m
    input_series:
      - series: 'evictguard_exposed_pod{node="a", pod_namespace="kube-system", pod_name="cni-a"}'
        values: 1x61
      - series: 'evictguard_exposed_pod{node="b", pod_namespace="kube-system", pod_name="cni-b"}'
        values: 1x61
    alert_rule_test:
      - {eval_time: 59m, alertname: EvictguardNetworkingExposed, exp_alerts: []}
      - eval_time: 61m
        alertname: EvictguardNetworkingExposed
        exp_alerts:
          - exp_labels: {severity: warning, pod_namespace: kube-system}
            exp_annotations: {summary: "Kubelet may evict 2 of the networking pods in kube-system."}

  - name: a protected pod at its own limit
    interval: 1m
    input_series:
      - series: 'evictguard_own_limit_warnings_total{node="a"}'
        values: 0 0 1
    alert_rule_test:
      - {eval_time: 1m, alertname: EvictguardProtectedPodAtLimit, exp_alerts: []}
      - eval_time: 2m
        alertname: EvictguardProtectedPodAtLimit
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "A protected pod on a is at its own memory limit."}

  - name: the first would-be action, for ten minutes
    interval: 1m
    input_series:
      - series: 'evictguard_would_act_total{node="a", resource="memory"}'
        values: 0x19 1x20
    alert_rule_test:
      - {eval_time: 19m, alertname: EvictguardWouldAct, exp_alerts: []}
      - eval_time: 20m
        alertname: EvictguardWouldAct
        exp_alerts:
          - exp_labels: {severity: info, node: a, resource: memory}
            exp_annotations: {summary: "The guard on a would have stopped a pod for memory."}
      - {eval_time: 31m, alertname: EvictguardWouldAct, exp_alerts: []}

  - name: an action taken before the first scrape
    interval: 1m
    input_series:
      - series: 'evictguard_decisions_total{job="evictguard", instance="a", resource="memory"}'
        values: _x20 1x20
      - series: 'evictguard_decisions_total{job="evictguard", instance="a", resource="disk"}'
        values: _x20 0x20
      - series: 'evictguard_start_time_seconds{job="evictguard", instance="a"}'
        values: _x20 1190x20
    alert_rule_test:
      - eval_time: 20m
        alertname: EvictguardActed
        exp_alerts:
          - exp_labels: {severity: info, job: evictguard, instance: a, resource: memory}
            exp_annotations: {summary: "The guard on a picked a pod to stop for memory."}
      - {eval_time: 31m, alertname: EvictguardActed, exp_alerts: []}

  - name: a restart is not an action
    interval: 1m
    input_series:
      - series: 'evictguard_decisions_total{job="evictguard", instance="a", resource="memory"}'
        values: 3x20 0x10
      - series: 'evictguard_start_time_seconds{job="evictguard", instance="a"}'
        values: 0x20 1250x10
    alert_rule_test:
      - {eval_time: 22m, alertname: EvictguardActed, exp_alerts: []}

  - name: the obstacle that was met, and no other
    interval: 1m
    input_series:
      - series: 'evictguard_blocked_total{node="a", obstacle="budget"}'
        values: 0 0 1
      - series: 'evictguard_blocked_total{node="a", obstacle="cache-only"}'
        values: 0 0 0
    alert_rule_test:
      - eval_time: 2m
        alertname: EvictguardBlocked
        exp_alerts:
          - exp_labels: {severity: warning, node: a, obstacle: budget}
            exp_annotations: {summary: "The guard on a could not act (budget)."}

  - name: the first failed action
    interval: 1m
    input_series:
      - series: 'evictguard_action_failures_total{node="a", outcome="forbidden"}'
        values: 0 0 1
    alert_rule_test:
      - {eval_time: 1m, alertname: EvictguardActionFailed, exp_alerts: []}
      - eval_time: 2m
        alertname: EvictguardActionFailed
        exp_alerts:
          - exp_labels: {severity: warning, node: a, outcome: forbidden}
            exp_annotations: {summary: "An action of the guard on a went wrong (forbidden)."}

  - name: an open breaker, at once
    interval: 1m
    input_series:
      - series: 'evictguard_breaker_open{node="a", resource="memory"}'
        values: 0 1 0
    alert_rule_test:
      - eval_time: 1m
        alertname: EvictguardBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, node: a, resource: memory}
            exp_annotations: {summary: "The guard on a is holding back, because stopping pods freed no memory."}
      - {eval_time: 2m, alertname: EvictguardBreakerOpen, exp_alerts: []}
