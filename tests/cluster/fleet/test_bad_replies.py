"""A success from any of Google's APIs whose content is not what was asked for."""

import re

import pytest

from tests.cluster.fleet.cloud import PROJECT, ZONE, discovery, outcome
from tests.cluster.fleet.discovery import discovery_of
from trustygen.cluster.fleet.kinds import BALANCER_KINDS, KINDS
from trustygen.cluster.fleet.survey import survey
from trustygen.cluster.gce import replies
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.status.wait import look_at_each
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import OperationError
from trustygen.lab.localcloud.messages import Response

BODIES = [b"", b"<html>", b"null", b"{}", b'{"surprise": 1}', b'{"name": "demo", "items": [1]}', b'{"items": [{}]}']
MANAGED = ["gce.service_account=null", "gce.iam=managed", "gce.secrets=secret-manager"]


def test_whichever_call_gets_it_there_is_no_traceback(demo, cloud):
    assert outcome(demo.json("up", "--yes", *(f"--set={setting}" for setting in MANAGED))) == (0,)
    cluster, calls, spoilt = load_cluster([], MANAGED)[0], set(), {}

    def answering(handle):
        def answer(request):
            calls.add(call := re.sub(r"demo[-\w]*", "NAME", request.path))
            return Response(200, spoilt[call]) if call in spoilt else handle(request)

        return answer

    def look():
        compute = Compute(PROJECT, ZONE)
        look_at_each(compute, ["demo-master"])
        survey(compute, cluster)

    for server in (cloud.compute, cloud.storage, cloud.secret_manager):
        server.handle = answering(server.handle)
    look()
    refusals = []
    for call in sorted(calls):
        for body in BODIES:
            spoilt = {call: body}
            try:
                look()
            except OperationError as error:
                refusals.append(error.findings[0].code)
    assert (set(refusals), len(refusals) > 3 * len(calls)) == ({"bad-reply"}, True)


@pytest.mark.parametrize("body", BODIES[:5])
def test_it_never_reads_as_an_instance_that_is_gone(cloud, body):
    cloud.compute.handle = lambda request: Response(200, body)
    with pytest.raises(OperationError, match="Google's reply"):
        Compute(PROJECT, ZONE).instance_id("web")


def test_an_empty_success_from_the_bucket_stops_up(demo, cloud):
    cloud.storage.handle = lambda request: Response(200)
    assert (outcome(demo.json("up", "--yes")), cloud.compute.writes) == ((3, "bad-reply"), [])


def reply_fields(document, roots):
    """Each field, with its type, of these schemas and of those within them."""
    pending, seen = [{"$ref": root} for root in roots], set()
    for schema in pending:
        if "$ref" in schema:
            pending += [] if schema["$ref"] in seen else [document["schemas"][schema["$ref"]]]
            seen.add(schema["$ref"])
        pending += (schema[key] for key in ("items", "additionalProperties") if key in schema)
        for name, field in schema.get("properties", {}).items():
            pending.append(field)
            yield name, field


@pytest.mark.parametrize("service", ["compute", "iam", "secretmanager", "storage", "cloudresourcemanager"])
def test_no_reply_that_the_discovery_documents_allow_is_refused(service):
    document = discovery() if service == "compute" else discovery_of(service)._document
    roots = {
        "iam": ["ListServiceAccountsResponse", "TestIamPermissionsResponse"],
        "secretmanager": ["ListSecretsResponse", "ListSecretVersionsResponse", "AccessSecretVersionResponse", "Policy"],
        "storage": ["Objects", "Bucket", "Policy", "TestIamPermissionsResponse"],
        "cloudresourcemanager": ["Policy", "TestIamPermissionsResponse"],
    }.get(service)
    if roots is None:
        others = ("projects", "zones", "regions", "images", "machineTypes", "diskTypes", "acceleratorTypes")
        read = ("get", "list", "aggregatedList", "listManagedInstances", "listInstances", "insert")
        roots = [
            method["response"]["$ref"]
            for collection in (*others, *(kind.collection for kind in (*KINDS, *BALANCER_KINDS)))
            for verb, method in document["resources"][collection]["methods"].items()
            if verb in (*read, "getGuestAttributes", "getSerialPortOutput")
        ]
    samples = {"string": '"a"', "integer": "1", "number": "1.5", "boolean": "true", "object": "{}", "any": "1"}

    def sample(field):
        kind = field.get("type", "object")
        return f"[{sample(field['items'])}]" if kind == "array" else samples[kind]

    refused = set()
    for name, field in reply_fields(document, roots):
        try:
            replies.read_reply("", f'{{"{name}": {sample(field)}}}'.encode())
        except OperationError:
            refused.add((name, sample(field)))
    assert refused == set()
