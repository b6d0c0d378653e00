"""Starts an lbd with an IPv4 and an IPv6 network, and writes Tempest's configuration for it."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import webservers

HOST, PORT = "127.0.0.1", 9876

# Each network's CIDR, gateway and range. Tests ask for fixed addresses, from the 10th to the 100th.
NETWORKS = {
    "v4": ("198.18.0.0/24", "198.18.0.1", "198.18.0.10-198.18.0.250"),
    "v6": ("fd00:18::/64", "fd00:18::1", "fd00:18::a-fd00:18::fff"),
}

CONFIG = """
[DEFAULT]
log_file = {directory}/tempest.log
[oslo_concurrency]
lock_path = {directory}/locks
[auth]
use_dynamic_credentials = false
test_accounts_file = {directory}/accounts.json
[identity]
uri_v3 = http://{host}:{port}/v3
[network]
project_networks_reachable = true
[validation]
run_validation = true
connect_method = fixed
[service_available]
nova = true
glance = true
neutron = true
[load_balancer]
provider = haproxy
admin_role = admin
RBAC_test_type = none
log_user_roles = false
test_with_ipv6 = true
test_with_noop = false
# This is also how long a request through a load balancer may take.
build_interval = 1
check_interval = 0.1
lb_build_interval = 0.1
build_timeout = 60
check_timeout = 60
lb_build_timeout = 60
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def add_address(address: str, link: str) -> None:
    run("ip", "address", "add", address, "dev", link, *(["nodad"] if ":" in address else []))


def start_lbd(programs: Path, directory: Path) -> subprocess.Popen[bytes]:
    os.environ["LBCTL_SOCKET"] = str(directory / "lbd.sock")
    flags = ["--state-dir", str(directory / "state"), "--octavia-listen", f"{HOST}:{PORT}"]
    for name, (cidr, gateway, _) in NETWORKS.items():
        # Without a MAC address of its own, a bridge changes it as ports come and go.
        run("ip", "link", "add", name, "address", "02:00:00:00:00:01", "up", "type", "bridge")
        add_address(f"{gateway}/{cidr.partition('/')[2]}", name)
        flags += ["--network", f"{name}={name}"]
    lbd = subprocess.Popen([programs / "lbd", *flags, "--log-level", "error"])
    deadline = time.monotonic() + 60
    while lbd.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, PORT)) == 0:
                return lbd
        time.sleep(0.05)
    sys.exit("error: lbd did not start")


def create_networks(programs: Path) -> None:
    for name, (cidr, gateway, addresses) in NETWORKS.items():
        flags = ["--cidr", cidr, "--gateway", gateway, "--range", addresses]
        run(programs / "lbctl", "network", "create", name, *flags)


def start_webservers() -> None:
    for ipv4, ipv6, _ in webservers.SERVERS:
        add_address(f"{ipv4}/24", "v4")
        add_address(f"{ipv6}/64", "v6")
    subprocess.Popen([sys.executable, webservers.__file__])


def describe_providers(programs: Path) -> dict[str, str]:
    providers = json.loads(run(programs / "lbctl", "provider", "list", "-o", "json"))
    return {provider["name"]: provider["description"] for provider in providers}


def make_account(programs: Path, name: str, is_admin: bool) -> dict[str, object]:
    """Tempest signs in with a password, and lbd takes a token as the password."""
    scope = ["--admin"] if is_admin else ["--project", name]
    roles = [f"load-balancer_{role}" for role in ("member", "observer", "global_observer")]
    return {
        "username": name,
        "project_name": "default" if is_admin else name,
        "password": run(programs / "lbctl", "token", "create", name, "-q", *scope),
        "roles": ["admin"] if is_admin else ["member", "reader", *roles],
    }


def configure_tempest(programs: Path, directory: Path, workers: int) -> None:
    # A class of tests holds two administrators and five users while it runs.
    admins = [make_account(programs, f"admin{n}", True) for n in range(2 * workers)]
    users = [make_account(programs, f"user{n}", False) for n in range(5 * workers)]
    (directory / "accounts.json").write_text(json.dumps(admins + users))
    config = CONFIG.format(directory=directory, host=HOST, port=PORT)
    (directory / "tempest.conf").write_text(config)
    os.environ.update(TEMPEST_CONFIG_DIR=str(directory), TEMPEST_CONFIG="tempest.conf")
