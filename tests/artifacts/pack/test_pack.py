import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.artifacts.pack.blob import CHUNK, Blob, Member, tar, write_blob
from trustygen.artifacts.pack.elf import read_needs
from trustygen.artifacts.pack.server import read_server
from trustygen.artifacts.system_programs import resolve_in
from trustygen.errors import InputError, OperationError

BIN = "kubernetes/server/bin"


def gzipped(blob, folder):
    write_blob(folder / "blob.gz", blob, compress=True)
    return (folder / "blob.gz").read_bytes()


def unpack_image(tarball, name, folder):
    """Check the image's digests as a runtime does, and unpack its layer. Returns its tags."""
    with tarfile.open(tarball) as outer, tarfile.open(fileobj=outer.extractfile(f"{BIN}/{name}.tar")) as image:
        [manifest] = json.load(image.extractfile("manifest.json"))
        config = image.extractfile(manifest["Config"]).read()
        layer = image.extractfile(manifest["Layers"][0]).read()
    assert manifest["Config"] == hashlib.sha256(config).hexdigest() + ".json"
    assert json.loads(config)["rootfs"]["diff_ids"] == ["sha256:" + hashlib.sha256(layer).hexdigest()]
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=layer, check=True)
    return manifest["RepoTags"]


def run_from(root, path):
    """Run a program with the image's own loader and C library."""
    program = resolve_in(root, path)
    [libc] = root.rglob("libc.so.6")
    command = [resolve_in(root, read_needs(program).loader), "--library-path", libc.parent, program]
    return subprocess.check_output(command, text=True).strip()


def test_the_tarball_has_the_official_layout_and_working_images(project, binaries, rootfs, tmp_path):
    report = project.json("pack", binaries, "--rootfs", rootfs)
    tarball = project.folder / "kubernetes-server-linux-amd64.tar.gz"
    assert (report["kubernetes"], report["iptables"]) == ("v1.23.6", "nft")
    assert report["sha256"] == hashlib.sha256(tarball.read_bytes()).hexdigest()
    names = subprocess.check_output(["tar", "-tzf", tarball], text=True).split()
    files = [name.removeprefix(f"{BIN}/") for name in names if not name.endswith("/")]
    assert files[:3] == ["kubelet", "kube-proxy.docker_tag", "kube-proxy.tar"]
    assert files.index("kubectl") < files.index("kube-apiserver")
    assert {"kubeadm", "kube-apiserver", "kube-scheduler.tar"} <= set(files)
    assert "etcd" not in files
    assert unpack_image(tarball, "kube-proxy", tmp_path / "image") == ["registry.k8s.io/kube-proxy-amd64:v1.23.6"]
    assert run_from(tmp_path / "image", "/usr/local/bin/kube-proxy") == "Kubernetes v1.23.6"
    assert run_from(tmp_path / "image", "/usr/sbin/iptables-restore") == "nft"


def test_legacy_iptables_can_be_chosen(project, binaries, rootfs, tmp_path):
    project.run("pack", binaries / "bin", "--rootfs", rootfs, "--iptables", "legacy", "-o", "k.tgz")
    unpack_image("k.tgz", "kube-proxy", tmp_path / "image")
    assert run_from(tmp_path / "image", "/usr/sbin/iptables") == "legacy"


def test_times_and_modes_do_not_change_the_bytes(project, binaries, rootfs):
    first = project.json("pack", binaries, "--rootfs", rootfs)["sha256"]
    for path in (binaries / "bin").iterdir():
        os.utime(path, (5, 5))
        path.chmod(0o700)
    assert project.json("pack", binaries, "--rootfs", rootfs, "-o", "other.tgz")["sha256"] == first


def test_a_developers_version_makes_a_valid_tag(binaries, rootfs, compile_program):
    for path in (binaries / "bin").iterdir():
        compile_program(path, "Kubernetes v1.35.0-alpha.1.7+abc-dirty")
    server = read_server(binaries, rootfs)
    assert str(server.version) == "v1.35.0"
    assert server.images["kube-proxy"].tags[0].endswith(":v1.35.0-alpha.1.7_abc-dirty")


