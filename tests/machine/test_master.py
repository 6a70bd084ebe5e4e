"""What guards the master's data and secrets."""

import base64

import pytest

DATABASE = "/mnt/master-pd/etcd/member/snap/db"
MANIFEST = "/etc/kubernetes/manifests/etcd.manifest"


def install(box, version):
    box.write_files(box.offer("os=noble", f"kubernetes={version}", role="master"))


def secrets(**files):
    lines = (f"{name.replace('_', '.')} {base64.b64encode(text.encode()).decode()}\n" for name, text in files.items())
    return "trustygen-secrets 1\n" + "".join(lines)


@pytest.mark.parametrize(
    ("marked", "kept"), [(b"clusterVersion3.6.0", "etcd:3.6."), (b"clusterVersion3.5.0", "etcd:3.5.")]
)
def test_a_rollback_keeps_the_newer_etcd_only_if_it_has_touched_the_data(box, marked, kept):
    install(box, "1.34")
    assert box.call("keep_newer_etcd", "etcd") == "done -"
    box.put(DATABASE, b"\0\0" + marked + b"\0")
    install(box, "1.33")
    assert box.call("keep_newer_etcd", "etcd") == "done -"
    assert kept in box.path(MANIFEST).read_text()


@pytest.mark.parametrize(
    ("version", "allowed"), [("v1.32.9", False), ("v1.33.0", True), ("v1.34.1", True), ("v1.35.0", False)]
)
def test_versions_go_up_one_minor_at_a_time(box, version, allowed):
    install(box, "1.34")
    box.put("/mnt/master-pd/kubernetes-version", b"v1.33.4\n")
    assert (box.call(f"check_version {version}", "etcd") == "done -") == allowed


def test_tries_at_an_upgrade_never_evict_the_first_snapshot(box):
    install(box, "1.34")
    box.put("/opt/kubernetes/bin/curl", b"#!/bin/sh\nexit 7\n", 0o755)  # etcd is not running
    for attempt in range(6):
        box.put(DATABASE, f"attempt {attempt}".encode())
        assert box.call("note_version v1.33.4; snapshot_before v1.34.1", "etcd") == "done -"
    snapshots = {path.name: path.read_text() for path in box.path("/mnt/master-pd/snapshots").iterdir()}
    assert snapshots == {"v1.33.4.db": "attempt 0", "v1.33.4-again.db": "attempt 5"}


@pytest.mark.parametrize("later", [None, "nonsense", secrets(ca_crt="ours"), secrets(ca_crt="other", ca_key="other")])
def test_stored_secrets_outlast_a_missing_or_wrong_offer(box, later):
    install(box, "1.34")
    assert box.call("prepare_secrets", "metadata", "secrets").startswith("failed secrets-missing ")
    box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours", ca_key="key")
    assert box.call("prepare_secrets", "metadata", "secrets") == "done -"

    del box.machine.metadata["kube-secrets"]
    box.machine.metadata.update({"kube-secrets": later} if later else {})
    key = box.path("/etc/kubernetes/pki/ca.key")
    key.unlink()
    assert box.call("prepare_secrets", "metadata", "secrets") == "done -"
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("key", 0o600)
