"""Programs out of artifacts."""

import functools
import hashlib
import http.server

import pytest

from tests.loopback import http_server
from trustygen.artifacts.unpack import is_unpacked, unpack
from trustygen.compiler.emit.archive import tar_gz
from trustygen.compiler.plan.model import Artifact
from trustygen.errors import OperationError
from trustygen.progress import SILENT

IMAGE = tar_gz([("0a/layer.tar", tar_gz([("usr/local/bin/kube-proxy", b"proxy", 0o755)]), 0o644)])
SERVER = tar_gz([("server/bin/kubelet", b"kubelet", 0o755), ("server/bin/kube-proxy.tar", IMAGE, 0o644)])
DIGEST = f"sha256:{hashlib.sha256(SERVER).hexdigest()}"


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "server.tar.gz").write_bytes(SERVER)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http_server(handler) as server:
        yield server.url


def test_programs_come_from_the_second_address_and_from_images(address):
    artifact = Artifact("kubernetes", DIGEST, (f"{address}/gone", f"{address}/server.tar.gz"))
    folder = unpack(artifact, ("kubelet", "kube-proxy"), SILENT)
    programs = {path.name: path.read_bytes() for path in folder.glob("[!.]*")}
    assert programs == {"kubelet": b"kubelet", "kube-proxy": b"proxy"}
    assert is_unpacked(artifact)


@pytest.mark.parametrize(("digest", "name", "says"), [("sha256:00", "kubelet", "digest"), (DIGEST, "etcd", "lacks")])
def test_a_wrong_artifact_leaves_nothing(address, tmp_path, digest, name, says):
    with pytest.raises(OperationError, match=says):
        unpack(Artifact("kubernetes", digest, (f"{address}/server.tar.gz",)), (name,), SILENT)
    assert {path.suffix for path in tmp_path.glob("cache/*/binaries/*")} == {".lock"}
