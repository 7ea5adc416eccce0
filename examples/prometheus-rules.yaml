# Prometheus rules for the collector's own health. They expect a scrape job named tasktrail.
groups:
  - name: tasktrail
    rules:
      - alert: TasktrailCollectorDown
        expr: up{job="tasktrail"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The collector on {{ $labels.instance }} does not answer.
          description: Run `tasktrail status` and `tasktrail doctor` there.

      - alert: TasktrailNotScraped
        expr: absent(up{job="tasktrail"})
        for: 10m
        labels: {severity: high}
        annotations:
          summary: No collector is scraped, so none of these rules can fire.
          description: Name the scrape job tasktrail, or change the name in these rules.

      - alert: TasktrailEventsLost
        expr: increase(tasktrail_lost_events_total[10m]) > 0
        labels: {severity: high}
        annotations:
          summary: The collector on {{ $labels.instance }} has lost events.
          description: "`tasktrail log --kind gap` says which tasks lost them, and why."

      - alert: TasktrailJournalFailing
        expr: tasktrail_journal_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The journal on {{ $labels.instance }} is full or cannot be written.
          description: "`tasktrail status` names the cause."

      - alert: TasktrailKafkaFailing
        expr: tasktrail_kafka_failing == 1
        for: 5m
        labels: {severity: high}
        annotations:
          summary: The collector on {{ $labels.instance }} cannot ship to Kafka.
          description: Events wait in its journal. `tasktrail status` names the cause.

      - alert: TasktrailBacklog
        expr: tasktrail_backlog_events > 10000
        for: 15m
        labels: {severity: medium}
        annotations:
          summary: "{{ $value }} events on {{ $labels.instance }} have not reached Kafka."
          description: Readers of Kafka, and their alerts, are behind for this host.

      - alert: TasktrailTasksPaused
        expr: increase(tasktrail_pauses_total[5m]) > 0
        for: 15m
        labels: {severity: low}
        annotations:
          summary: Tasks on {{ $labels.instance }} keep being paused so that nothing is lost.
          description: They make events faster than the collector can store them.
