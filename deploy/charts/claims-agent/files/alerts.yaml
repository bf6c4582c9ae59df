# Alerts for the Prometheus of each member. Its external labels say which cluster they come from.
groups:
  - name: claims-agent
    rules:
      - alert: ClaimsAgentCannotReachRegistry
        expr: claims_agent_leader == 1 and claims_agent_registry_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the registry. Workloads keep running, but get no changes."

      - alert: ClaimsAgentApplyFailing
        expr: claims_agent_works{state="failed"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Works that {{ $labels.instance }} cannot apply: {{ $value }}."
