"""Ctrl-C after each call in turn. The same command, run again, must end where an unbroken run does."""

import functools
import itertools
from pathlib import Path

import pytest

from trustygen.cluster.fleet.down import down
from trustygen.cluster.fleet.up import up
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.pipeline import build_spec


def state_of(cloud):
    def unsealed(machine):
        return sorted((machine.metadata | {"trustygen-sealed": cloud.secrets_of(machine)}).items())

    machines = sorted((machine.machine_type, unsealed(machine)) for machine in cloud.machines)
    disks = {name: disk["labels"] for name, disk in cloud.resources("disks").items()}
    return cloud.resource_names(), machines, disks, [name for name in cloud.bucket.objects if "locks" in name]


def is_cut_short(command, calls, only_changes):
    """Let that many calls through. False if the command needed no more."""
    counter, real_call, has_struck = itertools.count(1), Compute.call, []

    def call(self, doing, method, path, *arguments, **query):
        if has_struck:
            raise KeyboardInterrupt
        answer = real_call(self, doing, method, path, *arguments, **query)
        is_change = method != "GET" and not path.endswith(("/wait", "/listManagedInstances", "/listInstances"))
        if (is_change or not only_changes) and next(counter) == calls:
            has_struck.append(True)
            raise KeyboardInterrupt
        return answer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compute, "call", call)
        try:
            command()
        except KeyboardInterrupt:
            return True
    return False


def applying(*overrides):
    build = build_spec([], ["pools.web.size=2", *overrides])
    secrets = open_secrets(build.cluster, Path("secrets"))
    return lambda: up(build, secrets)


@pytest.mark.parametrize("stage", ["create", "update", "remove"])
def test_an_interrupted_run_resumes(demo, new_cloud, stage):
    create = applying()
    if stage == "update":
        command = applying("master.machine_type=e2-standard-4", "log_level=3", "gce.api_networks=198.51.100.0/24")
    else:
        command = create if stage == "create" else functools.partial(down, build_spec().cluster)
    endings, resumed = {}, set()
    for calls in itertools.count(1):
        with new_cloud() as cloud:
            cloud.compute.page_size = 500
            if stage != "create":
                create()
                cloud.events.clear()
            was_cut = is_cut_short(command, calls, only_changes=stage != "create")
            # Reads leave the cloud as it was, so many cuts are followed by the very same second run.
            situation = repr((sorted(cloud.compute.writes), cloud.resource_names(), sorted(cloud.bucket.objects)))
            if was_cut and situation in resumed:
                continue
            resumed.add(situation)
            if was_cut:
                command()
            endings[calls] = state_of(cloud)
            assert len(cloud.seen("boot")) == len(set(cloud.seen("boot"))), f"made twice after call {calls}"
            if stage == "update":
                assert set(cloud.seen("drain")) == {node.name for node in cloud.nodes()}
                assert cloud.retiring == {}
        if not was_cut:
            break
    assert len(endings) > 8
    assert [cut for cut, ending in endings.items() if ending != endings[calls]] == []
