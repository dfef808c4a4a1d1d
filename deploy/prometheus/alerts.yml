# Alert rules for runtime. They expect the scrape job to be named "runtime".
groups:
  - name: runtime
    rules:
      - alert: RuntimeDown
        expr: up{job="runtime"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: The process is down, its database is away, or the token was revoked. See /health.

      - alert: RuntimeHasNoLeader
        expr: max by (job) (runtime_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No process leads, so nothing is scheduled or run.

      - alert: RuntimeRunFailed
        expr: sum by (dag_id) (increase(runtime_run_outcomes_total{state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.dag_id }} has failed."

      - alert: RuntimeAssetStale
        expr: runtime_asset_stale == 1
        labels: {severity: warning}
        annotations:
          summary: "The asset {{ $labels.asset }} is older than its fresh_within."
          description: The overview page has the cause, and so has `runtime assets freshness`.

      - alert: RuntimeDagFileBroken
        expr: runtime_load_errors + runtime_unschedulable_dags > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A DAG file does not load, or a DAG cannot be scheduled.
          description: The overview page has the file, the line and the error.

      - alert: RuntimeSchedulingLate
        expr: histogram_quantile(0.9, rate(runtime_scheduling_delay_seconds_bucket[10m])) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scheduled runs are made over 30 s after they are due.
          description: DAGs are catching up, or are held back by max_active_runs.

      - alert: RuntimeExecutorFull
        expr: runtime_executor_queued_tasks > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Tasks have waited for a slot of the executor {{ $labels.executor }} for 30 minutes."

      - alert: RuntimeBrokerDown
        expr: runtime_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker of the executor {{ $labels.executor }} takes no work."
          description: Its tasks wait, and none is lost. The leader's log has the error.

      - alert: RuntimeQueueHasNoWorker
        expr: >-
          runtime_queue_backlog > 0 and runtime_queue_workers == 0
          unless on (job, executor) runtime_broker_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tasks wait in the queue {{ $labels.queue }}, which has no worker."

      - alert: RuntimeQueueBacklog
        expr: runtime_queue_backlog > 0 and runtime_queue_workers > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The workers of the queue {{ $labels.queue }} have been behind for 30 minutes."

      - alert: RuntimePoolFull
        expr: runtime_pool_queued_tasks > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Tasks have waited for the pool {{ $labels.pool }} for an hour."

      - alert: RuntimeTasksHeld
        expr: runtime_held_tasks > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No present code can run some tasks of {{ $labels.dag_id }}."
          description: Deploy code that fits their runs, or upgrade the runs.

      - alert: RuntimeCommitsSlow
        expr: histogram_quantile(0.9, rate(runtime_commit_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits to the database take over a second.

      - alert: RuntimeLoopBlocked
        expr: avg_over_time(runtime_loop_lag_seconds[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The event loop of {{ $labels.instance }} is blocked."
          description: The process's log names the task and the line.
