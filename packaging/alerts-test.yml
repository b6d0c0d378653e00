# Run with: promtool test rules alerts-test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ONLINE"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="ONLINE"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_member_down{loadbalancer="web",pool="app",member="a",id="a"}', values: 0x15}
      - {series: 'lbctl_agent_alive{host="one"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_deploy_failed{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_loadbalancer_requests_total{project="p",loadbalancer="web",id="lb"}', values: 0+100x15}
      - {series: 'lbctl_loadbalancer_responses_total{project="p",loadbalancer="web",id="lb",code="5xx"}', values: 0+4x15}
      - {series: 'lbctl_listener_active_connections{loadbalancer="web",listener="http",id="http"}', values: 90x15}
      - {series: 'lbctl_listener_connection_limit{loadbalancer="web",listener="http",id="http"}', values: 100x15}
      - {series: 'lbctl_certificate_expiry_timestamp_seconds{certificate="site",id="site"}', values: 1296000x15}
    promql_expr_test:
      - expr: &firing count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: a leader with a healthy standby
    interval: 1m
    input_series:
      - {series: 'up{job="lbd",instance="one"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="one"}', values: 1x15}
      - {series: 'up{job="lbd",instance="two"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="two"}', values: 0x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a standby is gone
    interval: 1m
    input_series:
      - {series: 'up{job="lbd",instance="one"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="one"}', values: 1x15}
      - {series: 'up{job="lbd",instance="two"}', values: 0x15}
      - {series: 'lbctl_problem{kind="plugin_dead",severity="warning",job="lbd",instance="one"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbdDown",severity="warning"}', value: 1}

  - name: a standby that is not scraped is gone
    interval: 1m
    input_series:
      - {series: 'up{job="lbd",instance="one"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="one"}', values: 1x15}
      - {series: 'lbctl_problem{kind="plugin_dead",severity="warning",job="lbd",instance="one"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlLastingWarning",severity="warning"}', value: 1}

  - name: the only lbd is gone
    interval: 1m
    input_series:
      - {series: 'up{job="lbd",instance="one"}', values: 0x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbdDown",severity="warning"}', value: 1}

  - name: no plugin leads
    interval: 1m
    input_series:
      - {series: 'up{job="lbd",instance="one"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="one"}', values: 0x15}
      - {series: 'up{job="lbd",instance="two"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="two"}', values: 0x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbdHasNoLeader",severity="critical"}', value: 1}

  - name: a standby is taking over
    interval: 1m
    input_series:
      - {series: 'up{job="lbd",instance="one"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="one"}', values: 1x14 0}
      - {series: 'up{job="lbd",instance="two"}', values: 1x15}
      - {series: 'lbd_leader{job="lbd",instance="two"}', values: 0x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: the only agent of a load balancer is dead
    interval: 1m
    input_series:
      - {series: 'lbctl_agent_alive{host="one"}', values: 0x15}
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 1x15}
      - {series: 'lbctl_problem{kind="agent_dead",severity="critical",project="p",loadbalancer="web",id="lb"}', values: 1x15}
      - {series: 'lbctl_problem{kind="agent_dead",severity="warning",host="one"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="AgentDead",severity="critical"}', value: 1}

  - name: a pair with one dead host
    interval: 1m
    input_series:
      - {series: 'lbctl_agent_alive{host="one"}', values: 1x15}
      - {series: 'lbctl_agent_alive{host="two"}', values: 0x15}
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="DEGRADED"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_problem{kind="agent_dead",severity="warning",project="p",loadbalancer="web",id="lb",host="two"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="AgentDead",severity="warning"}', value: 1}

  - name: a pair with one frozen host
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="DEGRADED"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_problem{kind="proxy_silent",severity="warning",project="p",loadbalancer="web",id="lb",host="two"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlLastingWarning",severity="warning"}', value: 1}
    alert_rule_test:
      - alertname: LbctlLastingWarning
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, kind: proxy_silent, project: p, loadbalancer: web, host: two}
            exp_annotations: {summary: "Lasting problem proxy_silent on two in web; see `lbctl status web`"}

  - name: the only proxy is frozen
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_problem{kind="proxy_silent",severity="critical",project="p",loadbalancer="web",id="lb"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LoadBalancerDown",severity="critical"}', value: 1}

  - name: the only pool is down
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 0x15}
      - {series: 'lbctl_problem{kind="no_member",severity="critical",project="p",loadbalancer="web",id="pool"}', values: 1x15}
      - {series: 'lbctl_member_down{loadbalancer="web",pool="app",member="a",id="a"}', values: 1x15}
      - {series: 'lbctl_problem{kind="member_down",severity="warning",project="p",loadbalancer="web",id="a"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_requests_total{project="p",loadbalancer="web",id="lb"}', values: 0+100x15}
      - {series: 'lbctl_loadbalancer_responses_total{project="p",loadbalancer="web",id="lb",code="5xx"}', values: 0+100x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LoadBalancerDown",severity="critical"}', value: 1}
          - {labels: '{alertname="PoolHasNoMemberOnline",severity="critical"}', value: 1}

  - name: one pool of several is down
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="DEGRADED"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 0x15}
      - {series: 'lbctl_problem{kind="no_member",severity="critical",project="p",loadbalancer="web",id="pool"}', values: 1x15}
      - {series: 'lbctl_problem{kind="requests_failing",severity="critical",project="p",loadbalancer="web",id="http"}', values: 1x15}
      - {series: 'lbctl_problem{kind="requests_failing",severity="warning",project="p",loadbalancer="web",id="https"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_requests_total{project="p",loadbalancer="web",id="lb"}', values: 0+100x15}
      - {series: 'lbctl_loadbalancer_responses_total{project="p",loadbalancer="web",id="lb",code="5xx"}', values: 0+50x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PoolHasNoMemberOnline",severity="critical"}', value: 1}
    alert_rule_test:
      - alertname: PoolHasNoMemberOnline
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, project: p, loadbalancer: web, pool: app, id: pool}
            exp_annotations: {summary: "Pool web/app has no member that can serve; see `lbctl member list web/app`"}

  - name: a pool in use has no member
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ONLINE"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="ONLINE"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 0x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 0x15}
      - {series: 'lbctl_problem{kind="no_member",severity="critical",project="p",loadbalancer="web",id="pool"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PoolHasNoMemberOnline",severity="critical"}', value: 1}

  - name: the members are down on one host only
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="DEGRADED"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="DEGRADED"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 0x15}
      - {series: 'lbctl_problem{kind="no_member",severity="warning",project="p",loadbalancer="web",id="pool",host="two"}', values: 1x15}
      - {series: 'lbctl_member_down{loadbalancer="web",pool="app",member="a",id="a"}', values: 1x15}
      - {series: 'lbctl_problem{kind="member_down",severity="warning",project="p",loadbalancer="web",id="a"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MemberDown",severity="warning"}', value: 1}
          - {labels: '{alertname="LbctlLastingWarning",severity="warning"}', value: 1}

  - name: a pool that no listener leads to is down
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ONLINE"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 0x15}
      - {series: 'lbctl_member_down{loadbalancer="web",pool="app",member="a",id="a"}', values: 1x15}
      - {series: 'lbctl_problem{kind="member_down",severity="warning",project="p",loadbalancer="web",id="a"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MemberDown",severity="warning"}', value: 1}

  - name: a member is down, as its pool expects
    interval: 1m
    input_series:
      - {series: 'lbctl_pool_status{loadbalancer="web",pool="app",id="pool",status="ONLINE"}', values: 1x15}
      - {series: 'lbctl_pool_members{loadbalancer="web",pool="app",id="pool"}', values: 2x15}
      - {series: 'lbctl_pool_members_online{loadbalancer="web",pool="app",id="pool"}', values: 1x15}
      - {series: 'lbctl_member_down{loadbalancer="web",pool="app",member="a",id="a"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a member passes its checks but fails requests
    interval: 1m
    input_series:
      - {series: 'lbctl_problem{kind="requests_failing",severity="critical",project="p",loadbalancer="web",id="a"}', values: 1x15}
      - {series: 'lbctl_problem{kind="requests_failing",severity="critical",project="p",loadbalancer="web",id="pool"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_requests_total{project="p",loadbalancer="web",id="lb"}', values: 0+100x15}
      - {series: 'lbctl_loadbalancer_responses_total{project="p",loadbalancer="web",id="lb",code="5xx"}', values: 0+50x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlCriticalProblem",severity="critical"}', value: 1}

  - name: a namesake in another project is down
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_status{project="p",loadbalancer="web",id="lb",status="ERROR"}', values: 1x15}
      - {series: 'lbctl_loadbalancer_stale{project="p",loadbalancer="web",id="lb"}', values: 0x15}
      - {series: 'lbctl_problem{kind="no_pool",severity="critical",project="q",loadbalancer="web",id="other"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LoadBalancerDown",severity="critical"}', value: 1}
          - {labels: '{alertname="LbctlCriticalProblem",severity="critical"}', value: 1}

  - name: the store takes no writes
    interval: 1m
    input_series:
      - {series: 'lbctl_problem{kind="store_unwritable",severity="critical"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlCriticalProblem",severity="critical"}', value: 1}
    alert_rule_test:
      - alertname: LbctlCriticalProblem
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, kind: store_unwritable}
            exp_annotations: {summary: "Critical problem store_unwritable; see `lbctl doctor`"}

  - name: problems that have only just begun
    interval: 1m
    input_series:
      - {series: 'lbctl_problem{kind="no_pool",severity="critical",project="p",loadbalancer="web",id="http"}', values: _x15 1}
      - {series: 'lbctl_problem{kind="member_slow",severity="warning",project="p",loadbalancer="web",id="a"}', values: _x7 1x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a change is not live
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_deploy_failed{project="p",loadbalancer="web",id="lb"}', values: 1x15}
      - {series: 'lbctl_problem{kind="deploy_failed",severity="warning",project="p",loadbalancer="web",id="lb"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DeployFailed",severity="warning"}', value: 1}

  - name: the first deploy fails
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_deploy_failed{project="p",loadbalancer="web",id="lb"}', values: 1x15}
      - {series: 'lbctl_problem{kind="deploy_failed",severity="critical",project="p",loadbalancer="web",id="lb"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlCriticalProblem",severity="critical"}', value: 1}

  - name: many responses are 5xx
    interval: 1m
    input_series:
      - {series: 'lbctl_loadbalancer_requests_total{project="p",loadbalancer="web",id="lb"}', values: 0+100x15}
      - {series: 'lbctl_loadbalancer_responses_total{project="p",loadbalancer="web",id="lb",code="5xx"}', values: 0+10x15}
      - {series: 'lbctl_problem{kind="requests_failing",severity="warning",project="p",loadbalancer="web",id="pool"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ManyServerErrors",severity="warning"}', value: 1}

  - name: some TCP connections fail
    interval: 1m
    input_series:
      - {series: 'lbctl_problem{kind="requests_failing",severity="warning",project="p",loadbalancer="web",id="pool"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlLastingWarning",severity="warning"}', value: 1}

  - name: a listener touches its limit now and then
    interval: 1m
    input_series:
      - {series: 'lbctl_listener_active_connections{loadbalancer="web",listener="http",id="http"}', values: 95x15}
      - {series: 'lbctl_listener_connection_limit{loadbalancer="web",listener="http",id="http"}', values: 100x15}
      - {series: 'lbctl_problem{kind="connection_limit",severity="critical",project="p",loadbalancer="web",id="http"}', values: _x10 1 stale _ 1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ListenerNearItsLimit",severity="warning"}', value: 1}

  - name: a listener stays at its limit
    interval: 1m
    input_series:
      - {series: 'lbctl_listener_active_connections{loadbalancer="web",listener="http",id="http"}', values: 100x15}
      - {series: 'lbctl_listener_connection_limit{loadbalancer="web",listener="http",id="http"}', values: 100x15}
      - {series: 'lbctl_problem{kind="connection_limit",severity="critical",project="p",loadbalancer="web",id="http"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlCriticalProblem",severity="critical"}', value: 1}

  - name: a certificate runs out soon
    interval: 1m
    input_series:
      - {series: 'lbctl_certificate_expiry_timestamp_seconds{certificate="site",id="site"}', values: 1123200x15}
      - {series: 'lbctl_problem{kind="certificate_expiry",severity="warning",id="site"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlCertificateExpiring",severity="warning"}', value: 1}

  - name: a certificate has run out
    interval: 1m
    input_series:
      - {series: 'lbctl_certificate_expiry_timestamp_seconds{certificate="site",id="site"}', values: 0x15}
      - {series: 'lbctl_problem{kind="certificate_expiry",severity="critical",id="site"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LbctlCriticalProblem",severity="critical"}', value: 1}
