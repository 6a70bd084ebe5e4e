import contextlib
import itertools
import json
import os
import re

import pytest

from trustygen.agent.base.releases import Release
from trustygen.agent.boot.install import install

FIRST = ("files=[{path: /etc/only first, content: one}, {path: /etc/both, content: one}]",)
SECOND = ("files=[{path: /etc/both, content: two, mode: '0600'}]",)


@pytest.fixture
def first(box):
    """A machine after its first boot."""
    bundle = box.offer(*FIRST)
    box.write_files(bundle)
    assert box.step("kube-release") == "done -"
    return bundle


def test_later_boots_need_neither_bucket_nor_metadata_and_repair_the_files(box, first):
    assert box.path(f"/var/lib/trustygen/releases/{first.release_id}/files/etc/both").read_text() == "one"
    box.put("/etc/both", b"damaged")
    box.path("/etc/init/kubelet.conf").unlink()
    box.metadata.fail("down", times=None)
    box.storage.fail("down", times=None)
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


def test_a_boot_repairs_a_file_of_which_only_the_mode_is_wrong(box, first):
    box.path("/etc/only first").chmod(0o666)
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


@pytest.mark.parametrize("carrier", ["kube-env", "cloud-init"])
def test_a_boot_installs_the_release_that_the_metadata_names(box, first, carrier):
    second = box.offer(*SECOND)
    if carrier == "cloud-init":
        box.write_files(second)
    assert box.step("kube-release") == "done -"
    assert box.runs(second)
    assert not box.path("/etc/only first").exists()


def test_a_release_that_cannot_be_had_leaves_the_last_one_booting(box, first):
    second = box.offer(*SECOND, "files=[{path: /etc/both, content: two}]", "jobs=[{name: a, kind: task, run: x}]")
    box.write_files(second)
    box.bucket.put(second.object_name, b"something else")
    assert box.step("kube-release") == "done -"
    assert box.runs(first)
    assert not box.path("/etc/init/a.conf").exists()


def test_a_kube_env_of_a_newer_format_is_not_acted_on(box, first):
    box.offer(*SECOND)
    box.machine.metadata["kube-env"] = box.machine.metadata["kube-env"].replace("FORMAT: '1'", "FORMAT: '2'")
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


def test_a_release_that_never_passed_its_gate_is_not_booted(box, first):
    second = box.offer(*SECOND)
    box.step("kube-release")
    box.put("/var/lib/trustygen/trial", f"{second.release_id} {first.release_id}\n".encode())
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


def test_a_first_boot_mends_what_cloud_init_wrote_wrongly(box):
    box.write_files(bundle := box.offer(*FIRST))
    box.put("/etc/both", b"damaged")
    assert box.step("kube-release") == "done -"
    assert box.runs(bundle)


@pytest.mark.parametrize(
    ("spoil", "outcome"),
    [
        (lambda box, name: box.bucket.viewers.clear(), "failed release-denied .*gs://bucket/releases/.*403"),
        (lambda box, name: setattr(box.machine, "service_account", None), "failed release-denied .*no service account"),
        (lambda box, name: box.offer(*SECOND, staged=False), "failed release-unavailable .*404"),
        (lambda box, name: box.offer("gce.bucket=null", staged=False), "failed release-unavailable .*set gce.bucket"),
        (lambda box, name: box.bucket.put(name, b"other"), "failed release-corrupt .*not the one that kube-env names"),
        (lambda box, name: box.storage.fail("unavailable", times=None), "running - .*503"),
        (lambda box, name: box.metadata.fail("down", times=None), "failed metadata-unreachable "),
    ],
    ids=["denied", "no account", "not staged", "no bucket", "changed", "503", "no metadata"],
)
def test_a_first_boot_says_why_it_has_no_release(box, spoil, outcome):
    box.write_files(bundle := box.offer(*FIRST))
    spoil(box, bundle.object_name)
    assert re.match(outcome, box.step("kube-release"))
    assert not list(box.path("/var/lib/trustygen/releases").glob("*"))


def test_a_fault_that_may_pass_fails_at_the_deadline(box):
    box.write_files(box.offer("deadlines.download=1"))
    box.storage.fail("unavailable", times=None)
    box.put("/run/trustygen/starts/kube-release", b"0\n")
    assert box.step("kube-release").startswith("failed release-unavailable ")


def test_a_power_cut_at_any_flush_leaves_one_whole_release(box, first, monkeypatch):
    def install_until(cut_at, release_id):
        def flush(descriptor):
            if next(flushes) == cut_at:
                raise SystemExit

        flushes = itertools.count(1)
        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            patch.setattr(os, "fsync", flush)
            return box.call(lambda machine: install(machine, Release(machine, release_id)))

    second, outcomes = box.offer(*SECOND), []
    assert box.step("kube-release") == "done -"
    del box.machine.metadata["kube-env"]  # the next boots are told nothing
    for cut_at in itertools.count(1):
        install_until(0, first.release_id)
        finished = install_until(cut_at, second.release_id)
        assert box.step("kube-release") == "done -"
        outcomes.append("first" if box.runs(first) else "second" if box.runs(second) else "a mixture")
        assert box.path("/etc/only first").exists() == (outcomes[-1] == "first")
        if finished:
            break
    assert set(outcomes) == {"first", "second"}


def test_a_file_that_cannot_be_written_is_named(box):
    box.write_files(box.offer(*FIRST))
    box.path("/etc/both").unlink()
    box.put("/etc/both/inside", b"")
    assert re.match("failed file-unwritable .*/etc/both", box.step("kube-release"))


def test_what_did_not_fit_in_the_user_data_is_installed_too(box):
    jobs = [{"name": f"job-{number}", "kind": "task", "run": "true"} for number in range(500)]
    box.write_files(bundle := box.offer(f"jobs={json.dumps(jobs)}"))
    assert bundle.release_only and not box.path(bundle.release_only[-1]).exists()
    assert box.step("kube-release") == "done -"
    assert box.runs(bundle)


def test_a_system_file_comes_back_when_its_entry_leaves(box, first):
    box.put("/etc/real", b"the image's")
    box.path("/etc/link").symlink_to("real")
    box.offer("files=[{path: /etc/link, content: ours}]")
    assert box.step("kube-release") == "done -"
    assert [box.path(path).read_text() for path in ("/etc/link", "/etc/real")] == ["ours", "the image's"]
    box.offer()
    assert box.step("kube-release") == "done -"
    assert box.path("/etc/link").readlink().name == "real"


def test_a_cut_update_is_undone_by_the_last_good_releases_own_scripts(box, first):
    second = box.offer(*SECOND)
    box.put("/var/lib/trustygen/trial", f"{second.release_id} {first.release_id}\n".encode())
    box.put("/opt/trustygen/releases.sh", b"exit 1 # of another version")
    assert box.step("kube-release") == "done -"
    assert box.runs(first)
