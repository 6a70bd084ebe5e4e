"""Google's client library against the local Cloud Storage."""

import json
import random
from functools import partial

import pytest
from google.oauth2.credentials import Credentials

from trustygen.cluster.gce import storage as storage_module
from trustygen.cluster.gce.credentials import authorized_session, find_credentials, is_emulator
from trustygen.cluster.gce.storage import Storage
from trustygen.errors import InputError, OperationError
from trustygen.lab.localcloud.messages import HttpError, Response
from trustygen.lab.localcloud.storage import StorageServer

SMALL = b"\r\n\r\n--small\r\n"
LARGE = random.Random(0).randbytes(9 << 20)  # over 8 MiB, the client uploads in chunks


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("trustygen.waiting.PAUSE_SCALE", 0.002)
    monkeypatch.setattr(storage_module, "CHUNK_BYTES", 4 << 20)
    with StorageServer() as server:
        server.create_bucket("bucket")
        yield server


@pytest.fixture
def bucket(server):
    return server.buckets["bucket"]


@pytest.fixture
def storage(server):
    return Storage("gs://bucket/prefix", server.url)


def refusal(action, kind=OperationError):
    with pytest.raises(kind) as raised:
        action()
    [finding] = raised.value.findings
    return finding


@pytest.mark.parametrize("kind", ["unavailable", "down", "lose-reply", "truncate", "corrupt-upload"])
@pytest.mark.parametrize(
    ("content", "method", "after"),
    [(SMALL, "POST", 0), (LARGE, "PUT", 1), (LARGE, "PUT", 2)],
    ids=["one-request", "middle-chunk", "last-chunk"],
)
def test_an_upload_survives_a_fault(server, bucket, storage, kind, content, method, after):
    fault = server.fail(kind, method=method, after=after)
    generation = storage.create("name", content)
    stored = bucket.objects["prefix/name"]
    assert (fault.struck, stored.generation, stored.content == content) == (1, generation, True)
    assert not [request for request in server.requests if request.method == "DELETE"]


def test_an_upload_that_is_always_damaged_leaves_nothing(server, bucket, storage):
    server.fail("corrupt-upload", times=None)
    assert refusal(lambda: storage.create("name", SMALL)).code == "upload-corrupted"
    assert not bucket.objects


def test_damage_that_the_server_lets_through_is_taken_back(server, bucket, storage, monkeypatch):
    put, damage = bucket.put, [b"!"]
    monkeypatch.setattr(bucket, "put", lambda name, data, *rest: put(name, damage.pop() if damage else data, *rest))
    storage.create("name", SMALL)
    assert (damage, bucket.objects["prefix/name"].content) == ([], SMALL)


def test_writes_and_deletes_hold_to_a_generation(storage):
    first = storage.create("lock", b"ann")
    assert storage.create("lock", b"bob") is None
    second = storage.create("lock", b"bob", generation=first)
    assert storage.create("lock", b"cat", generation=first) is None
    storage.delete("lock", first)
    assert storage.read("lock") == (b"bob", second)
    for _ in range(2):
        storage.delete("lock", second)
    assert (storage.read("lock"), storage.stat("lock")) == (None, None)


def test_a_listing_follows_pages_within_the_prefix(server, bucket, storage):
    server.page_size = 2
    for name in ("prefix/a/1", "prefix/a/2", "prefix/a/3", "prefix/b", "prefixed/a/4"):
        bucket.put(name, b"")
    assert storage.names("a/") == ["a/1", "a/2", "a/3"]


def test_a_damaged_download_is_never_returned(server, bucket, storage):
    bucket.put("prefix/name", SMALL)
    server.fail("truncate")
    assert storage.read("name")[0] == SMALL
    server.fail("corrupt-download")
    assert "damaged" in refusal(lambda: storage.read("name")).message


