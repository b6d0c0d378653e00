# Example Prometheus alert rules for `lbd --metrics`. They assume a scrape job named lbd, which holds
# the plugins of one installation.
#
# Order matters: a rule that reads ALERTS gives way to an earlier one that fires for the same fault.
# It does not give way to the fault itself, which may come and go too fast for either rule to fire.
groups:
  - name: lbctl
    rules:
      - alert: LbdDown
        expr: up{job="lbd"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} does not answer, so a dead proxy may not be restarted; see `systemctl status lbd` there"
      # Only the leader reports on load balancers, so without one the rules below are blind.
      - alert: LbdHasNoLeader
        expr: max by (job) (lbd_leader{job="lbd"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No lbd leads, so changes are refused and nothing is watched; see `journalctl -u lbd`, and check etcd"
      # The problem is critical when a load balancer has no other agent. It need not name the host.
      - alert: AgentDead
        expr: lbctl_agent_alive == 0 and on (instance) lbctl_problem{kind="agent_dead",severity="critical"}
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.host }} has stopped reporting, and a load balancer may or may not be serving; see `lbctl status`"
      - alert: AgentDead
        expr: lbctl_agent_alive == 0 unless on (instance, host) ALERTS{alertname="AgentDead",severity="critical",alertstate="firing"}
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.host }} has stopped reporting; see `lbctl agent list`"
      # The proxy of a stale one may well be serving.
      - alert: LoadBalancerDown
        expr: lbctl_loadbalancer_status{status="ERROR"} == 1 unless on (instance, id) lbctl_loadbalancer_stale == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Load balancer {{ $labels.loadbalancer }} serves nothing; see `lbctl status {{ $labels.loadbalancer }}`"
      # The count of members online would not do: it leaves out those that are down on one host only.
      - alert: PoolHasNoMemberOnline
        expr: |
          max without (kind, host) (lbctl_problem{kind="no_member",severity="critical"})
          * on (instance, id) group_left (pool) lbctl_pool_members
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.loadbalancer }}/{{ $labels.pool }} has no member that can serve; see `lbctl member list {{ $labels.loadbalancer }}/{{ $labels.pool }}`"
      # Without the id, since one fault shows on a member, its pool and its listener.
      - alert: LbctlCriticalProblem
        expr: |
          max without (id, host) (
            lbctl_problem{severity="critical",kind!~"agent_dead|no_member|requests_failing"}
            or lbctl_problem{severity="critical",kind="requests_failing"}
              unless on (instance, project, loadbalancer) ALERTS{alertname="PoolHasNoMemberOnline",alertstate="firing"}
          ) unless on (instance, project, loadbalancer) ALERTS{alertname="LoadBalancerDown",alertstate="firing"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Critical problem {{ $labels.kind }}{{ with $labels.loadbalancer }} in {{ . }}; see `lbctl status {{ . }}`{{ else }}; see `lbctl doctor`{{ end }}"
      # A member that `--expect-online` allows to be down has no problem.
      - alert: MemberDown
        expr: |
          lbctl_member_down == 1 and on (instance, id) lbctl_problem{kind="member_down"}
          unless on (instance, loadbalancer, pool) ALERTS{alertname="PoolHasNoMemberOnline",alertstate="firing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of pool {{ $labels.pool }} fails its checks; see `lbctl member list {{ $labels.loadbalancer }}/{{ $labels.pool }}`"
      - alert: DeployFailed
        expr: |
          lbctl_loadbalancer_deploy_failed == 1
          unless on (instance, project, loadbalancer) ALERTS{kind="deploy_failed",alertstate="firing"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.loadbalancer }} is not live; see `lbctl status {{ $labels.loadbalancer }}`"
      - alert: ManyServerErrors
        expr: |
          rate(lbctl_loadbalancer_responses_total{code="5xx"}[5m]) / ignoring (code) rate(lbctl_loadbalancer_requests_total[5m]) > 0.05
          unless on (instance, project, loadbalancer) ALERTS{severity="critical",alertstate="firing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the responses of {{ $labels.loadbalancer }} are 5xx; see `lbctl logs {{ $labels.loadbalancer }} --failed --top reason`"
      - alert: ListenerNearItsLimit
        expr: |
          lbctl_listener_active_connections / lbctl_listener_connection_limit > 0.9
          unless on (instance, loadbalancer) ALERTS{kind="connection_limit",severity="critical",alertstate="firing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Listener {{ $labels.listener }} is near its connection limit; run `lbctl listener update {{ $labels.loadbalancer }}/{{ $labels.listener }} --connection-limit N`"
      # Once it has run out, it is a critical problem.
      - alert: LbctlCertificateExpiring
        expr: |
          lbctl_certificate_expiry_timestamp_seconds - time() < 14 * 86400
          and on (instance, id) lbctl_problem{kind="certificate_expiry",severity="warning"}
        labels: {severity: warning}
        annotations:
          summary: "Certificate {{ $labels.certificate }} runs out within 14 days; renew it, and run `lbctl cert update {{ $labels.certificate }} FILE...`"
      # It names what it leaves out, so that the kinds of a later version alert too.
      - alert: LbctlLastingWarning
        expr: |
          max without (id) (
            lbctl_problem{severity="warning",kind!~"agent_dead|certificate_expiry|deploy_failed|member_down|plugin_dead|requests_failing"}
            or lbctl_problem{severity="warning",kind="plugin_dead"}
              unless on (job) ALERTS{alertname="LbdDown",alertstate="firing"}
            or lbctl_problem{severity="warning",kind="requests_failing"}
              unless on (instance, project, loadbalancer)
              (ALERTS{alertname="ManyServerErrors",alertstate="firing"} or ALERTS{severity="critical",alertstate="firing"})
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Lasting problem {{ $labels.kind }}{{ with $labels.host }} on {{ . }}{{ end }}{{ with $labels.loadbalancer }} in {{ . }}; see `lbctl status {{ . }}`{{ else }}; see `lbctl doctor`{{ end }}"
