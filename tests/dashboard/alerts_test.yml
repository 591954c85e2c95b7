rule_files: [../../src/trunkline/dashboard/alerts.yml]
tests:
  - name: dead letters
    interval: 1m
    input_series:
      - {series: 'trunkline_dead_letters{queue="clean"}', values: 0x30}
      - {series: 'trunkline_dead_letters{queue="old"}', values: 500x30}
      - {series: 'trunkline_dead_letters{queue="new"}', values: 0x9 0+30x20}
    alert_rule_test:
      - {alertname: TrunklineDeadLetters, eval_time: 14m}
      - alertname: TrunklineDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {queue: old, severity: warning}
            exp_annotations: {summary: Queue old has dead letters. Redrive or purge them.}
      - alertname: TrunklineDeadLettersGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {queue: new, severity: critical}
            exp_annotations: {summary: Queue new gained over 100 dead letters in 15 minutes.}

  - name: lag
    interval: 1m
    input_series:
      - {series: 'trunkline_oldest_age_seconds{queue="busy"}', values: 20x30}
      - {series: 'trunkline_oldest_age_seconds{queue="empty"}', values: 0x30}
      - {series: 'trunkline_oldest_age_seconds{queue="stuck"}', values: 0+60x30}
      - {series: 'trunkline_oldest_age_seconds{queue="paused"}', values: 0+60x30}
      - {series: 'trunkline_no_consumer{queue="empty"}', values: 1x30}
      - {series: 'trunkline_no_consumer{queue="stuck"}', values: 1x30}
      - {series: 'trunkline_no_consumer{queue="paused"}', values: 1x30}
      - {series: 'trunkline_paused{queue="paused"}', values: 1x30}
    alert_rule_test:
      - {alertname: TrunklineLag, eval_time: 10m}
      - alertname: TrunklineLag
        eval_time: 12m
        exp_alerts:
          - exp_labels: {queue: stuck, severity: critical}
            exp_annotations: {summary: A message in queue stuck has been ready for over 5 minutes.}
      - alertname: TrunklineNoConsumer
        eval_time: 12m
        exp_alerts:
          - exp_labels: {queue: stuck, severity: warning}
            exp_annotations: {summary: Queue stuck has ready messages and no consumer.}

  - name: vacuum and upkeep
    interval: 1m
    input_series:
      - {series: 'trunkline_oldest_snapshot_age_seconds{job="long"}', values: 0+60x40}
      - {series: 'trunkline_oldest_snapshot_age_transactions{job="slot"}', values: 0+350000x40}
      - {series: trunkline_stale_queues, values: 0x9 3x30}
    alert_rule_test:
      - {alertname: TrunklineVacuumHeldBack, eval_time: 30m}
      - alertname: TrunklineVacuumHeldBack
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: long, severity: warning}
            exp_annotations: &vacuum
              summary: An old snapshot holds back vacuum. `trunkline doctor` names it.
          - exp_labels: {job: slot, severity: warning}
            exp_annotations: *vacuum
      - {alertname: TrunklineUpkeepOverdue, eval_time: 20m}
      - alertname: TrunklineUpkeepOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Upkeep is not running or is behind. Start a worker, or schedule it with pg_cron.
