# Example Prometheus rules for the metrics of `acctsched dashboard`.
# Each alert's runbook leads to its fix.
groups:
  - name: acctsched
    rules:
      - alert: AcctschedRedisDown
        expr: acctsched_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: acctsched cannot read its store in Redis.
          runbook: docs/operations.md#acctschedredisdown

      - alert: AcctschedNoTick
        expr: acctsched_last_tick_age_seconds > 3 * acctsched_tick_seconds
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No tick has run for three steps, so nothing new is being started.
          runbook: docs/operations.md#acctschednotick

      - alert: AcctschedFleetStale
        expr: acctsched_fleet_fresh_ratio < 0.95 and acctsched_fleet_paused == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of {{ $labels.fleet }} is fresh."
          runbook: docs/operations.md#acctschedfleetstale

      - alert: AcctschedFleetParked
        expr: acctsched_fleet_parked_accounts > 10 and acctsched_fleet_parked_accounts > acctsched_fleet_accounts / 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} accounts of {{ $labels.fleet }} are parked, and so not refreshed."
          runbook: docs/operations.md#acctschedfleetparked

      - alert: AcctschedFleetLagging
        expr: acctsched_fleet_lag_seconds > acctsched_fleet_period_seconds / 2 and acctsched_fleet_paused == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.fleet }} is {{ $value | humanizeDuration }} behind its schedule."
          runbook: docs/operations.md#acctschedfleetlagging

      - alert: AcctschedTooFewWorkers
        expr: acctsched_queue_needed_processes > acctsched_queue_processes
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} needs {{ $value }} worker processes, and has fewer."
          runbook: docs/kubernetes.md#scaling

      - alert: AcctschedCapNearlyUsed
        expr: acctsched_quota_used{limit="cap"} / acctsched_quota_limit > 0.9 and acctsched_quota_window_seconds >= 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Quota {{ $labels.quota }} has used {{ $value | humanizePercentage }} of its cap."
          runbook: docs/operations.md#acctschedcapnearlyused

      - alert: AcctschedBreakerOpen
        expr: acctsched_fleet_breaker_open == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Most calls of {{ $labels.fleet }} fail, so only probes are being made."
          runbook: docs/operations.md#acctschedbreakeropen

      - alert: AcctschedJobsFailing
        expr: acctsched_jobs_failing > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Failing jobs: {{ $value }}."
          runbook: docs/operations.md#acctschedjobsfailing

      - alert: AcctschedEventsDropped
        expr: increase(acctsched_listener_dropped_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Listener {{ $labels.listener }} has dropped events."
          runbook: docs/events.md#when-a-listener-fails
