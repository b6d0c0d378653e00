"""Takes a load balancer through its life with openstacksdk. Arguments: two members, as IP:PORT."""

import subprocess
import sys
import urllib.request

import openstack
from openstack import exceptions

cloud = openstack.connect(cloud="lbd")
api = cloud.load_balancer
(ip_a, port_a), (ip_b, port_b) = (word.split(":") for word in sys.argv[1:])
subnet = cloud.network.find_subnet("loopback")


def who(path: str) -> str:
    with urllib.request.urlopen(f"http://{lb.vip_address}:21000{path}") as reply:
        return str(reply.readline().decode().strip())


lb, twin = (
    api.create_load_balancer(name="twin", vip_subnet_id=subnet.id, tags=[tag])
    for tag in "xy"
)
assert (lb.provisioning_status, lb.operating_status) == ("ACTIVE", "ONLINE"), lb
assert [it.id for it in api.load_balancers(tags="y")] == [twin.id]
assert len(list(api.load_balancers(name="twin", limit=1))) == 2

api.update_load_balancer(twin, description="changed")
subprocess.check_call(["lbctl", "rollback", twin.id])

listener = api.create_listener(
    load_balancer_id=lb.id, protocol="HTTP", protocol_port=21000
)
main, other = (
    api.create_pool(protocol="HTTP", lb_algorithm="ROUND_ROBIN", **place)
    for place in ({"listener_id": listener.id}, {"loadbalancer_id": lb.id})
)
member = api.create_member(main, address=ip_a, protocol_port=port_a)
api.create_member(other, address=ip_b, protocol_port=port_b, subnet_id=subnet.id)
api.create_health_monitor(
    pool_id=main.id, type="HTTP", delay=1, timeout=1, max_retries=1
)
policy = api.create_l7_policy(
    listener_id=listener.id, action="REDIRECT_TO_POOL", redirect_pool_id=other.id
)
api.create_l7_rule(policy, type="PATH", compare_type="STARTS_WITH", rule_value="/b")
assert (who("/"), who("/b")) == ("a", "b")
assert api.get_load_balancer_statistics(lb.id).total_connections == 2
assert [it.subnet_id for it in api.members(other)] == [subnet.id]
assert [it.id for it in api.listeners(load_balancer_id=lb.id)] == [listener.id]

api.update_member(member, main, weight=7)
shown = subprocess.check_output(["lbctl", "member", "list", main.id, "-o", "json"])
assert b'"weight": 7' in shown, shown
api.failover_load_balancer(lb.id)
assert who("/") == "a"

try:
    api.delete_load_balancer(lb)
    raise AssertionError("it still has a listener")
except exceptions.BadRequestException:
    for each in (lb, twin):
        api.delete_load_balancer(each, cascade=True)
assert not list(api.load_balancers()) and not list(api.health_monitors())
