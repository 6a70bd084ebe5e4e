"""Organisation policies, the quota project, and what gcloud makes of our flags."""

import pytest

from tests.cluster.fleet.cloud import PROJECT, ZONE, outcome
from tests.cluster.fleet.test_masters import PUBLIC, THREE, apply, no_grace, report_etcd  # noqa: F401
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.iam import Iam
from trustygen.errors import OperationError
from trustygen.lab.localcloud.compute.instances import EXTERNAL_ADDRESS, GUEST_ATTRIBUTES, SHIELDED


@pytest.mark.parametrize(
    ("constraint", "options", "cure"),
    [
        (EXTERNAL_ADDRESS, [PUBLIC], "gce.api_networks"),
        (EXTERNAL_ADDRESS, ["--set=gce.egress=external-address"], "gce.egress: nat"),
        (GUEST_ATTRIBUTES, [], "enable-guest-attributes"),
        (SHIELDED, [], "secure_boot: true"),
        (SHIELDED, ["--set=master.secure_boot=true"], "secure_boot: true"),  # the group is refused
    ],
)
def test_a_policys_refusal_names_its_cure(demo, cloud, constraint, options, cure):
    cloud.compute.store.constraints.add(constraint)
    report = demo.json("up", "--yes", *options)
    error = report["findings"][-1]
    assert (report["status"], constraint in error["message"], cure in error["hint"]) == (3, True, True)


def test_a_policys_412_is_not_repeated_as_a_conflict_would_be(cloud):
    cloud.add("web")
    cloud.compute.store.constraints.add(GUEST_ATTRIBUTES)
    with pytest.raises(OperationError, match="forbids it"):
        Compute(PROJECT, ZONE).edit_metadata("web", lambda instance: {"enable-guest-attributes": "TRUE"})
    assert [request.status for request in cloud.compute.requests if request.method == "POST"] == [412]


def test_nor_is_a_buckets(demo, cloud, monkeypatch):
    monkeypatch.setattr("trustygen.waiting.pause", lambda attempt: pytest.fail("it was repeated"))
    cloud.bucket.restricts_members = True
    report = demo.json("up", "--yes", "--set=gce.service_account=null", "--set=gce.iam=managed")
    assert (report["status"], "iam.allowedPolicyMemberDomains" in report["findings"][-1]["message"]) == (3, True)


def test_iam_is_billed_to_the_clusters_project_if_the_user_may(cloud):
    iam = Iam(Compute(PROJECT, ZONE))
    assert iam.accounts() == []
    cloud.compute.denied.add("serviceusage.services.use")
    assert iam.accounts() == []
    sent = [(request.headers.get("x-goog-user-project"), request.status) for request in cloud.compute.requests]
    assert sent == [(PROJECT, 200), (PROJECT, 403), (None, 200)]


@pytest.mark.parametrize(("span", "is_replaced"), [("6443", False), ("6443-6444", True)])
def test_the_range_that_gcloud_makes_of_one_port_is_that_port(demo, cloud, span, is_replaced):
    report_etcd(cloud)
    assert outcome(apply(demo, *THREE, PUBLIC)) == (0,)
    compute, rule = Compute(PROJECT, ZONE), cloud.resources("forwardingRules")["demo-api-external"]
    compute.delete(compute.path("region", "forwardingRules", rule["name"]))
    kept = {key: value for key, value in rule.items() if key not in ("ports", "id", "selfLink")}
    compute.insert(compute.path("region", "forwardingRules"), kept | {"portRange": span})
    assert ("demo-api-external" in demo.run("diff", *THREE, PUBLIC).stdout) == is_replaced


def test_an_instance_has_the_same_id_inside_and_in_the_api_until_it_is_recreated(demo, running):
    compute, node = Compute(PROJECT, ZONE, running.compute.url), running.nodes()[0]
    assert compute.instance_id(node.name) == str(node.id)
    assert outcome(demo.json("replace", node.name, "--yes")) == (0,)
    assert compute.instance_id(node.name) == str(running.machines.get(node.name).id) != str(node.id)
