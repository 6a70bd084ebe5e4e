"""A real registry and a web server that resumes, both on loopback."""

import gzip
import hashlib
import io
import json
import re
import shutil
import socket
import tarfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import requests

from tests.loopback import free_port, http_server, running, until

DOCKER = "application/vnd.docker"


def digest_of(content, algorithm="sha256"):
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def members_of(content):
    """Fails on a compressed archive."""
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def config_of(layers, architecture="amd64", **more):
    rootfs = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
    return json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs, **more}).encode()


def read_image(content):
    """The names, configuration and layers in an archive of one image."""
    members = members_of(content)
    (entry,) = json.loads(members["manifest.json"])
    return entry["RepoTags"], json.loads(members[entry["Config"]]), [members[name] for name in entry["Layers"]]


class Registry:
    def __init__(self, host, headers):
        self.host, self.url = host, f"http://{host}"
        self._session = requests.Session()
        self._session.headers.update(headers)

    def push(self, name, layers, config=None, architectures=("amd64",)):
        """Push REPOSITORY:TAG, as a list if it has several architectures. Returns the digest of the tag."""
        repository, tag = name.split(":")
        manifests = []
        for architecture in architectures:
            compressed = [gzip.compress(layer, 1, mtime=0) for layer in layers]
            manifest = {
                "config": self._blob(repository, "container.image.v1+json", config or config_of(layers, architecture)),
                "layers": [self._blob(repository, "image.rootfs.diff.tar.gzip", layer) for layer in compressed],
            }
            platform = {"os": "linux", "architecture": architecture}
            manifests.append(self._manifest(repository, tag, "manifest.v2", manifest) | {"platform": platform})
        if len(manifests) > 1:
            return self._manifest(repository, tag, "manifest.list.v2", {"manifests": manifests})["digest"]
        return manifests[0]["digest"]

    def _blob(self, repository, kind, content):
        begun = self._session.post(f"{self.url}/v2/{repository}/blobs/uploads/")
        self._session.put(begun.headers["Location"], content, params={"digest": digest_of(content)}).raise_for_status()
        return {"mediaType": f"{DOCKER}.{kind}", "digest": digest_of(content), "size": len(content)}

    def _manifest(self, repository, tag, kind, fields):
        media_type = f"{DOCKER}.distribution.{kind}+json"
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        address = f"{self.url}/v2/{repository}/manifests/{tag}"
        self._session.put(address, content, headers={"Content-Type": media_type}).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


@contextmanager
def registry_in(folder, auth=None, headers=None):
    """`auth` is that section of the registry's configuration, and `headers` let the test itself in."""
    if not (program := shutil.which("docker-registry")):
        pytest.skip("Debian's docker-registry is not on PATH")
    host = f"127.0.0.1:{free_port()}"
    folder.mkdir(parents=True, exist_ok=True)
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": host}, **({"auth": auth} if auth else {})}
    (folder / "config.yaml").write_text(json.dumps(config))
    with running(folder, Path(program), "serve", "config.yaml") as process:
        until(lambda: process.poll() is not None or _answers(host))
        assert process.poll() is None, (folder / "docker-registry.log").read_text()
        yield Registry(host, headers or {})


def _answers(host):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(host.partition(":")[2]))) == 0


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, server = self.path.partition("?")[0], self.server
        start = int(match[1]) if (match := re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))) else 0
        server.requests.append((path, start))
        server.logins.append(self.headers.get("Authorization"))
        if path not in server.files:
            return self.send_error(404)
        start = start if server.resumes else 0
        content = server.files[path][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content[: server.cut_after.get(path)])

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server():
    """It serves `files`, notes each path and offset in `requests`, and hangs up after `cut_after[PATH]` bytes."""
    with http_server(_Handler) as server:
        server.files, server.cut_after, server.requests, server.logins, server.resumes = {}, {}, [], [], True
        yield server


def stay_on_loopback(monkeypatch, home):
    """Any other address meets a closed port, and nobody's own logins are read."""
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("DOCKER_CONFIG", raising=False)
