import itertools

import pytest

FIRST = ("files=[{path: /etc/only first, content: one}, {path: /etc/both, content: one}]",)
SECOND = ("files=[{path: /etc/both, content: two, mode: '0600'}]",)


@pytest.fixture
def first(box):
    """A machine after its first boot, which needed no bucket."""
    bundle = box.offer(*FIRST, staged=False)
    box.write_files(bundle)
    assert box.step("kube-release") == "done -"
    return bundle


def test_a_first_boot_keeps_what_cloud_init_wrote_and_later_boots_repair_it(box, first):
    assert box.path(f"/var/lib/trustygen/releases/{first.release_id}/files/etc/both").read_text() == "one"
    box.put("/etc/both", b"damaged")
    box.path("/etc/init/kubelet.conf").unlink()
    box.metadata.fail("down", times=None)
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


def test_a_boot_repairs_a_file_of_which_only_the_mode_is_wrong(box, first):
    box.path("/etc/only first").chmod(0o666)
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


@pytest.mark.parametrize("carrier", ["bucket", "cloud-init"])
def test_a_boot_installs_the_release_that_the_metadata_names(box, first, carrier):
    second = box.offer(*SECOND, staged=carrier == "bucket")
    if carrier == "cloud-init":
        box.write_files(second)
    assert box.step("kube-release") == "done -"
    assert box.runs(second)
    assert not box.path("/etc/only first").exists()


def test_a_release_that_cannot_be_had_leaves_the_last_one_booting(box, first):
    second = box.offer(*SECOND, staged=False)
    box.bucket.put(second.object_name, b"something else")
    assert box.step("kube-release") == "done -"
    assert box.runs(first)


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


def test_a_first_boot_with_damaged_files_and_no_bucket_says_so(box):
    box.write_files(box.offer(*FIRST, staged=False))
    box.put("/etc/both", b"damaged")
    assert box.step("kube-release").startswith("failed release-unavailable ")


def test_a_power_cut_at_any_flush_leaves_one_whole_release(box, first):
    outcomes = []
    for cut_at in itertools.count(1):
        second = box.offer(*SECOND, f"pools.default.labels.round=r{cut_at}")
        finished = box.step("kube-release", CUT_AT=str(cut_at)) == "done -"
        del box.machine.metadata["kube-env"]  # the next boot is told nothing
        assert box.step("kube-release") == "done -"
        outcomes.append("first" if box.runs(first) else "second" if box.runs(second) else "a mixture")
        assert box.path("/etc/only first").exists() == (outcomes[-1] == "first")
        if finished:
            break
        box.offer(*FIRST, staged=False)
        box.step("kube-release")
    assert set(outcomes) == {"first", "second"}


@pytest.mark.parametrize("staged", [True, False])
def test_a_file_that_cloud_init_could_not_write_is_named(box, staged):
    bundle = box.offer(*FIRST, staged=staged)
    box.write_files(bundle)
    box.put("/run/trustygen/user-data-release", bundle.release_id.encode())
    if not staged:
        del box.machine.metadata["kube-env"]
    box.path("/etc/both").unlink()
    box.put("/etc/both/inside", b"")
    assert box.step("kube-release").startswith("failed file-unwritable ")
    assert "/etc/both" in box.path("/run/trustygen/steps/kube-release").read_text()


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
