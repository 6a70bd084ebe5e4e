"""A Node's identity, and the removal of Nodes whose instances are gone."""

import socket
from types import SimpleNamespace

import pytest

from trustygen.agent.nodes import identity, lost_nodes

ZONE = "topology.kubernetes.io/zone"


@pytest.fixture
def master(monkeypatch):
    values = {"project/project-id": "p", "instance/zone": "r-1-b", "instance/name": "m", "instance/machine-type": "e2"}
    monkeypatch.setattr(identity.metadata, "get", lambda machine, key: values[key])
    return identity.Identity(None)


def test_a_node_gets_only_what_it_lacks(master):
    patch = master.patch_for({"metadata": {}, "spec": {}}, [])
    assert (patch["spec"], patch["metadata"]["labels"][ZONE]) == ({"providerID": "gce://p/r-1-b/m"}, "r-1-b")
    assert master.patch_for(patch, []) is None
    own = {"metadata": {"labels": patch["metadata"]["labels"] | {ZONE: "mine"}}, "spec": {"providerID": "other://"}}
    assert master.patch_for(own, [f"{ZONE}=mine"]) is None


@pytest.mark.parametrize(
    ("provider_id", "renewed", "known", "error", "is_deleted"),
    [
        ("gce://p/r-1-c/n", "1970-01-01T00:01:00.0Z", ["m.r-1-b"], socket.EAI_NONAME, True),
        (None, "1970-01-01T00:01:00.0Z", ["m.r-1-b"], socket.EAI_NONAME, True),
        (None, "1970-01-01T00:01:00.0Z", ["m.r-1-b", "n.r-1-b"], socket.EAI_NONAME, False),
        ("gce://p/r-1-c/n", "1970-01-01T00:01:00.0Z", ["m.r-1-b", "n.r-1-c"], socket.EAI_NONAME, False),
        ("gce://p/r-1-c/n", "1970-01-01T00:09:00.0Z", ["m.r-1-b"], socket.EAI_NONAME, False),
        ("gce://p/r-1-c/n", "1970-01-01T00:01:00.0Z", ["m.r-1-b"], socket.EAI_AGAIN, False),
        ("gce://p/r-1-c/n", "1970-01-01T00:01:00.0Z", [], socket.EAI_NONAME, False),
        ("gce://other/r-1-c/n", "1970-01-01T00:01:00.0Z", ["m.r-1-b"], socket.EAI_NONAME, False),
    ],
)
def test_a_node_goes_only_when_silent_and_unknown_to_a_working_resolver(
    master, monkeypatch, provider_id, renewed, known, error, is_deleted
):
    def resolve(name, *arguments):
        if name.removesuffix(".c.p.internal.") not in known:
            raise socket.gaierror(error, "no answer")

    def attempt(method, path, body=None):
        methods.append(method)
        metadata = {"name": "n", "uid": "1", "labels": {"trustygen.io/pool": "web"}}
        return {"metadata": metadata, "spec": {"providerID": provider_id}}

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    methods, lease = [], {"metadata": {"name": "n"}, "spec": {"renewTime": renewed}}
    lost_nodes.remove_lost(SimpleNamespace(items=lambda path, **query: [lease], attempt=attempt), master, 600)
    assert ("DELETE" in methods) == is_deleted