def test_a_missing_bucket_and_a_missing_permission(server, bucket, storage):
    missing = Storage("gs://other", server.url)
    assert refusal(missing.require_bucket).message == "the bucket gs://other does not exist"
    assert refusal(lambda: missing.create("name", SMALL)).code == "bucket-not-found"
    bucket.denied.add("storage.objects.create")
    assert storage.missing_permissions(["storage.objects.get", "storage.objects.create"]) == ["storage.objects.create"]
    assert refusal(lambda: storage.create("name", SMALL)).message == (
        "cannot write gs://bucket/prefix/name: your account lacks the permission storage.objects.create"
    )


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [("down", 0, "no answer from"), ("unavailable", 503, "answered 503"), ("unavailable", 401, "credentials")],
)
def test_a_lasting_failure_is_one_sentence(server, monkeypatch, kind, status, words):
    monkeypatch.setattr(storage_module, "EMULATOR_RETRY_SECONDS", 0.05)
    storage = Storage("gs://bucket", server.url)
    server.fail(kind, times=None, status=status)
    for action in (lambda: storage.stat("name"), lambda: storage.read("name"), lambda: storage.create("name", SMALL)):
        assert words in refusal(action).message


def test_a_policys_412_is_not_taken_for_a_lost_race(server, storage):
    refusal_412 = HttpError(
        412, "conditionNotMet", "Request violates constraint 'constraints/gcp.restrictNonCmekServices'"
    )
    handle = server.handle
    server.handle = lambda request: refusal_412.response() if request.method == "POST" else handle(request)
    assert "policy gcp.restrictNonCmekServices forbids" in refusal(lambda: storage.create("name", SMALL)).message


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"{}", b'{"kind": "x", "items": [1], "name": 1}'])
def test_a_success_without_its_content_is_one_sentence(server, storage, body):
    server.handle = lambda request: Response(200, body)
    for action in (
        *(partial(call, "name") for call in (storage.stat, storage.read, storage.names, storage.listing)),
        *(partial(storage.create, "name", content) for content in (SMALL, LARGE)),
        partial(storage.download, "name", pytest.fail),
    ):
        assert refusal(action).code == "bad-reply"


def test_the_project_that_gcloud_stored_with_a_login_is_not_billed(monkeypatch, tmp_path):
    login = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "x")
    (tmp_path / "login.json").write_text(json.dumps(login | {"type": "authorized_user", "quota_project_id": "old"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "login.json"))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "any")
    monkeypatch.delenv("GOOGLE_CLOUD_QUOTA_PROJECT", raising=False)
    assert find_credentials().quota_project_id is None
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "chosen")
    assert find_credentials().quota_project_id == "chosen"


def test_an_empty_reply_in_place_of_a_token(server, monkeypatch):
    login = Credentials(None, "x", token_uri=f"{server.url}/token", client_id="x", client_secret="x")
    monkeypatch.setattr("trustygen.cluster.gce.credentials.find_credentials", lambda: login)
    server.handle = lambda request: Response(200)
    assert refusal(lambda: authorized_session().get(server.url)).code == "bad-reply"


@pytest.mark.parametrize("content", [None, "", "[]", '{"type": "service_account"}'])
def test_unusable_credentials(monkeypatch, tmp_path, content):
    if content is not None:
        (tmp_path / "key.json").write_text(content)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    finding = refusal(lambda: Storage("gs://bucket"))
    assert (finding.code, "key.json" in finding.message) == ("no-credentials", True)


@pytest.mark.parametrize("endpoint", ["127.0.0.1:9", "http://", "http://127.0.0.1:port"])
def test_an_endpoint_that_is_no_url(endpoint):
    assert refusal(lambda: Storage("gs://bucket", endpoint), InputError).code == "bad-storage-endpoint"


def test_only_google_over_tls_gets_credentials():
    assert not is_emulator(None)
    assert not is_emulator("https://storage.googleapis.com")
    assert is_emulator("http://storage.googleapis.com")
    assert is_emulator("https://googleapis.com.example.com")