@pytest.mark.parametrize(
    ("damage", "code", "words"),
    [
        (lambda b, r, c: (b / "kube-proxy").unlink(), "missing-program", "lacks kube-proxy"),
        (lambda b, r, c: (b / "kubectl").write_text("#!/bin/sh\n"), "not-a-program", "kubectl"),
        (lambda b, r, c: os.truncate(b / "kubelet", 2000), "not-a-program", "kubelet"),
        (lambda b, r, c: (b / "kubelet").chmod(0o644), "binary-version", "cannot run"),
        (lambda b, r, c: c(b / "kube-proxy", "Kubernetes v1.22.0"), "binary-version", "kube-proxy is v1.22.0"),
        (lambda b, r, c: c(b / "kubelet", "Kubernetes v0.0.0-master"), "binary-version", "names no Kubernetes"),
        (lambda b, r, c: (r / "usr/sbin/iptables").unlink(), "missing-program", "needs iptables"),
        (lambda b, r, c: next(r.rglob("libc.so.6")).unlink(), "missing-library", "libc.so.6"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(project, binaries, rootfs, compile_program, damage, code, words):
    damage(binaries / "bin", rootfs, compile_program)
    report = project.json("pack", binaries, "--rootfs", rootfs)
    [finding] = report["findings"]
    assert (report["status"], finding["code"]) == (1, code)
    assert words in finding["message"]
    assert list(project.folder.iterdir()) == []


def test_a_file_that_changes_meanwhile_leaves_no_archive(tmp_path):
    (tmp_path / "file").write_text("one")
    archive = tar([Member("file", Blob.of(tmp_path / "file"))])
    (tmp_path / "file").write_text("another")
    with pytest.raises(OperationError, match="changed while"):
        write_blob(tmp_path / "out.tgz", archive, compress=True)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_links_never_leave_the_root(tmp_path):
    (tmp_path / "up").symlink_to("../../../../../../../etc/passwd")
    (tmp_path / "loop").symlink_to("/loop")
    assert (resolve_in(tmp_path, "/up"), resolve_in(tmp_path, "/loop")) == (None, None)


@given(st.dictionaries(st.text("abc-é", min_size=1, max_size=120), st.binary(max_size=1100), max_size=4))
def test_any_files_survive_tar_and_gzip(tmp_path, files):
    archive = tar(Member(name, Blob.of(content)) for name, content in files.items())
    raw = gzip.decompress(gzipped(archive, tmp_path))
    assert len(raw) == archive.size
    with tarfile.open(fileobj=io.BytesIO(raw), encoding="utf-8") as opened:
        assert {member.name: opened.extractfile(member).read() for member in opened} == files


def test_many_blocks_keep_their_order(tmp_path):
    chunks = [bytes([number]) * CHUNK for number in range(20)]
    assert gzip.decompress(gzipped(Blob(tuple(chunks)), tmp_path)) == b"".join(chunks)


@given(st.integers(0, 700), st.binary(min_size=1, max_size=8))
def test_damaged_headers_never_crash_the_reader(tmp_path, compile_program, offset, noise):
    program = compile_program(tmp_path / "program", "nft")
    data = program.read_bytes()
    program.write_bytes(data[:offset] + noise + data[offset + len(noise) :])
    try:
        assert isinstance(read_needs(program).libraries, tuple)
    except InputError as error:
        assert error.findings[0].code == "not-a-program"


def test_real_binaries_are_read_rightly(rootfs):
    folder = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", "/nonexistent"), "1.34")
    if not folder.is_dir():
        pytest.skip("needs Kubernetes 1.34 under TRUSTYGEN_TEST_BINARIES")
    server = read_server(folder, rootfs)
    assert server.release in subprocess.check_output([folder / "bin/kubelet", "--version"], text=True)
    assert server.images["kube-apiserver"].layer.size > (folder / "bin/kube-apiserver").stat().st_size
