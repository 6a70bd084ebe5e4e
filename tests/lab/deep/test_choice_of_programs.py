"""The runtime may come from a root filesystem that a rehearsal has left in the cache."""

import pytest

from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.plan.planner import plan_group
from trustygen.lab.deep import programs
from trustygen.progress import SILENT

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


@pytest.mark.parametrize("runtime", ["docker", "containerd"])
def test_every_program_that_is_chosen_exists(project, monkeypatch, runtime):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    monkeypatch.setattr(programs, "_with_version", lambda sandbox, name, program: program._replace(version="1.23.6"))
    for path in ("sbin/dockerd", "bin/containerd", "bin/ctr"):  # as Debian lays them out
        project.write(f"cache/trustygen/rootfs/bookworm-0/usr/{path}", "")
    for name in (*CONTROL_PLANE, "kube-proxy", "kubelet", "kubectl"):
        project.write(f"binaries/{name}", "")
    cluster, _ = load_cluster((), ["os=bookworm", "kubernetes=1.23", f"runtime={runtime}"])
    plan = plan_group(cluster, cluster.masters[0])
    binaries = programs.binaries_for(cluster, plan, project.folder / "binaries", SILENT, may_fetch=False)
    found = programs.choose_programs(binaries, runtime, None)
    assert "rootfs" in found[runtime].path.parts
    assert [name for name, program in found.items() if not program.path.exists()] == []
