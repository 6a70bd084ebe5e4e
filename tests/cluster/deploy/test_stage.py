import hashlib
import io
import json
import tarfile

import pytest

from trustygen.cluster.deploy.stage import require_staged, stage
from trustygen.compiler.pipeline import build_spec
from trustygen.errors import InputError
from trustygen.lab.localcloud.storage import StorageServer

SPEC = "gce: {bucket: gs://bucket/prefix}\n"
WITH_IMAGE = SPEC + "artifacts: {images: [{path: image.tar}]}\n"


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setattr("trustygen.waiting.PAUSE_SCALE", 0.002)
    project.spec(SPEC)
    with StorageServer() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def bucket(server):
    return server.create_bucket("bucket")


@pytest.fixture
def image(project, server):
    project.spec(WITH_IMAGE)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("manifest.json"))
    return project.write("image.tar", archive.getvalue())


def outcome(report):
    return report["status"], sorted(
        {finding["code"] for finding in report["findings"] if finding["severity"] == "error"}
    )


def writes(server):
    return [request for request in server.requests if request.method != "GET"]


def test_staging_puts_each_object_under_its_digest_once(project, server, bucket, image):
    first = project.json("stage")
    assert [(item["kind"], item["groups"], item["action"]) for item in first["objects"]] == [
        ("image", ["master", "node"], "uploaded"),
        ("release", ["master"], "uploaded"),
        ("release", ["node"], "uploaded"),
    ]
    for item in first["objects"]:
        digest = hashlib.sha256(bucket.objects[item["url"].removeprefix("gs://bucket/")].content).hexdigest()
        assert item["digest"] == f"sha256:{digest}" and digest in item["url"]
    assert {item["action"] for item in project.json("stage")["objects"]} == {"present"}
    assert len(writes(server)) == 3
    assert not (project.folder / "secrets").exists()


def test_a_dry_run_writes_nothing_but_notices_a_missing_permission(project, server, bucket):
    assert project.run("stage", "--dry-run").stdout.count("would upload") == 2
    bucket.denied.add("storage.objects.create")
    assert outcome(project.json("stage", "--dry-run")) == (3, ["storage-denied"])
    assert not writes(server)


def test_other_bytes_under_our_name_are_left_alone(project, bucket):
    name = project.json("stage", "--role", "node")["objects"][0]["url"].removeprefix("gs://bucket/")
    bucket.put(name, b"other")
    assert outcome(project.json("stage")) == (3, ["staged-differs"])
    assert [stored.content for stored in bucket.objects.values()] == [b"other"]


def test_no_bucket_named_or_none_there(project, server):
    assert outcome(project.json("stage")) == (3, ["bucket-not-found"])
    project.spec("name: demo")
    assert outcome(project.json("stage")) == (1, ["no-bucket"])


def test_a_release_is_not_staged_before_its_artifacts(project, server, bucket, image):
    server.fail("corrupt-upload", times=None, when=lambda request: b"manifest.json\0" in request.body)
    assert outcome(project.json("stage")) == (3, ["upload-corrupted"])
    assert not bucket.objects


def test_from_uploads_the_earlier_bytes_where_their_metadata_points(project, bucket):
    project.run("build", "--role", "master")
    project.spec("log_level: 5\ngce: {bucket: gs://elsewhere}")
    [item] = project.json("stage", "--from", "dist")["objects"]
    [stored] = bucket.objects.values()
    assert stored.content == (project.folder / "dist/master/release.tar.gz").read_bytes()
    assert stored.content_type == "application/gzip"
    assert item["url"] in json.dumps(json.loads((project.folder / "dist/master/metadata.json").read_text()))
    assert project.run("stage", "--from", "dist", "--role", "node").exit_code == 2


def test_from_takes_a_bucket_that_is_named_on_purpose(project, server):
    other = server.create_bucket("other")
    project.run("build", "--role", "node")
    report = project.json("stage", "--from", "dist/node", "--set", "gce.bucket=gs://other")
    assert "other-bucket" in [finding["code"] for finding in report["findings"]]
    assert len(other.objects) == 1


def test_from_needs_a_local_artifact_only_until_it_is_staged(project, bucket, image):
    project.run("build", "--role", "node")
    content = image.read_bytes()
    image.write_bytes(content + bytes(512))
    assert outcome(project.json("stage", "--from", "dist")) == (1, ["artifact-unavailable"])
    assert not bucket.objects
    image.write_bytes(content)
    assert outcome(project.json("stage", "--from", "dist")) == (0, [])
    image.unlink()
    assert [item["action"] for item in project.json("stage", "--from", "dist")["objects"]] == ["present"] * 2


def test_require_staged_names_what_is_missing(server, bucket, image, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9")
    bundles = build_spec((), (), "node").bundles
    artifact, _ = stage(bundles, endpoint=server.url)
    require_staged(bundles, endpoint=server.url)
    del bucket.objects[artifact.url.removeprefix("gs://bucket/")]
    with pytest.raises(InputError, match=f"the image artifact is not staged at {artifact.url}"):
        require_staged(bundles, endpoint=server.url)


def test_a_file_that_changed_since_the_build_is_refused(bucket, image):
    bundles = build_spec((), (), "node").bundles
    image.write_bytes(b"changed")
    with pytest.raises(InputError, match="has changed since the build"):
        stage(bundles)
    assert not bucket.objects
