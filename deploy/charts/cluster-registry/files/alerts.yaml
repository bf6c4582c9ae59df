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
          summary: "Clusters that wait for approval, or for their agent to join: {{ $value }}."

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

  - name: cluster-registry-fleet
    rules:
      - alert: ClusterRegistryClusterUnhealthy
        expr: >-
          max by (job, cluster, health) (
          cluster_registry_cluster_health{membership="Member", health=~"Unreachable|NotReady"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} is {{ $labels.health }}."

      - alert: ClusterRegistryClusterIdentityConflict
        expr: >-
          max by (job, cluster, condition) (
          cluster_registry_cluster_condition{condition=~"IdentityConflict|IdentityChanged"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster }} may have been cloned or replaced ({{ $labels.condition }})."

      - alert: ClusterRegistryPlacementUnsatisfied
        expr: max by (job, namespace, placement, reason) (cluster_registry_placement_problem) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Placement {{ $labels.namespace }}/{{ $labels.placement }} is not met or cannot move ({{ $labels.reason }})."

      - alert: ClusterRegistryWorkDegraded
        expr: max by (job, namespace, work) (cluster_registry_work_clusters{state="degraded"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work {{ $labels.namespace }}/{{ $labels.work }} is degraded on {{ $value }} of its clusters."

      - alert: ClusterRegistryRolloutHalted
        expr: max by (job, namespace, work) (cluster_registry_work_rollout{state="Halted"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The rollout of {{ $labels.namespace }}/{{ $labels.work }} has halted."

      - alert: ClusterRegistryRolloutRolledBack
        expr: max by (job, namespace, work) (cluster_registry_work_rolled_back) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The last change to {{ $labels.namespace }}/{{ $labels.work }} failed, and was rolled back."

      - alert: ClusterRegistryRolloutAwaitingApproval
        expr: max by (job, namespace, work, stage) (cluster_registry_work_rollout{state="AwaitingApproval"}) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.namespace }}/{{ $labels.work }} waits to be promoted."

      - alert: ClusterRegistryJobPoolStuck
        expr: max by (job, namespace, job_pool, reason) (cluster_registry_job_pool_problem) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Job pool {{ $labels.namespace }}/{{ $labels.job_pool }} has jobs that do not start ({{ $labels.reason }})."

      - alert: ClusterRegistryMetricsOmitted
        expr: max by (job, kind) (cluster_registry_metrics_omitted{state="troubled"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No alert can name {{ $value }} troubled objects of kind {{ $labels.kind }}: raise --metrics-max-objects."

      - alert: ClusterRegistryClusterNearlyFull
        expr: >-
          min by (job, cluster, resource) (
          cluster_registry_cluster_available{resource=~"cpu|memory|pods"}
          / (cluster_registry_cluster_allocatable > 0)) < 0.05
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Cluster {{ $labels.cluster }} has under 5% of its {{ $labels.resource }} free."

      - alert: ClusterRegistryQuotaNearlyUsed
        expr: max by (job, namespace, resource) (cluster_registry_quota_used / (cluster_registry_quota_hard > 0)) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Namespace {{ $labels.namespace }} uses over 90% of its quota of {{ $labels.resource }}."
