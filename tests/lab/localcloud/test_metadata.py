import threading

import pytest
import requests
from google.auth.transport.requests import Request
from google.oauth2 import id_token

from trustygen.lab.localcloud.identity import KEYS_PATH
from trustygen.lab.localcloud.machines import SERIAL_RING_BYTES, Machine, Machines
from trustygen.lab.localcloud.metadata import MetadataServer
from trustygen.lab.localcloud.storage import StorageServer

FLAVOR = {"Metadata-Flavor": "Google"}


@pytest.fixture
def machine():
    return Machine("node", alias_range="10.64.1.0/24", metadata={"user-data": "#cloud-config\n", "kube-env": "a"})


@pytest.fixture
def server(machine):
    with MetadataServer(Machines(Machine("master", address="10.0.0.10"), machine)) as server:
        yield server


def call(server, path, method="GET", headers=FLAVOR, **options):
    return requests.request(method, f"{server.url}/computeMetadata/v1/{path}", headers=headers, timeout=20, **options)


def test_a_caller_sees_the_machine_that_has_its_address(server, machine):
    assert call(server, "instance/name").text == "node"
    assert server.machines.at("10.64.1.7") is machine
    machine.address = "10.0.0.11"
    assert call(server, "instance/name").status_code == 403


@pytest.mark.parametrize("headers", [{}, {**FLAVOR, "X-Forwarded-For": "10.0.0.1"}])
def test_the_flavor_is_required_and_proxies_are_refused(server, headers):
    assert call(server, "instance/name", headers=headers).status_code == 403


def test_what_cloud_init_0_7_5_asks_for(server, machine):
    def ask(path):
        return call(server, path, headers={"X-Google-Metadata-Request": "True"})

    assert ask("instance/id").text == str(machine.id)
    assert ask("instance/zone").text.endswith("/zones/us-central1-b")
    assert ask("instance/hostname").text == "node.us-central1-b.c.local-project.internal"
    assert ask("project/attributes/sshKeys").status_code == 404
    assert ask("instance/attributes/user-data").text == "#cloud-config\n"


def test_what_later_cloud_init_asks_for(server, machine):
    assert call(server, "instance/attributes/?recursive=True").json() == machine.metadata
    assert call(server, "project/attributes/?recursive=True").json() == {}


def test_folders_are_listed_and_camel_cased_in_json(server):
    assert call(server, "instance/network-interfaces/0/ip-aliases/0").text == "10.64.1.0/24"
    assert call(server, "instance/network-interfaces/0/mtu").text == "1460"
    assert call(server, "instance/attributes/").text == "kube-env\nuser-data\n"
    assert call(server, "instance/attributes", allow_redirects=False).status_code == 301
    instance = call(server, "instance/?recursive=true").json()
    assert instance["networkInterfaces"][0]["ipAliases"] == ["10.64.1.0/24"]
    assert "kube-env" in instance["attributes"]


def test_only_a_machine_with_a_service_account_has_a_token(server, machine):
    assert call(server, "instance/service-accounts/default/token").json()["access_token"] == machine.token
    machine.service_account = None
    assert call(server, "instance/service-accounts/default/token").status_code == 404


def test_waiting_ends_with_a_change_a_missed_change_or_the_timeout(server, machine):
    path = "instance/attributes/kube-env"
    wait = f"{path}?wait_for_change=true&last_etag={call(server, path).headers['ETag']}"
    assert call(server, f"{wait}&timeout_sec=0").text == "a"
    threading.Timer(0.2, machine.metadata.update, [{"kube-env": "b"}]).start()
    assert call(server, wait).text == "b"
    assert call(server, wait).text == "b"
    assert call(server, f"{wait}&timeout_sec=soon").status_code == 400


def test_guest_attributes_need_their_key_and_are_rate_limited(server, machine):
    def put(value):
        return call(server, "instance/guest-attributes/space/key", "PUT", data=str(value)).status_code

    assert put(0) == 403
    machine.metadata["enable-guest-attributes"] = "TRUE"
    server.clock = lambda: 0
    assert [put(number) for number in range(12)] == [200] * 10 + [429, 503]
    assert machine.guest_attributes == {"space/key": "9"}
    server.clock = lambda: 61
    assert call(server, "instance/guest-attributes/space/key").text == "9"
    assert call(server, "instance/guest-attributes/no-namespace", "PUT").status_code == 400
    assert call(server, "instance/attributes/kube-env", "PUT").status_code == 405


def test_the_serial_port_is_a_ring(machine):
    machine.write_serial(b"x" * SERIAL_RING_BYTES + b"end")
    start, text, end = machine.read_serial(0)
    assert (start, len(text), end) == (3, SERIAL_RING_BYTES, SERIAL_RING_BYTES + 3)
    assert machine.read_serial(-3)[1] == "end"
    assert machine.read_serial(end) == (end, "", end)


def test_google_auth_accepts_an_identity_token_for_its_audience_alone(server, machine):
    token = call(server, "instance/service-accounts/default/identity?audience=here&format=full").text
    with StorageServer() as google:
        keys = google.url + KEYS_PATH
        claims = id_token.verify_token(token, Request(), "here", keys)
        with pytest.raises(ValueError, match="audience"):
            id_token.verify_token(token, Request(), "elsewhere", keys)
    assert claims["google"]["compute_engine"]["instance_id"] == str(machine.id)
