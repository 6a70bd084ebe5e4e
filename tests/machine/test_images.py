"""The mark of a loaded image never reaches the disk before its layers. The boot tests have the real runtimes."""

import shutil

import pytest

# The runtime and the flushes note their turn in one file.
PRELUDE = """
note() { echo "$*" >>"$ROOT/turns"; }
first_tag_of() { echo tag; }
has_image() { :; }
import_image() { note import; [ -z "${CUT:-}" ] || kill -KILL 0; }
sync() { note "sync $(ls "$STATE/images" 2>/dev/null)"; }
runtime_cli() { if [ "$3" = list ]; then echo 'id time containerd.io/gc.expire=time'; else note "$2 $3"; fi; }
agent() { note "$1"; }
"""


def turns(box, script):
    box.put("/turns", b"")
    box.call(PRELUDE + script, "images")
    return [line.strip() for line in box.path("/turns").read_text().splitlines()]


@pytest.mark.parametrize(
    ("runtime", "discarding"),
    [("docker", ["import", "remove-images", "sync"]), ("containerd", ["leases delete", "remove-images", "sync"])],
)
def test_an_interrupted_load_is_discarded_and_a_whole_one_is_not_repeated(box, runtime, discarding):
    box.write_files(box.offer("os=bookworm", "kubernetes=1.23", f"runtime={runtime}"))
    assert turns(box, "CUT=yes; load_image a.tar") == ["import"]
    load = "discard_interrupted_loads; load_image a.tar"
    assert turns(box, load) == [*discarding, "import", "sync"]  # with no mark yet
    assert turns(box, load) == []


def test_a_first_boot_flushes_once_and_the_next_boot_distrusts_what_it_did_not(box):
    box.write_files(box.offer())
    state, load = box.path("/var/lib/trustygen"), "discard_interrupted_loads; load_image a.tar; load_image a.tar"

    def reboot():
        shutil.rmtree(box.path("/run/trustygen"))
        assert box.step("kube-release") == "done -"

    assert box.step("kube-release") == "done -"
    box.put("/var/lib/trustygen/artifacts/node-cni-0/ptp", b"")
    assert turns(box, f"{load}; {load}") == ["import"]
    assert box.step("kube-release") == "done -" and (state / "artifacts").exists()  # again, in the same boot

    reboot()
    assert not (state / "artifacts").exists()
    assert turns(box, load) == ["import", "remove-images", "sync", "import"]
    box.put("/var/lib/trustygen/artifacts/node-cni-0/ptp", b"whole")
    assert turns(box, "flush_first_boot; flush_first_boot") == ["sync tag"]

    reboot()
    assert (state / "artifacts/node-cni-0/ptp").read_bytes() == b"whole"
    assert turns(box, load) == []


# The jobs read this file last, so it can stand in for the runtime.
RUNTIME = """
note() { echo "$*" >>"$ROOT/turns"; }
runtime_answers() { :; }
cri_has_images() { :; }
link_programs() { :; }
kubelet() { :; }
pod_is_up() { :; }
load_image() (
  [ -z "${FULL:-}" ] || fail image-load-failed 'no space'
  note "${1##*/}" $(ls "$MANIFESTS" | grep proxy)
)
"""


def loads_of(box, job):
    box.put("/opt/trustygen/legacy.sh", RUNTIME.encode())
    box.put("/var/lib/trustygen/facts.env", b"NODE_NAME=a\n")
    box.put("/turns", b"")
    assert box.step(job) == "done -"
    return box.path("/turns").read_text().splitlines()


def test_a_master_loads_every_image_before_kubelet_starts(box):
    box.write_files(box.offer(role="master"))
    assert {"kube-apiserver.tar", "kube-proxy.tar"} <= set(loads_of(box, "kube-images"))
    assert loads_of(box, "kube-proxy") == []


def test_a_node_leaves_kube_proxys_image_to_that_job_until_its_pod_is_installed(box):
    box.write_files(box.offer())
    manifest = box.path("/etc/kubernetes/manifests/kube-proxy.manifest")
    assert loads_of(box, "kube-images") == []
    assert box.step("kube-proxy", FULL="yes") == "failed image-load-failed no space" and not manifest.exists()
    assert loads_of(box, "kube-proxy") == ["kube-proxy.tar"] and manifest.exists()

    # As at a later boot or an update, when kubelet runs that pod at once.
    assert "kube-proxy.tar kube-proxy.manifest" in loads_of(box, "kube-images")
    assert loads_of(box, "kube-proxy") == []
