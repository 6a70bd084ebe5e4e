"""Canonical's images, from a local server with its layout. The real gpg signs, with a key made here."""

import hashlib
import shutil
import subprocess
import tempfile

import pytest

from tests.lab.rehearse.downloads import SYSTEMD_ROOT, UPSTART_ROOT, serving, write_tarball
from trustygen import waiting
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.errors import InputError, OperationError
from trustygen.lab.rehearse import ubuntu_images
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE, choose_rootfs, make_rootfs

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ("gpg", "gpgv", "gpgconf"))), reason="needs gpg and gpgv")

TRUSTY = OPERATING_SYSTEMS["trusty"]
ROOT = "trusty/current/trusty-server-cloudimg-amd64-root.tar.gz"
SUMS = "trusty/current/SHA256SUMS"
FILES = {
    "trusty": ("trusty-server-cloudimg-amd64-root.tar.gz", "trusty-server-cloudimg-amd64-disk1.img"),
    "jammy": ("jammy-server-cloudimg-amd64-root.tar.xz", "jammy-server-cloudimg-amd64.img"),
    "noble": ("noble-server-cloudimg-amd64-root.tar.xz", "noble-server-cloudimg-amd64.img"),
}


@pytest.fixture(scope="module")
def gpg():
    """Runs gpg with the keys `canonical` and `stranger`. The folder's name is short, to fit its agent's socket."""
    with tempfile.TemporaryDirectory() as home:

        def run(*arguments):
            command = ["gpg", "--homedir", home, "--batch", "--yes", "--passphrase", "", *arguments]
            return subprocess.run(command, capture_output=True, check=True).stdout

        try:
            for name in ("canonical", "stranger"):
                run("--quick-generate-key", name, "ed25519", "sign", "never")
            yield run
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=False)


@pytest.fixture
def server(gpg, tmp_path, monkeypatch):
    with serving(tmp_path / "served") as server:
        (server.folder / "key").write_bytes(gpg("--armor", "--export", "canonical"))
        listing = gpg("--with-colons", "--fingerprint", "canonical").decode()
        monkeypatch.setattr(ubuntu_images, "FINGERPRINT", listing.split("fpr:::::::::")[1][:40])
        monkeypatch.setattr(ubuntu_images, "KEY_URL", f"{server.url}/key")
        monkeypatch.setattr(ubuntu_images, "KEYRING", tmp_path / "keyring.gpg")
        monkeypatch.setenv(ubuntu_images.SERVER_VARIABLE, server.url)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv(UPSTART_VARIABLE, raising=False)
        yield server


def publish(server, gpg, release="trusty", signer="canonical"):
    folder, (root, disk) = server.folder / release / "current", FILES[release]
    write_tarball(folder / root, UPSTART_ROOT if release == "trusty" else SYSTEMD_ROOT)
    (folder / disk).write_bytes(b"a disk")
    sums = "".join(f"{hashlib.sha256((folder / name).read_bytes()).hexdigest()} *{name}\n" for name in (disk, root))
    (folder / "SHA256SUMS").write_text(f"{'0' * 64} *{disk}.manifest\n{sums}")
    sign(folder / "SHA256SUMS", gpg, signer)


def sign(sums, gpg, signer="canonical"):
    gpg("--local-user", signer, "--armor", "--output", f"{sums}.gpg", "--detach-sign", sums)


def refusal(tmp_path):
    with pytest.raises(OperationError) as caught:
        make_rootfs(choose_rootfs(TRUSTY))
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    return caught.value.findings[0].code, caught.value.findings[0].message


@pytest.mark.parametrize("release", FILES)
def test_a_root_is_fetched_once_and_so_is_a_disk(server, gpg, release):
    publish(server, gpg, release)
    rootfs = choose_rootfs(OPERATING_SYSTEMS[release])
    assert not rootfs.needs_mmdebstrap
    make_rootfs(rootfs)
    assert (rootfs.path / "sbin/init").is_file()
    assert "Canonical's" in rootfs.describe()

    server.paths.clear()
    assert choose_rootfs(OPERATING_SYSTEMS[release]).is_ready
    assert server.paths == []
    assert rootfs.has_disk_image == (release != "trusty")
    if rootfs.has_disk_image:
        for _ in range(2):
            assert ubuntu_images.fetch_image(release, "disk").read_bytes() == b"a disk"
        assert sum(path.endswith(".img") for path in server.paths) == 1


def test_the_hosts_keyring_spares_the_key_server(server, gpg):
    publish(server, gpg)
    ubuntu_images.KEYRING.write_bytes(gpg("--export"))
    make_rootfs(choose_rootfs(TRUSTY))
    assert "/key" not in server.paths


def test_a_good_signature_by_another_key_is_refused(server, gpg, tmp_path):
    publish(server, gpg, signer="stranger")
    (server.folder / "key").write_bytes(gpg("--armor", "--export"))
    assert refusal(tmp_path)[0] == "unverified-image"
    assert f"/{ROOT}" not in server.paths


@pytest.mark.parametrize(
    ("path", "content", "code", "words"),
    [
        (SUMS, b"changed\n", "unverified-image", "BAD signature"),
        (f"{SUMS}.gpg", b"", "unverified-image", "is not signed by"),
        ("key", b"<html>Log in</html>", "unverified-image", "is not signed by"),
        (f"{SUMS}.gpg", None, "fetch-failed", "SHA256SUMS.gpg"),
        (ROOT, b"another build", "fetch-failed", "its digest is"),
        (ROOT, None, "fetch-failed", "status 404"),
    ],
)
def test_a_spoilt_file_is_named_and_nothing_is_kept(server, gpg, tmp_path, path, content, code, words):
    publish(server, gpg)
    (server.folder / path).unlink()
    if content is not None:
        (server.folder / path).write_bytes(content)
    found, message = refusal(tmp_path)
    assert found == code
    assert words in message


def test_a_broken_transfer_is_tried_afresh(server, gpg, tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "PAUSE_SCALE", 0.01)
    publish(server, gpg)
    server.cut_short.add(f"/{ROOT}")
    assert "the connection broke" in refusal(tmp_path)[1]
    server.cut_short.clear()
    make_rootfs(choose_rootfs(TRUSTY))
    assert choose_rootfs(TRUSTY).is_ready


def test_an_image_that_the_sums_do_not_list(server, gpg, tmp_path):
    publish(server, gpg)
    (server.folder / SUMS).write_text(f"{'0' * 64} *trusty-server-cloudimg-amd64-root.tar.gz.old\n")
    sign(server.folder / SUMS, gpg)
    assert "does not list" in refusal(tmp_path)[1]


def test_without_the_server_noble_has_a_stand_in_and_trusty_has_none(server):
    noble = choose_rootfs(OPERATING_SYSTEMS["noble"])
    assert noble.kind == "bootstrapped"
    assert f"cannot fetch {server.url}/noble/current/SHA256SUMS" in noble.why_not_canonical
    with pytest.raises(InputError, match="not available: cannot fetch"):
        choose_rootfs(TRUSTY)


def test_the_variable_must_be_an_address(server, monkeypatch):
    monkeypatch.setenv(ubuntu_images.SERVER_VARIABLE, "off")
    with pytest.raises(InputError, match="TRUSTYGEN_UBUNTU_IMAGES is 'off'"):
        choose_rootfs(TRUSTY)
