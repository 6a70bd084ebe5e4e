"""What the machine concludes from what it sees."""

import pytest

from tests.watch.tree import needs_tools

pytestmark = needs_tools
BAD_MANIFEST = '"Could not process manifest file" err="no name" path="/etc/kubernetes/manifests/agent.manifest"'


def test_a_healthy_machine_is_ready_and_stays_so(tree):
    tree.add_pod("etcd")
    first, again = tree.look(10), tree.look(11)
    assert (first.state, first.release_id, first.kubernetes_version) == ("ready", "abc123", "v1.34.3")
    assert again.pods == first.pods
    assert first.pods[0].containers[0].state == "running"


@pytest.mark.parametrize(
    ("part", "code", "deadline"), [("kubelet", "kubelet-down", 120), ("etcd", "pod-unhealthy", 300)]
)
def test_a_deadline_fails_and_recovery_clears(tree, part, code, deadline):
    tree.add_pod("etcd")
    tree.health.down.add(part)
    assert tree.look(10, 9 + deadline).state == "booting"
    assert tree.look(10 + deadline).code == code
    tree.health.down.clear()
    assert tree.look(11 + deadline).state == "ready"


def test_no_deadline_runs_during_a_download(tree):
    tree.health.down.add("kubelet")
    tree.write("run/trustygen/steps/kube-download", "running 1 - \n")
    report = tree.look(10, 500)
    assert (report.state, report.step) == ("booting", "kube-download")


def test_a_daemon_that_keeps_exiting_fails_at_once_in_its_own_words(tree):
    tree.health.down.add("kubelet")
    tree.write("var/log/kubelet.log", "Error: unknown flag: --nosystemd\nUsage:\n  kubelet [flags]\n\nFlags:\n  --v\n")
    assert tree.look(10).state == "booting"
    tree.start("kubelet")
    tree.start("kubelet")
    report = tree.look(12)
    assert (report.code, report.message) == (
        "kubelet-crash-loop",
        "kubelet keeps exiting: Error: unknown flag: --nosystemd",
    )


def test_a_daemon_that_answers_just_before_each_exit_is_in_a_crash_loop_too(tree):
    states = []
    for moment in (10, 12, 14):
        tree.start("kubelet", moment)
        states.append(tree.look(moment + 1).state)
    assert states == ["ready", "ready", "failed"]
    assert tree.look(19).state == "ready"


def test_kubelet_is_not_blamed_for_a_dead_runtime(tree):
    tree.write("runtime-down", "")
    tree.health.down.add("kubelet")
    assert tree.look(10, 200, 201, 202).code == "runtime-down"
    assert tree.calls("restart") == ["systemctl restart containerd"]


def test_a_crash_loop_shows_the_exit_code_and_the_log(tree):
    tree.add_pod("kube-apiserver", running=False)
    tree.health.down.add("kube-apiserver")
    states = []
    for run in range(3):
        tree.run_container("kube-apiserver", run, exit_code=2, log="starting\npanic: no\n\tmain.go:1")
        states.append((report := tree.look(10 + run)).state)
    assert states == ["booting", "booting", "failed"]
    assert report.message == "kube-apiserver exits with status 2: panic: no"
    container = report.pods[0].containers[0]
    assert (container.state, container.restarts, container.exit_code) == ("exited", 2, 2)
    assert container.log == ("starting", "panic: no")


@pytest.mark.parametrize(("log", "code"), [("no etcd", None), ("Error: unknown flag: --x", "pod-crash-loop")])
def test_a_pod_is_excused_while_its_dependency_is_down_unless_a_flag_is_wrong(tree, log, code):
    tree.add_pod("etcd")
    tree.add_pod("kube-apiserver", running=False)
    tree.health.down |= {"etcd", "kube-apiserver"}
    for run in range(4):
        tree.run_container("kube-apiserver", run, exit_code=1, log=log)
        report = tree.look(10 + run)
    assert report.code == code


def test_kube_proxy_is_not_blamed_for_an_absent_master(tree):
    tree.configure(ROLE="node")
    tree.add_pod("kube-proxy")
    tree.health.down |= {"kube-proxy", "master"}
    assert tree.look(10, *range(397, 403)).state == "ready"
    assert not tree.calls("kill")
    tree.health.down.remove("master")
    assert tree.look(403).step == "pod/kube-proxy"


def test_a_users_pod_holds_the_gate_only_when_refused(tree):
    tree.add_pod("agent", ours=False, running=False)
    assert tree.look().state == "ready"
    tree.kubelet_says(BAD_MANIFEST)
    assert tree.look().pods[0].refusal == BAD_MANIFEST
    tree.write("var/log/kubelet.log", "")
    assert tree.look().code == "pod-refused"


def test_a_users_crashing_pod_is_a_warning(tree):
    tree.add_pod("agent", ours=False, running=False)
    tree.run_container("agent", 0, exit_code=1)
    report = tree.look()
    assert (report.state, report.warnings[0].code) == ("ready", "pod-unhealthy")


def test_the_earlier_releases_refusals_and_crashes_do_not_count(tree):
    tree.add_pod("agent", ours=False, running=False)
    tree.add_pod("etcd", running=False)
    tree.health.down.add("etcd")
    tree.kubelet_says(BAD_MANIFEST)
    tree.run_container("etcd", 1, exit_code=1, log="unknown flag: --x")
    assert tree.look().state == "failed"
    tree.change_manifest("agent")
    tree.change_manifest("etcd")
    assert tree.look().state == "booting"


def test_the_earlier_releases_healthy_container_does_not_pass(tree):
    tree.add_pod("etcd")
    assert tree.look(10).state == "ready"
    tree.change_manifest("etcd")
    assert tree.look(11).message == "etcd still runs its earlier manifest"
    tree.run_container("etcd", 0, uid="u2")
    assert tree.look(12).state == "ready"


def test_a_manifest_that_changed_in_form_only_passes_in_the_end(tree):
    tree.add_pod("etcd")
    tree.change_manifest("etcd")
    assert tree.look(10, 70).state == "ready"


def test_gate_script(tree):
    tree.program("sleep", "")
    tree.add_pod("agent", ours=False, running=False)
    assert tree.script("gate.sh").returncode == 0
    tree.kubelet_says(BAD_MANIFEST + " token=hunter2")
    done = tree.script("gate.sh")
    assert done.returncode == 1
    assert done.stdout.decode() == f"pod-refused kubelet refuses agent: {BAD_MANIFEST} token=[redacted]\n"
