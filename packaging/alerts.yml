# Example Prometheus alert rules for `lbd --metrics`. They assume a scrape job named lbd.
groups:
  - name: lbctl
    rules:
      - alert: LbdDown
        expr: up{job="lbd"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} is down: traffic flows, but a dead proxy is not restarted"
      - alert: AgentDead
        expr: lbctl_agent_alive == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.host }} has stopped reporting"
      - alert: LoadBalancerDown
        expr: lbctl_loadbalancer_status{status="ERROR"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Load balancer {{ $labels.loadbalancer }} serves nothing"
      - alert: PoolHasNoMemberOnline
        expr: lbctl_pool_members_online == 0 and lbctl_pool_members > 0 unless on (instance, id) lbctl_pool_status{status="OFFLINE"}
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.loadbalancer }}/{{ $labels.pool }} has no member online"
      - alert: MemberDown
        expr: lbctl_member_down == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of pool {{ $labels.pool }} fails its checks"
      - alert: DeployFailed
        expr: lbctl_loadbalancer_deploy_failed == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.loadbalancer }} is not live; `lbctl status` says why"
      - alert: ManyServerErrors
        expr: rate(lbctl_loadbalancer_responses_total{code="5xx"}[5m]) / ignoring (code) rate(lbctl_loadbalancer_requests_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the responses of {{ $labels.loadbalancer }} are 5xx"
      - alert: ListenerNearItsLimit
        expr: lbctl_listener_active_connections / lbctl_listener_connection_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Listener {{ $labels.loadbalancer }}/{{ $labels.listener }} is near its connection limit"
      - alert: LbctlCertificateExpiring
        expr: lbctl_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "Certificate {{ $labels.certificate }} runs out within 14 days"
