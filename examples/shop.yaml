# yaml-language-server: $schema=../docs/apply.schema.json
owner: shop-team
loadbalancers:
  - name: shop
    vip_address: 127.0.0.1
    listeners:
      - protocol: http
        protocol_port: 8080
        default_pool: web
        insert_headers: [X-Forwarded-For]
    pools:
      # With no `members` key, apply leaves the members to rollouts and `member sync`.
      - name: web
        lb_algorithm: least-connections
        monitor: {type: http, url_path: /healthz, delay: 500ms}
