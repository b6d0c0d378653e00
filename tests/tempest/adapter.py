"""Replaces the steps of the plugin's set-up that need Neutron and Nova. No test changes."""

from typing import Any

from cloud import NETWORKS
from webservers import SERVERS


def use_our_networks(cls: Any) -> None:
    def find(name: str) -> tuple[Any, Any]:
        (network,) = cls.lb_mem_net_client.list_networks(name=name)["networks"]
        (subnet,) = cls.lb_mem_subnet_client.list_subnets(name=name)["subnets"]
        return network, subnet

    found = find("v4") + find("v6")
    for role in ("vip", "1", "2"):
        for suffix, value in zip(("net", "subnet", "ipv6_net", "ipv6_subnet"), found):
            setattr(cls, f"lb_member_{role}_{suffix}", value)
    # This lets the tests ask for a fixed IPv6 address.
    cls.lb_member_vip_ipv6_subnet_stateful = True


def use_a_host_address(cls: Any, lb_kwargs: dict[str, str], ip_version: int) -> None:
    _, address, _ = NETWORKS[f"v{ip_version}"]
    (subnet,) = cls.lb_mem_subnet_client.list_subnets(name=address)["subnets"]
    lb_kwargs["vip_subnet_id"] = subnet["id"]


def use_our_webservers(cls: Any) -> None:
    for number, (ipv4, ipv6, _) in enumerate(SERVERS, 1):
        for suffix, address in (("ip", ipv4), ("public_ip", ipv4), ("ipv6", ipv6)):
            setattr(cls, f"webserver{number}_{suffix}", address)


def close_connections(adapter: Any) -> None:
    """urllib3 2 leaves this to the garbage collector, and until then the source port is taken."""
    pools = adapter.poolmanager.pools
    for key in pools.keys():  # noqa: SIM118 - it is no dict, and refuses iteration
        pools.pop(key).close()


def install(providers: dict[str, str], is_on_host: bool) -> None:
    """With `is_on_host`, load balancers are on the network `host`. Call this once in a process."""
    # The plugin reads its configuration as it is imported.
    from octavia_tempest_plugin.common.requests_adapters import SourcePortAdapter
    from octavia_tempest_plugin.tests import test_base
    from oslo_config import cfg

    # The file's syntax has no way to write a description with a comma.
    cfg.CONF.set_override("enabled_provider_drivers", providers, "load_balancer")
    SourcePortAdapter.close = close_connections
    base, with_compute = test_base.LoadBalancerBaseTest, test_base.LoadBalancerBaseTestWithCompute

    def resource_setup(cls: Any) -> None:
        super(with_compute, cls).resource_setup()
        use_our_webservers(cls)

    base._create_networks = with_compute._create_networks = classmethod(use_our_networks)
    with_compute.resource_setup = classmethod(resource_setup)
    if is_on_host:
        base._setup_lb_network_kwargs = classmethod(use_a_host_address)
