"""The mark of a loaded image never reaches the disk before its layers. The boot tests have the real runtimes."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from trustygen.agent.base.system import Result
from trustygen.agent.boot import first_boot, images, kube_proxy

LOAD = (images.discard_interrupted_loads, lambda machine: images.load(machine, "a.tar"))
MANIFEST = "/etc/kubernetes/manifests/kube-proxy.manifest"


class PowerCut(Exception):
    pass


@pytest.fixture
def turns(box, monkeypatch):
    """Runs steps, and gives the turns of the runtime and of the flushes. `outcome` is that of each import."""

    def run(*steps, outcome=None, expected="done -"):
        def load(archive, own_tag, wanted_tag):
            noted.append(f"import {Path(archive).name}" + " with the pod" * box.path(MANIFEST).exists())
            return outcome() if outcome else Result(0, "", "")

        def sync(*arguments):
            marks = [path.name for path in box.path(first_boot.LOADED).glob("*")]
            noted.append(" ".join(["sync", *marks]))
            return Result(0, "", "")

        noted, runtime = [], mock.Mock()
        importer = mock.Mock(load=load, release_layers=lambda loads: noted.append("release"))
        runtime.remove_image = lambda image: noted.append(f"remove {image}")
        monkeypatch.setattr(images, "importer_for", lambda machine: importer)
        monkeypatch.setattr(images, "runtime_of", lambda machine: runtime)
        monkeypatch.setattr(images, "first_tag_of", lambda archive: "tag")
        monkeypatch.setattr(images, "run", sync)
        monkeypatch.setattr(os, "sync", sync)
        assert box.call(*steps) == expected
        return noted

    return run


def test_an_interrupted_load_is_discarded_and_a_whole_one_is_not_repeated(box, turns):
    box.install()
    with pytest.raises(PowerCut):
        turns(*LOAD, outcome=mock.Mock(side_effect=PowerCut))
    assert turns(*LOAD) == ["release", "remove tag", "sync", "import a.tar", "sync"]  # with no mark yet
    assert turns(*LOAD) == []


def test_a_first_boot_flushes_once_and_the_next_boot_distrusts_what_it_did_not(box, turns):
    def reboot():
        shutil.rmtree(box.path("/run/trustygen"))
        assert box.step("kube-release") == "done -"

    box.write_files(box.offer())
    program = "/var/lib/trustygen/artifacts/node-cni-0/ptp"
    assert box.step("kube-release") == "done -"
    box.put(program, b"")
    assert turns(*LOAD, *LOAD) == ["import a.tar"]
    assert box.step("kube-release") == "done -" and box.path(program).exists()  # again, in the same boot

    reboot()
    assert not box.path(program).exists()
    assert turns(*LOAD) == ["release", "remove tag", "sync", "import a.tar"]
    box.put(program, b"whole")
    assert turns(first_boot.finish, first_boot.finish) == ["sync tag"]

    reboot()
    assert box.path(program).read_bytes() == b"whole"
    assert turns(*LOAD) == []


def imports(noted):
    return {turn.removeprefix("import ") for turn in noted if turn.startswith("import ")}


def test_a_master_loads_every_image_before_kubelet_starts(box, turns):
    box.install(role="master")
    assert {"kube-apiserver.tar", "kube-proxy.tar"} <= imports(turns(images.load_for_kubelet))
    assert turns(kube_proxy.install) == []


def test_a_node_leaves_kube_proxys_image_to_that_job_until_its_pod_is_installed(box, turns):
    (tag,) = (file.content.split()[1].decode() for file in box.install().files if file.path.endswith("/images"))
    assert turns(images.load_for_kubelet) == []
    full = f"failed image-load-failed {tag}: no space"
    turns(kube_proxy.install, outcome=lambda: Result(1, "", "no space"), expected=full)
    assert not box.path(MANIFEST).exists()
    assert imports(turns(kube_proxy.install)) == {"kube-proxy.tar"} and box.path(MANIFEST).exists()

    # As at a later boot or an update, when kubelet runs that pod at once.
    shutil.rmtree(box.path(first_boot.LOADED))
    assert imports(turns(images.load_for_kubelet)) == {"kube-proxy.tar with the pod"}
    assert turns(kube_proxy.install) == []
