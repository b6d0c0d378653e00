"""Runs Tempest's tests against a new lbd. `run` starts this in a network namespace.

Arguments: a directory with lbd and lbctl, and optionally the starts of some names in SUITES.
"""

import re
import sys
import tempfile
import time
import unittest
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import adapter
import cloud

WORKERS = 4

# How many tests of each suite must pass. Without this, a skipped test would look like success.
# A suite is a module of the plugin. The slow ones come first.
SUITES = {
    "scenario.traffic_ops": 29,
    "scenario.ipv6_traffic_ops": 12,
    "api.member": 245,
    "api.pool": 136,
    "api.healthmonitor": 120,
    "api.listener": 44,
    "scenario.member": 60,
    "scenario.listener": 24,
    "scenario.pool": 44,
    "scenario.traffic_ops.mixed": 3,
    "scenario.ipv6_traffic_ops.mixed": 3,
    "scenario.healthmonitor": 24,
    "api.load_balancer": 10,
    "api.l7policy": 7,
    "api.l7rule": 5,
    "api.provider": 1,
    "scenario.load_balancer": 2,
    "scenario.l7policy": 1,
    "scenario.l7rule": 1,
}

# A network of lbd's has one IP family. Only on the network `host` does a load balancer reach members
# of both, so the tests with this in their name run there, as the suites that end in `.mixed`.
MIXED = "mixed_ipv4_ipv6_members"

# These want a hash of 20 source ports to give each of two members exactly 10, as it does one time in
# six. They do not count towards a suite's minimum.
LUCKY = "SIP_listener_with_allowed_cidrs"

# What a test may need that is not here, and the exception that it then ends with.
REFUSAL = r"(BadRequest|NotImplemented): .*\nDetails: .*"
KNOWN_LACKS = {
    "SCTP": REFUSAL + r"(?i:sctp)\W* is not ",
    "a PROMETHEUS listener": REFUSAL + r"(?i:prometheus)\W* is not ",
    "a flavor of Nova's": r"(?s:compute_flavors_client\.create_flavor.*)EndpointNotFound: ",
    # The line is the test's assertion after it enables the member again.
    "a re-enabled member to serve before its checks pass": (
        r"(?s:line 1778, in test_backup_member.*)MismatchError: '1' != '5'"
    ),
    "luck with a hash": rf"(?s:{LUCKY}.*)len\(set\(response_counts\.values",
}


def known_lack(trace: str) -> str | None:
    """Every exception of the test must be the known one, so that none hides another fault."""
    # A traceback that is quoted in the test's log does not end its first line like this.
    tracebacks = trace.split("Traceback (most recent call last):\n")[1:]
    for kind, pattern in KNOWN_LACKS.items():
        if tracebacks and all(re.search(pattern, traceback) for traceback in tracebacks):
            return kind
    return None


def each_test(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from each_test(item) if isinstance(item, unittest.TestSuite) else [item]


def load(providers: dict[str, str], name: str) -> unittest.TestSuite:
    group, module = name.split(".")[:2]
    is_mixed = name.endswith(".mixed")
    adapter.install(providers, is_on_host=is_mixed)
    path = f"octavia_tempest_plugin.tests.{group}.v2.test_{module}"
    tests = each_test(unittest.defaultTestLoader.loadTestsFromName(path))
    return unittest.TestSuite(test for test in tests if (MIXED in test.id()) == is_mixed)


def run_suite(providers: dict[str, str], name: str) -> Counter[str]:
    """Returns how many tests had each outcome."""
    started, suite, result = time.monotonic(), load(providers, name), unittest.TestResult()
    tests = [test.id() for test in each_test(suite)]
    total = len(tests)
    suite.run(result)

    causes = {test.id(): f"skipped: {reason}" for test, reason in result.skipped}
    for test, trace in result.errors + result.failures:
        kind = known_lack(trace)
        if not kind:
            causes[test.id()] = "failed"
            print(f"FAILED {test.id()}\n{trace}", flush=True)
        causes.setdefault(test.id(), f"did not pass: needs {kind}")
    causes |= {test: "passed by luck" for test in tests if LUCKY in test and test not in causes}
    outcomes = Counter(causes.values())
    # A class that fails or skips as a whole is reported under this name, and runs no test.
    outcomes["passed"] = result.testsRun - sum("Class (" not in test for test in causes)
    outcomes["not run, as their class failed or was skipped"] = total - result.testsRun
    seconds = time.monotonic() - started
    print(f"{name}: {outcomes['passed']} of {total} passed, in {seconds:.0f} s", flush=True)
    return +outcomes


def report(outcomes: dict[str, Counter[str]]) -> list[str]:
    """Prints the counts of each group of suites, and returns what is wrong with them."""
    groups: dict[str, Counter[str]] = {}
    faults = []
    for name, counts in outcomes.items():
        groups.setdefault(name.partition(".")[0], Counter()).update(counts)
        if counts["passed"] < SUITES[name]:
            faults.append(f"{counts['passed']} tests of {name} passed, and {SUITES[name]} should")
        if counts["failed"]:
            faults.append(f"{counts['failed']} tests of {name} failed for an unknown reason")
    for group, counts in sorted(groups.items()):
        print(f"{counts.total()} {group} tests:")
        for outcome, count in counts.most_common():
            print(f"{count:6} {outcome}", flush=True)
    return faults


def main() -> None:
    programs, starts = Path(sys.argv[1]), tuple(sys.argv[2:]) or ("",)
    if not all(any(name.startswith(start) for name in SUITES) for start in starts):
        sys.exit(f"error: the suites are {', '.join(sorted(SUITES))}")
    names = [name for name in SUITES if name.startswith(starts)]
    directory = Path(tempfile.gettempdir())
    lbd = cloud.start_lbd(programs, directory)
    cloud.create_networks(programs)
    cloud.start_webservers()
    cloud.configure_tempest(programs, directory, WORKERS)
    run = partial(run_suite, cloud.describe_providers(programs))
    with ProcessPoolExecutor(WORKERS, max_tasks_per_child=1) as workers:
        faults = report(dict(zip(names, workers.map(run, names))))
    if lbd.poll() is not None:
        faults.append(f"lbd exited with code {lbd.returncode}")
    if faults:
        sys.exit("\n".join(f"error: {fault}" for fault in faults))


if __name__ == "__main__":
    main()
