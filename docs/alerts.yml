# Example Prometheus rules for the metrics of `acctsched dashboard`.
# Each alert's runbook leads to its fix.
groups:
  - name: acctsched
    rules:
      # `job` is the job_name of your scrape configuration.
      - alert: AcctschedDashboardDown
        expr: up{job="acctsched"} == 0 or absent(up{job="acctsched"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The dashboard cannot be scraped, so no other alert can fire.
          runbook: docs/howto/operations.md#acctscheddashboarddown

      - alert: AcctschedRedisDown
        expr: acctsched_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: acctsched cannot read its store in Redis.
          runbook: docs/howto/operations.md#acctschedredisdown

      - alert: AcctschedNoTick
        expr: acctsched_last_tick_age_seconds > 2 * acctsched_tick_seconds
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: None of beat's ticks has run for two steps, so due work is not being started.
          runbook: docs/howto/operations.md#acctschednotick

      - alert: AcctschedFleetStale
        expr: acctsched_fleet_fresh_ratio < 0.95 and acctsched_fleet_paused == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of {{ $labels.fleet }} is fresh."
          runbook: docs/howto/operations.md#acctschedfleetstale

      - alert: AcctschedFleetParked
        expr: acctsched_fleet_parked_accounts > 10 and acctsched_fleet_parked_accounts > acctsched_fleet_accounts / 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} accounts of {{ $labels.fleet }} are parked, and so not refreshed."
          runbook: docs/howto/operations.md#acctschedfleetparked

      # The bound is half the fleet's period, and at most an hour.
      - alert: AcctschedFleetLagging
        expr: acctsched_fleet_lag_seconds > clamp_max(acctsched_fleet_period_seconds / 2, 3600) and acctsched_fleet_paused == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.fleet }} is {{ $value | humanizeDuration }} behind its schedule."
          runbook: docs/howto/operations.md#acctschedfleetlagging

      # A cron's need is that of its busiest hours, so a queue that has workers counts only while a fleet is behind.
      - alert: AcctschedTooFewWorkers
        expr: >
          acctsched_queue_needed_processes > (acctsched_queue_processes == 0)
          or (acctsched_queue_needed_processes > acctsched_queue_processes
              and on (job, instance) acctsched_fleet_lag_cause{cause="workers"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} needs {{ $value }} worker processes, and has fewer."
          runbook: docs/howto/operations.md#acctschedtoofewworkers

      # Keys are left out, as one tenant at its cap is usual. acctsched_quota_key_used_ratio has them.
      - alert: AcctschedCapNearlyUsed
        expr: acctsched_quota_used{limit="cap"} / acctsched_quota_limit > 0.9 and acctsched_quota_window_seconds >= 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Quota {{ $labels.quota }} has used {{ $value | humanizePercentage }} of its cap."
          runbook: docs/howto/operations.md#acctschedcapnearlyused

      - alert: AcctschedBreakerOpen
        expr: acctsched_fleet_breaker_open == 1 and acctsched_fleet_paused == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Most calls of {{ $labels.fleet }} fail, so only probes are being made."
          runbook: docs/howto/operations.md#acctschedbreakeropen

      - alert: AcctschedJobsFailing
        expr: acctsched_jobs_failing > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Failing jobs: {{ $value }}."
          runbook: docs/howto/operations.md#acctschedjobsfailing

      - alert: AcctschedJobsWaiting
        expr: acctsched_queue_jobs_wait_seconds > ignoring (queue) group_left 2 * acctsched_tick_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Jobs have waited {{ $value | humanizeDuration }} on queue {{ $labels.queue }}, and none is running."
          runbook: docs/howto/operations.md#acctschedjobswaiting

      # increase() of the counter would miss the drops that came before its first scrape.
      - alert: AcctschedEventsDropped
        expr: acctsched_listener_last_drop_age_seconds < 3600
        labels:
          severity: warning
        annotations:
          summary: "Listener {{ $labels.listener }} has dropped events in the last hour."
          runbook: docs/howto/operations.md#acctschedeventsdropped
