"""Each form of each kind of resource must handle every field."""

import copy
from dataclasses import replace

import pytest

from trustygen.cluster.fleet import export
from trustygen.cluster.fleet.changes import resource_changes
from trustygen.cluster.fleet.forms import UnhandledFieldError, every_field_of
from trustygen.cluster.fleet.kinds import BALANCER_KINDS, KINDS
from trustygen.cluster.fleet.kinds.account import ACCOUNT
from trustygen.cluster.fleet.kinds.grant import GRANT
from trustygen.cluster.fleet.model import Comparison, Inputs, Live
from trustygen.cluster.fleet.wanted import wanted_resources
from trustygen.compiler.pipeline import build_spec

EVERYTHING = ["gce.api_networks=198.51.100.0/24", "gce.egress=nat", "pools.web.machine_type=g2-standard-4"]
EVERYTHING += [f"pools.web.{key}" for key in ("spot=true", "secure_boot=true", "accelerators.nvidia-l4=1")]


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key != "labels"]  # any label is handled
    for item in value if isinstance(value, list) else ():
        yield from objects_in(item)


@pytest.fixture(params=[1, 3])
def wanted(demo, request):
    build = build_spec([], [*EVERYTHING, f"master.count={request.param}"])
    inputs = Inputs(build.cluster, {bundle.name: {"user-data": ""} for bundle in build.bundles})
    return build.cluster, wanted_resources(inputs)


def with_a_new_field(resource):
    """The resource, once for each object in its body."""
    for index in range(len(list(objects_in(copy.deepcopy(resource.body))))):
        body = copy.deepcopy(resource.body)
        list(objects_in(body))[index]["newField"] = "x"
        yield replace(resource, body=body)


def test_kinds_are_listed_in_the_order_of_their_ranks(wanted):
    assert [kind.rank for kind in KINDS] == sorted(kind.rank for kind in KINDS)
    assert {resource.kind for resource in wanted[1]} == {
        ACCOUNT,
        GRANT,
        *KINDS,
        *(BALANCER_KINDS if wanted[0].has_balancer else ()),
    }


def test_neither_export_drops_a_new_field(wanted):
    cluster, resources = wanted
    for resource in resources:
        for changed in with_a_new_field(resource):
            with pytest.raises(UnhandledFieldError, match=r"gcloud form .*newField"):
                list(export._commands(cluster, changed))
            with pytest.raises(UnhandledFieldError, match=r"Terraform form .*newField"):
                list(export._blocks(cluster, [changed if r is resource else r for r in resources]))


def test_a_new_field_is_compared_or_is_an_error(wanted):
    cluster, resources = wanted
    for resource in (resource for resource in resources if resource.kind.title != "template"):
        found = replace(resource, body={**resource.body, "address": resource.body.get("address", "203.0.113.1")})
        if resource.kind.title == "instance":
            found.body["disks"] = [{"deviceName": "boot", **disk} for disk in resource.body["disks"]]
        context = Comparison(cluster, Live({resource.path: found}, {}, {}), "account")
        for changed in with_a_new_field(resource):
            try:
                outcome = repr(resource_changes([changed], context))
            except UnhandledFieldError as error:
                outcome = str(error)
            assert "newField" in outcome, resource


def test_a_value_that_a_form_cannot_express_is_an_error():
    with pytest.raises(UnhandledFieldError, match="type must be 'TCP'"), every_field_of({"type": "HTTP"}, "") as body:
        body.expect(type="TCP")


def test_a_pool_with_its_own_kubelet_port_is_checked_on_that_port(demo, cloud):
    options = ["--set=pools.db.components.kubelet.flags.port=10260"]
    assert demo.json("up", "--yes", *options)["status"] == 0
    checks = {check["selfLink"]: check["tcpHealthCheck"]["port"] for check in cloud.resources("healthChecks").values()}
    groups = cloud.resources("instanceGroupManagers")
    ports = {name: checks[group["autoHealingPolicies"][0]["healthCheck"]] for name, group in groups.items()}
    assert ports == {"demo-pool-db": 10260, "demo-pool-web": 10250}
    assert cloud.resources("firewalls")["demo-health"]["allowed"][0]["ports"] == ["10250", "10260"]
    assert "--allow=tcp:10250,tcp:10260" in demo.run("export", "gcloud", *options).stdout
    assert demo.json("diff", *options)["changed"] is False
