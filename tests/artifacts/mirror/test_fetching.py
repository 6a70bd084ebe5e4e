"""Interruptions, wrong bytes, moving tags and logins."""

import base64
import fcntl
import json
import shutil

import pytest

from tests.archives import tar_of
from tests.artifacts.mirror.servers import config_of, members_of, read_image, registry_in
from trustygen.compiler import downloads
from trustygen.lab.localcloud.machines import Machines
from trustygen.lab.localcloud.storage import StorageServer

TARBALL = f"/{downloads.pinned_version(23)}"
LOGIN = base64.b64encode(b"tester:opensesame").decode()
HTPASSWD = "tester:$2b$04$WAsQDu/bqTkRaRwoE9ydzeuWEg97iZ.bg3kw0/BKLIRACjp.Gj4ym\n"  # of that login


def failure(report):
    (finding,) = report["findings"]
    return report["status"], finding["code"], finding["message"]


def layers_of(world, report, name):
    (path,) = (file["path"] for file in report["files"] if file["from"] == name)
    return list(map(members_of, read_image((world.project.folder / path).read_bytes())[2]))


def test_two_mirrors_are_the_same_and_a_second_run_needs_no_server(world):
    world.made()
    world.made("-o", "elsewhere/deeper")
    assert world.contents() == world.contents("elsewhere/deeper")
    world.web.files.clear()
    assert world.made("--registry", "registry.k8s.io=http://127.0.0.1:9")["changed"] is False


@pytest.mark.parametrize("resumes", [True, False])
def test_an_interrupted_download_continues(world, resumes):
    world.web.cut_after[TARBALL] = 70_000
    status, code, message = failure(world.mirror())
    assert (status, code) == (3, "mirror-fetch-failed") and "the connection broke" in message
    assert not (world.project.folder / "mirror/artifacts.yaml").exists()
    (part,) = world.project.folder.glob("mirror/downloads/*.part")
    kept = part.stat().st_size
    world.web.cut_after, world.web.requests, world.web.resumes = {}, [], resumes
    world.made()
    assert [start for path, start in world.web.requests if path == TARBALL] == [kept] and kept > 2 * 65_536


def test_damaged_downloads_are_fetched_again(world):
    world.made()
    whole = world.contents()
    for number, path in enumerate(sorted(world.project.folder.glob("mirror/downloads/sha*"))):
        path.write_bytes(b"rot")
        if number % 2:
            path.rename(path.with_suffix(".part"))
    world.made()
    assert world.contents() == whole


def test_wrong_bytes_leave_the_earlier_mirror_whole(world):
    world.made()
    earlier = world.contents()
    world.web.files["/containerd"] += b"more"
    status, code, message = failure(world.mirror("--set", "os=bookworm"))
    assert (status, code) == (3, "mirror-fetch-failed") and "its digest is" in message
    assert earlier.items() <= world.contents().items()


def test_the_next_address_is_tried_and_no_query_is_shown(world):
    cni = world.serve("/plugins", world.web.files["/cni"])
    world.project.spec(json.dumps({"artifacts": {"cni": cni | {"url": f"{world.web.url}/gone?key=hush"}}}))
    assert failure(world.mirror())[2] == f"cannot fetch {world.web.url}/gone: the server answers with status 404"
    world.made("--set", f"artifacts.cni.mirrors={cni['url']}")


def test_a_bucket_is_read_too(world, monkeypatch):
    cni = world.serve("/plugins", world.web.files.pop("/cni")) | {"url": "gs://other/cni.tgz"}
    world.project.spec(json.dumps({"artifacts": {"cni": cni}}))
    with StorageServer(Machines()) as storage:
        bucket = storage.create_bucket("other")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        assert failure(world.mirror())[2] == "cannot fetch gs://other/cni.tgz: there is no such object"
        bucket.put("cni.tgz", world.web.files["/plugins"])
        assert "cni" in {file["kind"] for file in world.made()["files"]}


