# Prometheus alert rules for Trunkline. Copy this file, and suit the thresholds to your queues.
groups:
  - name: trunkline
    rules:
      - alert: TrunklineDeadLetters
        expr: trunkline_dead_letters > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has dead letters. Redrive or purge them."

      - alert: TrunklineDeadLettersGrowing
        expr: trunkline_dead_letters - min_over_time(trunkline_dead_letters[15m]) > 100
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} gained over 100 dead letters in 15 minutes."

      - alert: TrunklineLag
        expr: trunkline_oldest_age_seconds > 300 unless trunkline_paused
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A message in queue {{ $labels.queue }} has been ready for over 5 minutes."

      - alert: TrunklineNoConsumer
        expr: trunkline_no_consumer and trunkline_oldest_age_seconds > 0 unless trunkline_paused
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has ready messages and no consumer."

      - alert: TrunklineVacuumHeldBack
        expr: >-
          trunkline_oldest_snapshot_age_seconds > 1800
          or trunkline_oldest_snapshot_age_transactions > 10e6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An old snapshot holds back vacuum. `trunkline doctor` names it."

      - alert: TrunklineUpkeepOverdue
        expr: trunkline_stale_queues > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Upkeep is not running or is behind. Start a worker, or schedule it with pg_cron."
