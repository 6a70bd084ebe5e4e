import pytest
import requests

from trustygen.lab.localcloud.machines import DEFAULT_SERVICE_ACCOUNT, Machine, Machines
from trustygen.lab.localcloud.storage import StorageServer


@pytest.fixture
def server():
    with StorageServer(Machines(Machine("node"))) as server:
        server.create_bucket("bucket").put("a/b c", b"0123456789")
        server.buckets["bucket"].viewers.add(f"serviceAccount:{DEFAULT_SERVICE_ACCOUNT}")
        yield server


def download(server, path="/bucket/a/b%20c", **headers):
    token = server.machines.get("node").token
    return requests.get(server.url + path, headers={"Authorization": f"Bearer {token}", **headers})


def test_a_machine_downloads_with_its_token(server):
    assert download(server).content == b"0123456789"
    assert download(server, "/storage/v1/b/bucket/o/a%2Fb%20c?alt=media").content == b"0123456789"
    assert download(server, "/bucket/other").status_code == 404
    assert download(server, "/other/a").status_code == 404


def test_a_download_needs_a_token_a_scope_and_a_grant(server):
    machine, bucket = server.machines.get("node"), server.buckets["bucket"]
    assert download(server, Authorization=None).status_code == 403
    assert download(server, Authorization="Bearer expired").status_code == 401
    scopes, machine.scopes = machine.scopes, ("https://www.googleapis.com/auth/logging.write",)
    assert download(server).status_code == 403
    machine.scopes = scopes
    bucket.viewers.clear()
    assert download(server).status_code == 403
    bucket.viewers.add("allUsers")
    assert download(server, Authorization=None).ok


def test_a_machine_cannot_write(server):
    headers = {"Authorization": f"Bearer {server.machines.get('node').token}"}
    assert requests.delete(f"{server.url}/storage/v1/b/bucket/o/a%2Fb%20c", headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("span", "status", "content"),
    [("4-", 206, b"456789"), ("2-3", 206, b"23"), ("-3", 206, b"789"), ("8-99", 206, b"89"), ("10-", 416, b"")],
)
def test_ranges(server, span, status, content):
    reply = download(server, Range=f"bytes={span}")
    assert (reply.status_code, reply.content) == (status, content)


def test_a_resumable_upload_takes_only_whole_chunks_in_order_and_checks_its_precondition_at_the_end(server):
    start = f"{server.url}/upload/storage/v1/b/bucket/o?uploadType=resumable&ifGenerationMatch=0"
    session, unit = requests.post(start, json={"name": "new"}).headers["Location"], 256 * 1024

    def put(span, size):
        return requests.put(session, data=b"x" * size, headers={"Content-Range": f"bytes {span}/{unit + 1}"})

    assert put("0-9", 10).status_code == 400
    assert put(f"{unit}-{unit}", 1).status_code == 400
    assert put(f"0-{unit - 1}", unit).status_code == 308
    assert put("*", 0).headers["Range"] == f"bytes=0-{unit - 1}"
    server.buckets["bucket"].put("new", b"first")
    assert put(f"{unit}-{unit}", 1).status_code == 412
    assert server.buckets["bucket"].objects["new"].content == b"first"


def test_a_policy_is_replaced_only_with_its_etag(server):
    url = f"{server.url}/storage/v1/b/bucket/iam"
    policy = requests.get(url).json()
    policy["bindings"][-1]["members"].append("user:ann@example.com")
    assert [requests.put(url, json=policy).status_code for _ in range(2)] == [200, 412]
    assert "user:ann@example.com" in server.buckets["bucket"].viewers
