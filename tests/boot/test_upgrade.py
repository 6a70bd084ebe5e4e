"""`upgrade` on booted fleets, while one client writes to the API and every machine calls a Service."""

import json
import os
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.boot.fleet import BootedFleet
from tests.boot.systems import SPECS
from tests.boot.test_fleet_rehearsal import WORKLOAD, assert_kubernetes_lists_the_instances, await_service
from tests.boot.test_masters import ZONES, logs_on_failure
from tests.boot.writer import writing
from trustygen.compiler.downloads import image_for
from trustygen.errors import TrustygenError

pytestmark = pytest.mark.boot

# A new machine's calls count from its first answer on.
CALLER = """
    until [ -e /run/hang-up ] || curl -sf -m 2 -o /dev/null {address}; do sleep 2; done >/dev/null 2>&1
    until [ -e /run/hang-up ]; do curl -sS -m 10 {address} 2>&1; sleep 0.5; done
"""


def binaries_of(minors):
    """The folder of test binaries if it has all of these, or None to let the rehearsal ask conda-forge."""
    folder = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", "/nonexistent"))
    return folder if all((folder / f"1.{minor}").is_dir() for minor in minors) else None


@contextmanager
def serving(folder, spec, minors, nodes=2):
    spec = spec | {"name": "demo", "kubernetes": f"1.{minors[0]}", "pools": {"web": {"size": nodes}}}
    with BootedFleet.start(folder, spec, "--max-machines=5", binaries=binaries_of(minors)) as fleet:
        image = image_for("busybox", fleet.rehearsal.cluster.kubernetes)
        fleet.kubectl("apply -f -", stdin=WORKLOAD.replace("IMAGE", image))
        fleet.address = fleet.kubectl("get service web -o jsonpath={.spec.clusterIP}")
        await_service(fleet)
        with logs_on_failure(fleet):
            yield fleet


@contextmanager
def service_always_answers(fleet):
    """No machine outlives the upgrade, so each calls for as long as it runs, and its successor after it."""
    answers, ending, names = [], threading.Event(), list(fleet.instances())

    def call_from(name):
        while not ending.wait(1):
            with suppress(TrustygenError):  # it is being replaced
                command = fleet.sandbox.command(name, ["sh", "-c", CALLER.format(address=fleet.address)])
                answers.extend(subprocess.run(command, capture_output=True, text=True).stdout.splitlines())

    threads = [threading.Thread(target=call_from, args=(name,), daemon=True) for name in names]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ending.set()
    for name, thread in zip(names, threads, strict=True):
        fleet.sh(name, "touch /run/hang-up")
        thread.join()
    print(f"{answers.count('hello')} of {len(answers)} requests were answered")
    assert set(answers) == {"hello"}, Counter(answers)


def upgrade(fleet, *options, **changes):
    """Upgrade under the writer, and return the steps."""
    fleet.edit(**changes)
    with writing(fleet, "upgrade") as writer:
        steps = fleet.succeed("upgrade", "--yes", "--timeout=420", *options)["steps"]
    print(f"{len(writer.acknowledged)} writes were acknowledged")
    assert {step["backup"] for step in steps} <= {each["id"] for each in fleet.succeed("backup", "list")["backups"]}
    assert_kubernetes_lists_the_instances(fleet)
    for node in json.loads(fleet.kubectl("get nodes -o json"))["items"]:
        info = node["status"]["nodeInfo"]
        assert info["kubeletVersion"].startswith(f"v{changes['kubernetes']}.")
        assert info["containerRuntimeVersion"].startswith("containerd:")
    return steps


def route(steps):
    return [(step["kubernetes"].rpartition(".")[0], step["pools"]) for step in steps]


@pytest.mark.lengthy
def test_from_trusty_to_systemd_and_containerd_at_1_25(tmp_path):
    with serving(tmp_path, SPECS["trusty"] | {"gce": {"image": "trusty"}}, (23, 24, 25)) as fleet:
        assert all("upstart" in fleet.sh(name, "initctl version") for name in fleet.instances())
        with service_always_answers(fleet):
            steps = upgrade(fleet, "--no-deep", os="bookworm", kubernetes="1.25", gce={"image": "bookworm"})
        assert route(steps) == [("v1.23", []), ("v1.24", []), ("v1.25", ["web"])]
        assert {fleet.sh(name, "cat /proc/1/comm") for name in fleet.instances()} == {"systemd"}


def test_from_docker_to_containerd_and_the_next_minor(tmp_path):
    with serving(tmp_path, SPECS["docker"], (23, 24), nodes=1) as fleet:
        fleet.kubectl("delete poddisruptionbudget web")  # its pods have only one node
        steps = upgrade(fleet, "--no-deep", runtime=None, kubernetes="1.24")
        assert route(steps) == [("v1.23", []), ("v1.24", ["web"])]
        await_service(fleet)


@pytest.mark.lengthy
@pytest.mark.parametrize(("masters", "trial"), [(1, "--deep"), (3, "--no-deep")])
def test_from_1_29_to_1_34(tmp_path, masters, trial):
    spec = SPECS["bookworm"] | {"gce": ZONES, "master": {"count": masters}}
    with serving(tmp_path, spec, range(29, 35)) as fleet:
        given = [f"--binaries={folder}" for folder in [binaries_of(range(29, 35))] if folder]
        with service_always_answers(fleet):
            steps = upgrade(fleet, trial, *given, kubernetes="1.34")
        assert route(steps) == [("v1.30", []), ("v1.31", []), ("v1.32", ["web"]), ("v1.33", []), ("v1.34", ["web"])]
        assert {step["tried"] for step in steps} == {trial == "--deep"}