def test_a_moved_tag_is_followed_only_on_request(world):
    name, first, second = f"{world.registry.host}/moving:1", tar_of({"a": b"1"}), tar_of({"a": b"2"})
    world.registry.push("moving:1", [first])
    world.made("--image", name)
    earlier = world.contents()
    world.registry.push("moving:1", [second])
    for folder in ("downloads", "files"):  # as in a fresh clone, which has only the layer
        shutil.rmtree(world.project.folder / "mirror" / folder)
    world.made("--image", name, "-c", "cluster.yaml", "-c", "mirror/artifacts.yaml")
    assert world.contents() == earlier
    world.project.write("mirror/files/notes.txt", b"mine")
    assert layers_of(world, world.made("--image", name, "--refresh"), name) == [{"a": b"2"}]
    assert [file.partition("-")[0] for file in earlier.keys() - world.contents().keys()] == ["moving"]
    assert world.contents()["notes.txt"] == b"mine"


@pytest.mark.parametrize(
    ("name", "pushed", "words"),
    [
        ("absent:1", None, "status 404"),
        ("Not An Image", None, "not an image's name"),
        ("list:1", {"architectures": ("arm64", "s390x")}, "not built for linux/amd64"),
        ("single:1", {"architectures": ("arm64",)}, "is for linux/arm64"),
        ("lying:1", {"config": config_of([b"another layer"])}, "other layers than its configuration"),
        ("chart:1", {"config": b"{}"}, "no container's configuration"),
    ],
)
def test_an_image_that_cannot_serve_is_named(world, name, pushed, words):
    if pushed:
        world.registry.push(name, [tar_of({"a": b"1"})], **pushed)
    message = failure(world.mirror("--image", f"{world.registry.host}/{name}"))[2]
    assert name in message and words in message


@pytest.mark.parametrize(
    "answer", [b"<html>", b"[]", b'{"schemaVersion": 2, "config": {"digest": "../a"}, "layers": []}']
)
def test_a_server_that_is_no_registry(world, answer):
    world.web.files["/v2/cache/a/manifests/1"] = answer
    report = world.mirror("--image", "example.com/a:1", "--registry", f"example.com={world.web.url}/cache")
    assert "not an image's manifest" in failure(report)[2]


def log_in(tmp_path, host):
    (tmp_path / ".docker").mkdir(exist_ok=True)
    (tmp_path / ".docker/config.json").write_text(json.dumps({"auths": {host: {"auth": LOGIN}}}))


def test_a_registry_that_wants_a_password(world, tmp_path):
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    auth, layer = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}, tar_of({"a": b"private"})
    with registry_in(tmp_path / "private", auth, {"Authorization": f"Basic {LOGIN}"}) as private:
        private.push("a:1", [layer])
        name = f"{private.host}/a:1"
        assert "status 401" in failure(world.mirror("--image", name))[2]
        log_in(tmp_path, private.host)
        assert layers_of(world, world.made("--image", name), name) == [members_of(layer)]
    assert not any(LOGIN.encode() in content for content in world.contents().values())


@pytest.mark.parametrize("logged_in", [False, True])
def test_a_registry_that_wants_a_token(world, tmp_path, logged_in):
    auth, layer = {"silly": {"realm": f"{world.web.url}/token", "service": "test"}}, tar_of({"a": b"token"})
    world.web.files["/token"] = b'{"token": "granted"}'
    with registry_in(tmp_path / "private", auth, {"Authorization": "Bearer granted"}) as private:
        private.push("a:1", [layer])
        log_in(tmp_path, private.host if logged_in else "example.com")
        name = f"{private.host}/a:1"
        assert layers_of(world, world.made("--image", name), name) == [members_of(layer)]
    assert set(filter(None, world.web.logins)) == ({f"Basic {LOGIN}"} if logged_in else set())


def test_a_file_that_is_not_ours_is_kept(world):
    path = world.project.write("mirror/artifacts.yaml", "artifacts: {}\n")
    assert failure(world.mirror())[:2] == (1, "not-a-mirror")
    assert path.read_text() == "artifacts: {}\n" and not world.web.requests


def test_a_newer_layer_is_kept(world):
    world.made()
    path = world.project.folder / "mirror/artifacts.yaml"
    path.write_text(newer := path.read_text().replace("format: 1", "format: 9"))
    assert failure(world.mirror())[1] == "newer-format" and path.read_text() == newer


def test_one_run_at_a_time_and_only_into_a_folder(world):
    with world.project.write("mirror/downloads/lock", "").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert failure(world.mirror())[:2] == (3, "mirror-busy")
    assert failure(world.mirror("-o", "cluster.yaml"))[:2] == (3, "cannot-write")
    assert failure(world.mirror("--registry", "example.com"))[:2] == (2, "usage")
