# Alerts for one registry, scraped as the job `cluster-registry`. Every replica reports the whole fleet, hence `max`.
groups:
  - name: cluster-registry
    rules:
      - alert: ClusterRegistryDown
        expr: absent(up{job="cluster-registry"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the registry can be scraped. Workloads keep running, but nothing is placed.

      - alert: ClusterRegistryLostDatabase
        expr: cluster_registry_log_lag_seconds > 5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database and answers 503."

      - alert: ClusterRegistrySlowDatabase
        expr: cluster_registry_database_round_trip_seconds > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is far from its database, so writes and failover are slow."

      - alert: ClusterRegistryNoLeader
        expr: max by (job) (cluster_registry_leading) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process is the leader, so health, failover and key rotation have stopped.

      - alert: ClusterRegistryFailoverPaused
        expr: max by (job) (cluster_registry_failover_paused) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Failover is paused because much of the fleet went silent at once. Check the path to the registry.

      - alert: ClusterRegistryMembersUnhealthy
        expr: max by (job, health) (cluster_registry_members{health=~"Unreachable|NotReady"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Members that are {{ $labels.health }}: {{ $value }}."

      - alert: ClusterRegistryApprovalWaiting
        expr: max by (job) (cluster_registry_clusters{membership="Pending"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Clusters that wait for approval: {{ $value }}."

      - alert: ClusterRegistryKeyExpiring
        expr: min by (job, key) (cluster_registry_expiry_days) < 3
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.key }} key or certificate expires within three days and has not been replaced."

      - alert: ClusterRegistrySlowQueries
        expr: histogram_quantile(0.99, sum by (job, le) (rate(cluster_registry_query_seconds_bucket[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than one placement query in a hundred takes over 250 ms.

      - alert: ClusterRegistryBackupOld
        expr: >-
          min by (job) (cluster_registry_backup_age_seconds)
          > 1.5 * max by (job) (cluster_registry_backup_interval_seconds > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A scheduled backup is overdue. The leader's log has the cause.
