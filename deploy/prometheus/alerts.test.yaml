# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml, agent-alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one replica down is no outage, but both are
    interval: 1m
    input_series:
      - series: 'up{job="cluster-registry", instance="a"}'
        values: 0x20
      - series: 'up{job="cluster-registry", instance="b"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: ClusterRegistryDown, eval_time: 9m, exp_alerts: []}
      - alertname: ClusterRegistryDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of the registry can be scraped. Workloads keep running, but nothing is placed."

  - name: only the replica that lost its database is named
    interval: 1m
    input_series:
      - series: 'cluster_registry_log_lag_seconds{job="cluster-registry", instance="a"}'
        values: 0.2x9
      - series: 'cluster_registry_log_lag_seconds{job="cluster-registry", instance="b"}'
        values: 0.2x4 30+60x4
    alert_rule_test:
      - {alertname: ClusterRegistryLostDatabase, eval_time: 4m, exp_alerts: []}
      - alertname: ClusterRegistryLostDatabase
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: cluster-registry, instance: b, severity: critical}
            exp_annotations:
              summary: "b cannot read its database and answers 503."

  - name: a replica is far from its database
    interval: 1m
    input_series:
      - series: 'cluster_registry_database_round_trip_seconds{job="cluster-registry", instance="a"}'
        values: 0.002x4 0.6x9
    alert_rule_test:
      - {alertname: ClusterRegistrySlowDatabase, eval_time: 8m, exp_alerts: []}
      - alertname: ClusterRegistrySlowDatabase
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: cluster-registry, instance: a, severity: warning}
            exp_annotations:
              summary: "a is far from its database, so writes and failover are slow."

  - name: a standby is fine while another leads
    interval: 1m
    input_series:
      - series: 'cluster_registry_leading{job="cluster-registry", instance="a"}'
        values: 0x20
      - series: 'cluster_registry_leading{job="cluster-registry", instance="b"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: ClusterRegistryNoLeader, eval_time: 9m, exp_alerts: []}
      - alertname: ClusterRegistryNoLeader
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: cluster-registry, severity: critical}
            exp_annotations:
              summary: "No process is the leader, so health, failover and key rotation have stopped."

  - name: one replica is enough to tell of a pause
    interval: 1m
    input_series:
      - series: 'cluster_registry_failover_paused{job="cluster-registry", instance="a"}'
        values: 0x9
      - series: 'cluster_registry_failover_paused{job="cluster-registry", instance="b"}'
        values: 0x4 1x4
    alert_rule_test:
      - {alertname: ClusterRegistryFailoverPaused, eval_time: 4m, exp_alerts: []}
      - alertname: ClusterRegistryFailoverPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: cluster-registry, severity: critical}
            exp_annotations:
              summary: "Failover is paused because much of the fleet went silent at once. Check the path to the registry."

  - name: a blip passes, and replicas do not count a member twice
    interval: 1m
    input_series:
      - series: 'cluster_registry_members{job="cluster-registry", instance="a", health="Ready"}'
        values: 9x30
      - series: 'cluster_registry_members{job="cluster-registry", instance="a", health="Unreachable"}'
        values: 1x4 0x9 2x15
      - series: 'cluster_registry_members{job="cluster-registry", instance="b", health="Unreachable"}'
        values: 1x4 0x9 2x15
    alert_rule_test:
      - {alertname: ClusterRegistryMembersUnhealthy, eval_time: 12m, exp_alerts: []}
      - alertname: ClusterRegistryMembersUnhealthy
        eval_time: 26m
        exp_alerts:
          - exp_labels: {job: cluster-registry, health: Unreachable, severity: warning}
            exp_annotations:
              summary: "Members that are Unreachable: 2."

  - name: a cluster has waited for an hour
    interval: 1m
    input_series:
      - series: 'cluster_registry_clusters{job="cluster-registry", instance="a", membership="Pending"}'
        values: 1x70
      - series: 'cluster_registry_clusters{job="cluster-registry", instance="a", membership="Member"}'
        values: 9x70
    alert_rule_test:
      - {alertname: ClusterRegistryApprovalWaiting, eval_time: 59m, exp_alerts: []}
      - alertname: ClusterRegistryApprovalWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: cluster-registry, severity: info}
            exp_annotations:
              summary: "Clusters that wait for approval, or for their agent to join: 1."

  - name: a certificate runs out
    interval: 1m
    input_series:
      - series: 'cluster_registry_expiry_days{job="cluster-registry", instance="a", key="server"}'
        values: 4x69 2x70
      - series: 'cluster_registry_expiry_days{job="cluster-registry", instance="a", key="root"}'
        values: 900x140
    alert_rule_test:
      - {alertname: ClusterRegistryKeyExpiring, eval_time: 69m, exp_alerts: []}
      - alertname: ClusterRegistryKeyExpiring
        eval_time: 131m
        exp_alerts:
          - exp_labels: {job: cluster-registry, key: server, severity: warning}
            exp_annotations:
              summary: "The server key or certificate expires within three days and has not been replaced."

  - name: queries turn slow
    interval: 1m
    input_series:
      - series: 'cluster_registry_query_seconds_bucket{job="cluster-registry", instance="a", le="0.25"}'
        values: 0+100x20 2090+90x25
      - series: 'cluster_registry_query_seconds_bucket{job="cluster-registry", instance="a", le="1"}'
        values: 0+100x46
      - series: 'cluster_registry_query_seconds_bucket{job="cluster-registry", instance="a", le="+Inf"}'
        values: 0+100x46
    alert_rule_test:
      - {alertname: ClusterRegistrySlowQueries, eval_time: 20m, exp_alerts: []}
      - alertname: ClusterRegistrySlowQueries
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: cluster-registry, severity: warning}
            exp_annotations:
              summary: "More than one placement query in a hundred takes over 250 ms."

  - name: backups stop or never start, and a registry that schedules none is left alone
    interval: 1m
    input_series:
      - series: 'cluster_registry_backup_age_seconds{job="stops", instance="a"}'
        values: 0+60x59 0+60x120
      - series: 'cluster_registry_backup_interval_seconds{job="stops", instance="a"}'
        values: 3600x180
      - series: 'cluster_registry_backup_age_seconds{job="never", instance="a"}'
        values: Inf+0x180
      - series: 'cluster_registry_backup_interval_seconds{job="never", instance="a"}'
        values: 3600x180
      - series: 'cluster_registry_backup_age_seconds{job="none", instance="a"}'
        values: Inf+0x180
      - series: 'cluster_registry_backup_interval_seconds{job="none", instance="a"}'
        values: 0x180
    alert_rule_test:
      - {alertname: ClusterRegistryBackupOld, eval_time: 10m, exp_alerts: []}
      - alertname: ClusterRegistryBackupOld
        eval_time: 160m
        exp_alerts:
          - &never
            exp_labels: {job: never, severity: warning}
            exp_annotations: &overdue
              summary: "A scheduled backup is overdue. The leader's log has the cause."
      - alertname: ClusterRegistryBackupOld
        eval_time: 170m
        exp_alerts:
          - *never
          - exp_labels: {job: stops, severity: warning}
            exp_annotations: *overdue

  - name: an unhealthy member is named once, by any number of replicas
    interval: 1m
    input_series:
      - series: 'cluster_registry_cluster_health{job="cluster-registry", instance="a", cluster="geneva-1", membership="Member", health="Unreachable"}'
        values: 1x12
      - series: 'cluster_registry_cluster_health{job="cluster-registry", instance="b", cluster="geneva-1", membership="Member", health="Unreachable"}'
        values: 1x12
      - series: 'cluster_registry_cluster_health{job="cluster-registry", instance="a", cluster="paris-2", membership="Member", health="Ready"}'
        values: 1x12
    alert_rule_test:
      - {alertname: ClusterRegistryClusterUnhealthy, eval_time: 9m, exp_alerts: []}
      - alertname: ClusterRegistryClusterUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: cluster-registry, cluster: geneva-1, health: Unreachable, severity: warning}
            exp_annotations:
              summary: "Cluster geneva-1 is Unreachable."

  - name: a clone is named, and a lesser condition is not
    interval: 1m
    input_series:
      - series: 'cluster_registry_cluster_condition{job="cluster-registry", instance="a", cluster="geneva-1", condition="IdentityConflict"}'
        values: 1x7
      - series: 'cluster_registry_cluster_condition{job="cluster-registry", instance="b", cluster="geneva-1", condition="IdentityConflict"}'
        values: 1x7
      - series: 'cluster_registry_cluster_condition{job="cluster-registry", instance="a", cluster="paris-2", condition="ClockSkew"}'
        values: 1x7
    alert_rule_test:
      - {alertname: ClusterRegistryClusterIdentityConflict, eval_time: 4m, exp_alerts: []}
      - alertname: ClusterRegistryClusterIdentityConflict
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: cluster-registry, cluster: geneva-1, condition: IdentityConflict, severity: critical}
            exp_annotations:
              summary: "Cluster geneva-1 may have been cloned or replaced (IdentityConflict)."

  - name: an unmet placement is named with its reason
    interval: 1m
    input_series:
      - series: 'cluster_registry_placement_problem{job="cluster-registry", instance="a", namespace="shop", placement="web", reason="QuotaExceeded"}'
        values: 1x17
      - series: 'cluster_registry_placement_problem{job="cluster-registry", instance="b", namespace="shop", placement="web", reason="QuotaExceeded"}'
        values: 1x17
    alert_rule_test:
      - {alertname: ClusterRegistryPlacementUnsatisfied, eval_time: 14m, exp_alerts: []}
      - alertname: ClusterRegistryPlacementUnsatisfied
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: shop, placement: web, reason: QuotaExceeded, severity: warning}
            exp_annotations:
              summary: "Placement shop/web is not met or cannot move (QuotaExceeded)."

  - name: a degraded work is named
    interval: 1m
    input_series:
      - series: 'cluster_registry_work_clusters{job="cluster-registry", instance="a", namespace="shop", work="web", state="degraded"}'
        values: 2x12
      - series: 'cluster_registry_work_clusters{job="cluster-registry", instance="b", namespace="shop", work="web", state="degraded"}'
        values: 2x12
      - series: 'cluster_registry_work_clusters{job="cluster-registry", instance="a", namespace="shop", work="db", state="available"}'
        values: 3x12
    alert_rule_test:
      - {alertname: ClusterRegistryWorkDegraded, eval_time: 9m, exp_alerts: []}
      - alertname: ClusterRegistryWorkDegraded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: shop, work: web, severity: warning}
            exp_annotations:
              summary: "Work shop/web is degraded on 2 of its clusters."

  - name: a halted rollout is named, and one that goes on is not
    interval: 1m
    input_series:
      - series: 'cluster_registry_work_rollout{job="cluster-registry", instance="a", namespace="shop", work="web", state="Halted"}'
        values: 1x4
      - series: 'cluster_registry_work_rollout{job="cluster-registry", instance="b", namespace="shop", work="web", state="Halted"}'
        values: 1x4
      - series: 'cluster_registry_work_rollout{job="cluster-registry", instance="a", namespace="shop", work="db", state="RollingOut"}'
        values: 1x4
    alert_rule_test:
      - {alertname: ClusterRegistryRolloutHalted, eval_time: 1m, exp_alerts: []}
      - alertname: ClusterRegistryRolloutHalted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: shop, work: web, severity: critical}
            exp_annotations:
              summary: "The rollout of shop/web has halted."

  - name: an automatic rollback is named
    interval: 1m
    input_series:
      - series: 'cluster_registry_work_rolled_back{job="cluster-registry", instance="a", namespace="shop", work="web"}'
        values: 1x4
      - series: 'cluster_registry_work_rolled_back{job="cluster-registry", instance="b", namespace="shop", work="web"}'
        values: 1x4
      - series: 'cluster_registry_work_rolled_back{job="cluster-registry", instance="a", namespace="shop", work="db"}'
        values: 0x4
    alert_rule_test:
      - {alertname: ClusterRegistryRolloutRolledBack, eval_time: 1m, exp_alerts: []}
      - alertname: ClusterRegistryRolloutRolledBack
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: shop, work: web, severity: warning}
            exp_annotations:
              summary: "The last change to shop/web failed, and was rolled back."

  - name: a stage has waited for an hour
    interval: 1m
    input_series:
      - series: 'cluster_registry_work_rollout{job="cluster-registry", instance="a", namespace="shop", work="web", state="AwaitingApproval", stage="prod"}'
        values: 1x62
      - series: 'cluster_registry_work_rollout{job="cluster-registry", instance="b", namespace="shop", work="web", state="AwaitingApproval", stage="prod"}'
        values: 1x62
      - series: 'cluster_registry_work_rollout{job="cluster-registry", instance="a", namespace="shop", work="db", state="Soaking", stage="canary"}'
        values: 1x62
    alert_rule_test:
      - {alertname: ClusterRegistryRolloutAwaitingApproval, eval_time: 59m, exp_alerts: []}
      - alertname: ClusterRegistryRolloutAwaitingApproval
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: shop, work: web, stage: prod, severity: info}
            exp_annotations:
              summary: "Stage prod of shop/web waits to be promoted."

  - name: a pool whose jobs do not start is named
    interval: 1m
    input_series:
      - series: 'cluster_registry_job_pool_problem{job="cluster-registry", instance="a", namespace="lab", job_pool="sweep", reason="JobsNotStarting"}'
        values: 1x32
      - series: 'cluster_registry_job_pool_problem{job="cluster-registry", instance="b", namespace="lab", job_pool="sweep", reason="JobsNotStarting"}'
        values: 1x32
    alert_rule_test:
      - {alertname: ClusterRegistryJobPoolStuck, eval_time: 29m, exp_alerts: []}
      - alertname: ClusterRegistryJobPoolStuck
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: lab, job_pool: sweep, reason: JobsNotStarting, severity: warning}
            exp_annotations:
              summary: "Job pool lab/sweep has jobs that do not start (JobsNotStarting)."

  - name: only troubled objects that are left out are a problem
    interval: 1m
    input_series:
      - series: 'cluster_registry_metrics_omitted{job="cluster-registry", instance="a", kind="Cluster", state="troubled"}'
        values: 7x12
      - series: 'cluster_registry_metrics_omitted{job="cluster-registry", instance="b", kind="Cluster", state="troubled"}'
        values: 7x12
      - series: 'cluster_registry_metrics_omitted{job="cluster-registry", instance="a", kind="Work", state="sound"}'
        values: 900x12
    alert_rule_test:
      - {alertname: ClusterRegistryMetricsOmitted, eval_time: 9m, exp_alerts: []}
      - alertname: ClusterRegistryMetricsOmitted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: cluster-registry, kind: Cluster, severity: warning}
            exp_annotations:
              summary: "No alert can name 7 troubled objects of kind Cluster: raise --metrics-max-objects."

  - name: only the cluster that is nearly full is named
    interval: 1m
    input_series:
      - series: 'cluster_registry_cluster_available{job="cluster-registry", instance="a", cluster="geneva-1", resource="cpu"}'
        values: 2x32
      - series: 'cluster_registry_cluster_allocatable{job="cluster-registry", instance="a", cluster="geneva-1", resource="cpu"}'
        values: 64x32
      - series: 'cluster_registry_cluster_available{job="cluster-registry", instance="a", cluster="paris-2", resource="cpu"}'
        values: 2x32
      - series: 'cluster_registry_cluster_allocatable{job="cluster-registry", instance="a", cluster="paris-2", resource="cpu"}'
        values: 8x32
    alert_rule_test:
      - {alertname: ClusterRegistryClusterNearlyFull, eval_time: 29m, exp_alerts: []}
      - alertname: ClusterRegistryClusterNearlyFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: cluster-registry, cluster: geneva-1, resource: cpu, severity: info}
            exp_annotations:
              summary: "Cluster geneva-1 has under 5% of its cpu free."

  - name: a quota is nearly used, and one of zero is no news
    interval: 1m
    input_series:
      - series: 'cluster_registry_quota_used{job="cluster-registry", instance="a", namespace="shop", resource="cpu"}'
        values: 19x17
      - series: 'cluster_registry_quota_hard{job="cluster-registry", instance="a", namespace="shop", resource="cpu"}'
        values: 20x17
      - series: 'cluster_registry_quota_used{job="cluster-registry", instance="a", namespace="lab", resource="cpu"}'
        values: 1x17
      - series: 'cluster_registry_quota_hard{job="cluster-registry", instance="a", namespace="lab", resource="cpu"}'
        values: 0x17
    alert_rule_test:
      - {alertname: ClusterRegistryQuotaNearlyUsed, eval_time: 14m, exp_alerts: []}
      - alertname: ClusterRegistryQuotaNearlyUsed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: cluster-registry, namespace: shop, resource: cpu, severity: info}
            exp_annotations:
              summary: "Namespace shop uses over 90% of its quota of cpu."

  - name: an agent that leads has lost the registry and fails a work, and its standby is not named
    interval: 1m
    input_series:
      - {series: 'claims_agent_leader{instance="a"}', values: 1x20}
      - {series: 'claims_agent_registry_reachable{instance="a"}', values: 0x20}
      - {series: 'claims_agent_works{instance="a", state="failed"}', values: 2x20}
      - {series: 'claims_agent_works{instance="a", state="available"}', values: 5x20}
      - {series: 'claims_agent_leader{instance="b"}', values: 0x20}
      - {series: 'claims_agent_registry_reachable{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: ClaimsAgentCannotReachRegistry
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a cannot reach the registry. Workloads keep running, but get no changes."
      - {alertname: ClaimsAgentApplyFailing, eval_time: 14m, exp_alerts: []}
      - alertname: ClaimsAgentApplyFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, state: failed, severity: warning}
            exp_annotations:
              summary: "Works that a cannot apply: 2."
