"""The client, and the strictness of the server that everything else here is tested against."""

import pytest

from tests.cluster.fleet.cloud import PROJECT, ZONE, codes
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.errors import InputError, OperationError

NETWORKS = f"projects/{PROJECT}/global/networks"


@pytest.fixture
def client(cloud):
    return Compute(PROJECT, ZONE)


def refusal(call, *arguments, **options):
    with pytest.raises(OperationError) as caught:
        call(*arguments, **options)
    return caught.value.findings[0]


def test_lists_are_read_to_their_last_page(cloud, client):
    for number in range(5):
        cloud.add(f"web-{number}")
    cloud.add("other")
    assert client.instances("name eq web-.*", "name") == [{"name": f"web-{number}"} for number in range(5)]
    assert len(cloud.compute.requests) == 3


@pytest.mark.parametrize("fault", ["lose-reply", "unavailable", "down", "truncate"])
def test_a_retried_change_acts_once(cloud, client, fault):
    cloud.compute.fail(fault, times=2, method="POST", path="networks$")
    client.insert(NETWORKS, {"name": "a"})
    assert cloud.compute.writes == [f"POST {NETWORKS}"]


def test_a_slow_operation_is_awaited(cloud, client, monkeypatch):
    monkeypatch.setattr("trustygen.lab.localcloud.compute.server._LONGEST_WAIT", 0)
    cloud.compute.store.delay = 0.1
    client.insert(NETWORKS, {"name": "a"})
    assert "a" in cloud.resources("networks")


def test_an_operation_that_was_only_too_early_is_started_anew(cloud, client):
    cloud.compute.fail_operation("networks", 400, "resourceNotReady", "not ready")
    client.insert(NETWORKS, {"name": "a"})
    assert "a" in cloud.resources("networks")


def test_a_rate_limit_is_waited_out_for_longer_than_an_outage(cloud, client):
    cloud.compute.fail("unavailable", times=8, status=429)
    assert client.instances() == []
    cloud.compute.fail("unavailable", times=8, status=503)
    assert refusal(client.instances).code == "compute-unreachable"


def test_refusals_are_in_plain_words(cloud, client):
    cloud.compute.fail_operation("networks", 403, "quotaExceeded", "Quota 'NETWORKS' exceeded.  Limit: 5.0 globally.")
    assert refusal(client.insert, NETWORKS, {"name": "a"}).message == (
        "cannot create networks/a: the project's quota of 5 NETWORKS globally is used up"
    )
    cloud.compute.denied.add("compute.networks.create")
    assert refusal(client.insert, NETWORKS, {"name": "a"}).message == (
        "cannot create networks/a: your account lacks the permission compute.networks.create"
    )
    assert refusal(client.instance, "nobody").message.endswith("instances/nobody does not exist")
    cloud.compute.fail("unavailable", times=None)
    assert refusal(client.instance, "nobody").code == "compute-unreachable"


@pytest.mark.parametrize("name", ["", "Web", "a/stop", "a?b"])
def test_a_bad_name_makes_no_request(cloud, client, name):
    with pytest.raises(InputError):
        client.instance(name)
    assert not cloud.compute.requests


@pytest.mark.parametrize("inside_the_operation", [False, True])
def test_an_edit_survives_another_writer(cloud, client, inside_the_operation):
    machine, seen = cloud.add("web", metadata={"old": "1"}), []

    def interfere():
        machine.metadata["theirs"] = "2"

    def edit(instance):
        if not seen:
            cloud.compute.store.later(interfere) if inside_the_operation else interfere()
        seen.append(instance)
        return metadata_of(instance) | {"ours": "3"}

    cloud.compute.store.delay = 0.05 * inside_the_operation
    assert client.edit_metadata("web", edit)
    assert machine.metadata == {"old": "1", "theirs": "2", "ours": "3"}
    assert len(seen) == 2


def test_guest_attributes_and_the_console(cloud, client):
    machine = cloud.add("web")
    with pytest.raises(ComputeError):
        client.guest_attributes("web", "ns")
    machine.metadata["enable-guest-attributes"] = "TRUE"
    assert client.guest_attributes("web", "ns") == {}
    machine.guest_attributes.update({"ns/a": "1", "other/b": "2"})
    assert client.guest_attributes("web", "ns") == {"a": "1"}
    machine.write_serial(b"one\n")
    text, position = client.serial_port("web")
    machine.write_serial(b"two\n")
    assert (text, client.serial_port("web", position)) == ("one\n", ("two\n", 8))


@pytest.mark.parametrize(
    ("body", "query", "complaint"),
    [
        ({"name": "a", "autoCreateSubnets": False}, {}, "unknown field resource.autoCreateSubnets"),
        ({"name": "a", "mtu": "1460"}, {}, "must be of type integer"),
        ({"name": "a", "routingConfig": {"routingMode": "WIDE"}}, {}, "must be one of"),
        ({"name": "a", "selfLink": "x"}, {}, "output only"),
        ({"name": "A"}, {}, "must match"),
        ({}, {}, "resource.name is required"),
        ({"name": "a"}, {"force": "true"}, "unknown parameter force"),
    ],
)
def test_the_server_holds_requests_to_the_discovery_document(client, body, query, complaint):
    assert complaint in refusal(client.change, "POST", NETWORKS, body, **query).message


def test_the_server_keeps_googles_rules(running, client):
    template = f"projects/{PROJECT}/global/instanceTemplates/{next(iter(running.resources('instanceTemplates')))}"
    assert "no method PATCH" in refusal(client.change, "PATCH", template, {}).message
    for path in (template, f"{NETWORKS}/demo", client.path("zone", "disks", "demo-master-pd")):
        assert "already being used" in refusal(client.delete, path).message
    assert "already exists" in refusal(client.insert, NETWORKS, {"name": "demo"}).message
    for items in ({"big": "x" * 262_145}, {"a": "x" * 262_144, "b": "x" * 262_144}, {"bad key": ""}):
        assert "metadata" in refusal(client.edit_metadata, "demo-master", lambda _, items=items: items).message


def test_without_credentials_google_is_never_called(demo, cloud, monkeypatch):
    monkeypatch.delenv("TRUSTYGEN_COMPUTE_ENDPOINT")
    monkeypatch.setattr(
        "trustygen.cluster.gce.transport.Transport.send", lambda *arguments, **query: pytest.fail("a call was made")
    )
    report = demo.json("down", "--dry-run")
    assert (report["status"], codes(report)) == (3, ["no-credentials"])
