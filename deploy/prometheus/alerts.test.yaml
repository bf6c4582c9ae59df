# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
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
              summary: "Clusters that wait for approval: 1."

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
