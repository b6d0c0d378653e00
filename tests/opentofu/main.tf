# Sets each field that the provider has for load balancers, in spellings that lbd does not use itself.
# A second plan is empty only if lbd gives back what it was given.

terraform {
  required_providers {
    openstack = { source = "registry.terraform.io/hashicorp/openstack" }
  }
}

variable "project" { type = string }
variable "address" { type = string }
variable "certificate_id" { type = string }
variable "flavor_id" { type = string }
variable "changed" { type = bool }

provider "openstack" {
  user_name   = "anyone"
  tenant_name = var.project
  domain_name = "Default"
  use_octavia = true
}

data "openstack_networking_network_v2" "lan" {
  name      = "lan"
  external  = false
  tenant_id = var.project
}

data "openstack_networking_subnet_v2" "lan" {
  network_id = data.openstack_networking_network_v2.lan.id
  cidr       = "192.0.2.0/24"
  ip_version = 4
  tenant_id  = var.project
}

data "openstack_networking_subnet_v2" "loopback" {
  name = "loopback"
}

resource "openstack_lb_loadbalancer_v2" "full" {
  name                  = var.changed ? "Renamed / ünïcode" : "My load balancer (1)"
  description           = var.changed ? "" : "  Spaces, \"quotes\" and #  "
  tenant_id             = var.project
  region                = "RegionOne"
  vip_network_id        = data.openstack_networking_network_v2.lan.id
  vip_subnet_id         = data.openstack_networking_subnet_v2.lan.id
  vip_address           = var.address
  flavor_id             = var.flavor_id
  loadbalancer_provider = "haproxy"
  admin_state_up        = true
  security_group_ids    = []
}

resource "openstack_lb_listener_v2" "tls" {
  loadbalancer_id           = openstack_lb_loadbalancer_v2.full.id
  name                      = "same name"
  description               = var.changed ? "after" : "before"
  tenant_id                 = var.project
  protocol                  = "TERMINATED_HTTPS"
  protocol_port             = 443
  default_pool_id           = openstack_lb_pool_v2.shared.id
  default_tls_container_ref = var.changed ? var.certificate_id : "site"
  sni_container_refs        = var.changed ? ["site"] : [var.certificate_id, "site"]
  connection_limit          = var.changed ? -1 : 100
  timeout_client_data       = var.changed ? 60000 : 50001
  timeout_member_connect    = var.changed ? 1 : 5001
  timeout_member_data       = var.changed ? 86400000 : 1500
  timeout_tcp_inspect       = var.changed ? 0 : 10
  allowed_cidrs             = var.changed ? ["192.0.2.7/32"] : ["198.51.100.0/24", "10.0.0.0/8"]
  admin_state_up            = !var.changed
  insert_headers = {
    X-Forwarded-For   = var.changed ? "False" : "True"
    X-Forwarded-Port  = var.changed ? "TRUE" : "false"
    X-Forwarded-Proto = "true"
  }
}

resource "openstack_lb_pool_v2" "shared" {
  loadbalancer_id = openstack_lb_loadbalancer_v2.full.id
  name            = "same name"
  description     = var.changed ? "" : "before"
  tenant_id       = var.project
  protocol        = "HTTP"
  lb_method       = var.changed ? "SOURCE_IP" : "LEAST_CONNECTIONS"
  admin_state_up  = !var.changed
  persistence {
    type        = "APP_COOKIE"
    cookie_name = "JSESSIONID"
  }
}

resource "openstack_lb_member_v2" "full" {
  pool_id        = openstack_lb_pool_v2.shared.id
  name           = var.changed ? "" : "same name"
  tenant_id      = var.project
  address        = "192.0.2.10"
  protocol_port  = 8080
  subnet_id      = data.openstack_networking_subnet_v2.lan.id
  weight         = var.changed ? 0 : 256
  admin_state_up = !var.changed
}

resource "openstack_lb_member_v2" "ipv6" {
  pool_id       = openstack_lb_pool_v2.shared.id
  address       = "2001:DB8:0:0:0:0:0:1"
  protocol_port = 8080
}

