"""Runs Tempest's API tests against a new lbd. `run` starts this in a network namespace.

Arguments: a directory with lbd and lbctl, and optionally some of MODULES.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HOST, PORT = "127.0.0.1", 9876
WORKERS = 3

# How many tests of each module must pass. Without this, a skipped test would look like success.
MODULES = {
    "member": 176,
    "pool": 132,
    "healthmonitor": 120,
    "listener": 36,
    "load_balancer": 9,
    "l7policy": 7,
    "l7rule": 5,
}

# What docs/octavia.md says that lbd refuses, and the message of each refusal.
KNOWN_REFUSALS = {
    "a limit or persistence for UDP": r"provider nginx does not support (a limit|persistence)",
    "SCTP or PROMETHEUS": r"(?i:sctp|prometheus)\W* is not ",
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
[service_available]
nova = true
glance = true
neutron = true
[load_balancer]
provider = haproxy
admin_role = admin
RBAC_test_type = none
log_user_roles = false
test_with_ipv6 = false
test_with_noop = false
test_network_override = {network}
build_interval = 0.1
check_interval = 0.1
lb_build_interval = 0.1
build_timeout = 60
check_timeout = 60
lb_build_timeout = 60
"""


def start_lbd(programs: Path, directory: Path) -> subprocess.Popen[bytes]:
    os.environ["LBCTL_SOCKET"] = str(directory / "lbd.sock")
    flags = ["--state-dir", str(directory / "state"), "--octavia-listen", f"{HOST}:{PORT}"]
    lbd = subprocess.Popen([programs / "lbd", *flags, "--log-level", "error"])
    deadline = time.monotonic() + 60
    while lbd.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, PORT)) == 0:
                return lbd
        time.sleep(0.05)
    sys.exit("error: lbd did not start")


def make_account(programs: Path, name: str, is_admin: bool) -> dict[str, object]:
    """Tempest signs in with a password, and lbd takes a token as the password."""
    scope = ["--admin"] if is_admin else ["--project", name]
    command = [str(programs / "lbctl"), "token", "create", name, "-q", *scope]
    token = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    roles = [f"load-balancer_{role}" for role in ("member", "observer", "global_observer")]
    return {
        "username": name,
        "project_name": "default" if is_admin else name,
        "password": token,
        "roles": ["admin"] if is_admin else ["member", "reader", *roles],
    }


def configure_tempest(programs: Path, directory: Path) -> None:
    # A class of tests holds two administrators and five users while it runs.
    admins = [make_account(programs, f"admin{n}", True) for n in range(2 * WORKERS)]
    users = [make_account(programs, f"user{n}", False) for n in range(5 * WORKERS)]
    (directory / "accounts.json").write_text(json.dumps(admins + users))

    url = f"http://{HOST}:{PORT}/v2.0/networks?name=host"
    request = urllib.request.Request(url, headers={"X-Auth-Token": str(admins[0]["password"])})
    with urllib.request.urlopen(request) as reply:
        network = json.load(reply)["networks"][0]["id"]
    config = CONFIG.format(directory=directory, host=HOST, port=PORT, network=network)
    (directory / "tempest.conf").write_text(config)
    os.environ.update(TEMPEST_CONFIG_DIR=str(directory), TEMPEST_CONFIG="tempest.conf")


def known_refusal(trace: str) -> str | None:
    """Every exception of the test must be such a refusal, so that none hides another fault."""
    # A traceback that is quoted in the test's log does not end its first line like this.
    tracebacks = trace.split("Traceback (most recent call last):\n")[1:]
    for kind, message in KNOWN_REFUSALS.items():
        pattern = rf"(BadRequest|NotImplemented): .*\nDetails: .*({message})"
        if tracebacks and all(re.search(pattern, traceback) for traceback in tracebacks):
            return kind
    return None


def run_module(module: str) -> Counter[str]:
    """Returns how many tests had each outcome."""
    name = f"octavia_tempest_plugin.tests.api.v2.test_{module}"
    suite = unittest.defaultTestLoader.loadTestsFromName(name)
    total, result = suite.countTestCases(), unittest.TestResult()
    suite.run(result)

    outcomes: Counter[str] = Counter()
    unsuccessful = set()
    for test, trace in result.errors + result.failures:
        unsuccessful.add(test.id())
        kind = known_refusal(trace)
        outcomes[f"refused, as expected: {kind}" if kind else "failed"] += 1
        if not kind:
            print(f"FAILED {test.id()}\n{trace}", flush=True)
    unsuccessful.update(test.id() for test, _ in result.skipped)
    # A class that fails or skips as a whole is reported under this name, and runs no test.
    ran_without_passing = [test for test in unsuccessful if "Class (" not in test]
    outcomes["passed"] = result.testsRun - len(ran_without_passing)
    outcomes["skipped"] = total - outcomes.total()
    print(f"{module}: {dict(outcomes)}", flush=True)
    return outcomes


def main() -> None:
    programs, modules = Path(sys.argv[1]), sys.argv[2:] or list(MODULES)
    if not set(modules) <= set(MODULES):
        sys.exit(f"error: the modules are {', '.join(MODULES)}")
    directory = Path(tempfile.gettempdir())
    lbd = start_lbd(programs, directory)
    configure_tempest(programs, directory)
    with ProcessPoolExecutor(WORKERS) as workers:
        outcomes = dict(zip(modules, workers.map(run_module, modules)))

    total = sum(outcomes.values(), Counter[str]())
    for outcome, count in total.most_common():
        print(f"{count:4} {outcome}")
    faults = [
        f"{counts['passed']} tests of {module} passed, and {MODULES[module]} should"
        for module, counts in outcomes.items()
        if counts["passed"] < MODULES[module]
    ]
    if total["failed"]:
        faults.append(f"{total['failed']} tests failed for a reason that is not a known refusal")
    if lbd.poll() is not None:
        faults.append(f"lbd exited with code {lbd.returncode}")
    if faults:
        sys.exit("\n".join(f"error: {fault}" for fault in faults))


if __name__ == "__main__":
    main()