# The timeout is over the delay, and http_version is not set.
resource "openstack_lb_monitor_v2" "http" {
  pool_id          = openstack_lb_pool_v2.shared.id
  name             = var.changed ? "renamed" : "same name"
  tenant_id        = var.project
  type             = "HTTP"
  delay            = var.changed ? 7 : 2
  timeout          = 3
  max_retries      = var.changed ? 1 : 10
  max_retries_down = var.changed ? 10 : 1
  http_method      = var.changed ? "GET" : "HEAD"
  url_path         = var.changed ? "/" : "/health?deep=1&x=%20"
  expected_codes   = var.changed ? "204, 200" : "202,200"
  admin_state_up   = !var.changed
}

resource "openstack_lb_l7policy_v2" "redirect" {
  listener_id      = openstack_lb_listener_v2.tls.id
  name             = "same name"
  description      = var.changed ? "" : "before"
  tenant_id        = var.project
  position         = 1
  action           = var.changed ? "REDIRECT_TO_POOL" : "REDIRECT_TO_URL"
  redirect_url     = var.changed ? null : "https://Example.COM:443/a%20b?c=d"
  redirect_pool_id = var.changed ? openstack_lb_pool_v2.shared.id : null
  admin_state_up   = !var.changed
}

resource "openstack_lb_l7rule_v2" "header" {
  l7policy_id    = openstack_lb_l7policy_v2.redirect.id
  tenant_id      = var.project
  type           = var.changed ? "COOKIE" : "HEADER"
  compare_type   = var.changed ? "REGEX" : "EQUAL_TO"
  key            = var.changed ? "Session" : "x-MIXED-Case"
  value          = var.changed ? "^a.*[0-9]+$" : "True"
  invert         = !var.changed
  admin_state_up = false # The provider leaves this out of a rule's update.
}

resource "openstack_lb_l7rule_v2" "host" {
  l7policy_id  = openstack_lb_l7policy_v2.redirect.id
  type         = var.changed ? "FILE_TYPE" : "HOST_NAME"
  compare_type = "EQUAL_TO"
  value        = var.changed ? "JPG" : "WWW.Example.com"
}

# These set as little as they can, so that the defaults must not drift either.
resource "openstack_lb_loadbalancer_v2" "bare" {
  vip_subnet_id = data.openstack_networking_subnet_v2.loopback.id
}

resource "openstack_lb_listener_v2" "bare" {
  for_each        = toset(["HTTP", "UDP"])
  loadbalancer_id = openstack_lb_loadbalancer_v2.bare.id
  protocol        = each.key
  protocol_port   = 8080
}

resource "openstack_lb_pool_v2" "bare" {
  for_each    = openstack_lb_listener_v2.bare
  listener_id = each.value.id
  protocol    = each.key
  lb_method   = "ROUND_ROBIN"
  persistence {
    type = each.key == "UDP" ? "SOURCE_IP" : "HTTP_COOKIE"
  }
}

resource "openstack_lb_monitor_v2" "bare" {
  for_each    = openstack_lb_pool_v2.bare
  pool_id     = each.value.id
  type        = each.key == "UDP" ? "UDP-CONNECT" : "HTTP"
  delay       = 5
  timeout     = 5
  max_retries = 3
}

resource "openstack_lb_l7policy_v2" "bare" {
  listener_id = openstack_lb_listener_v2.bare["HTTP"].id
  action      = "REJECT"
}

resource "openstack_lb_members_v2" "batch" {
  pool_id = openstack_lb_pool_v2.bare["HTTP"].id
  member {
    address       = "127.0.0.1"
    protocol_port = var.changed ? 9003 : 9001
  }
  member {
    name           = "same name"
    address        = "127.0.0.1"
    protocol_port  = 9002
    subnet_id      = data.openstack_networking_subnet_v2.loopback.id
    weight         = var.changed ? 1 : 20
    admin_state_up = !var.changed
  }
}
