"""Faults in a running cluster, with the monitor's default thresholds.

The tests share one cluster, and each leaves it healthy.
"""

import json
import tarfile
from xml.etree import ElementTree

import pytest

from tests.boot.cluster import BootedCluster, until
from tests.boot.faults import (
    KUBELET_ANSWERS,
    failure,
    holds,
    monitors_python,
    output,
    recovered,
    reported,
    starts,
    warning,
)
from tests.boot.systems import DEFAULT, SPECS, both

pytestmark = pytest.mark.boot

API_MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.manifest"
IS_WELL = {"kubelet": KUBELET_ANSWERS, "$RUNTIME": "runtime_answers"}
PAUSE, RESUME = "sh /opt/trustygen/pause.sh 10m", "sh /opt/trustygen/pause.sh off"
CONTAINERS = "ls /var/log/containers | grep kube-proxy"


@pytest.fixture(scope="module", params=both(DEFAULT))
def cluster(request, tmp_path_factory):
    """The node passes its gate before the master exists."""
    with BootedCluster.open(tmp_path_factory.mktemp("faults"), SPECS[request.param]) as cluster:
        cluster.boot("node")
        cluster.wait("node", gate_only=True)
        assert reported(cluster, "node", lambda status: "no answer from the API" in status.message).state == "unready"
        # A pool's health check asks this port, and must not take an absent master for a dead machine.
        cluster.sh("node", "curl -ks -o /dev/null https://127.0.0.1:10250/")
        cluster.boot("master")
        cluster.wait()
        yield cluster


def signal(cluster, machine, job, name):
    return output(cluster, machine, f'pid=$(job_pid {job}) && kill -{name} "$pid" && echo "$pid"')


def is_replaced(cluster, machine, job, pid):
    return holds(cluster, machine, f'[ "$(job_pid {job})" != {pid} ] && {IS_WELL[job]}')


def test_a_node_that_booted_first_joins_and_verify_passes(cluster):
    done = cluster.trustygen("verify", "--pods", 4, "--junit", "junit.xml", "--json", "verify.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "VERIFY PASSED" in done.stdout
    result = json.loads((cluster.folder / "verify.json").read_text())
    assert [node["name"] for node in result["nodes"]] == ["master", "node"]
    assert 0 < result["latency"]["total"]["p50"] <= result["latency"]["total"]["p99"]
    cases = {case.get("name") for case in ElementTree.parse(cluster.folder / "junit.xml").iter("testcase")}
    assert {"large-reply: master to node", "large-reply: node to master", "metadata: node"} <= cases
    assert cluster.sh("master", "kubectl get pods,services -A -l trustygen.io/verify -o name") == ""


def test_with_docker_the_agent_runs_on_python_3_4(cluster):
    if cluster.rehearsal.cluster.runtime != "docker":
        pytest.skip("this system has its own Python")
    assert [monitors_python(cluster, machine) for machine in ("master", "node")] == ["3.4", "3.4"]
    info = json.loads(cluster.sh("master", "kubectl get node node -o json"))["status"]["nodeInfo"]
    assert info["kubeletVersion"].startswith("v1.23.")
    assert info["containerRuntimeVersion"].startswith("docker://")


@pytest.mark.any_system
def test_verify_names_what_is_broken_and_goes_on(cluster):
    rule = "FORWARD -p tcp --sport 8080 -m length --length 1000: -j DROP"
    cluster.sh("node", f"iptables -w -I {rule}")
    try:
        done = cluster.trustygen("verify", "--timeout", 30, "--outside-name", "nowhere.invalid", "--format", "json")
    finally:
        cluster.sh("node", f"iptables -w -D {rule}")
    assert done.returncode == 4
    assert {finding["code"] for finding in json.loads(done.stdout)["findings"]} == {"large-reply-failed", "dns-failed"}
    assert "FAILED large-reply: master to node" in done.stderr


@pytest.mark.parametrize("job", IS_WELL, ids=["kubelet", "runtime"])
def test_a_killed_daemon_returns_and_pods_stay(cluster, job):
    containers = cluster.sh("node", CONTAINERS)
    pid = signal(cluster, "node", job, "KILL")
    until(lambda: is_replaced(cluster, "node", job, pid), what=f"a new {job}")
    recovered(cluster, "node")
    assert cluster.sh("node", CONTAINERS) == containers


def test_a_frozen_kubelet_and_a_frozen_runtime_are_replaced(cluster):
    victims = {"master": "kubelet", "node": "$RUNTIME"}
    bystanders = {"master": "$RUNTIME", "node": "kubelet"}
    before = {machine: starts(cluster, machine, job) for machine, job in bystanders.items()}
    pids = {machine: signal(cluster, machine, job, "STOP") for machine, job in victims.items()}
    for machine, job in victims.items():
        until(lambda m=machine, j=job: is_replaced(cluster, m, j, pids[m]), what=f"a new {job}")
    recovered(cluster)
    assert {machine: starts(cluster, machine, job) for machine, job in bystanders.items()} == before
    assert warning(cluster, "master", "restarted", "kubelet")


@pytest.fixture(scope="class")
def slow_start(cluster):
    before = starts(cluster, "node", "$RUNTIME")
    command = "/etc/trustygen/$RUNTIME.command"
    output(cluster, "node", f"{PAUSE} && echo 'rm /run/slow && sleep 90 || true' >>{command} && touch /run/slow")
    signal(cluster, "node", "$RUNTIME", "KILL")
    until(lambda: not holds(cluster, "node", "test -e /run/slow"), what="the slow start")
    output(cluster, "node", RESUME)
    return before


@pytest.mark.usefixtures("slow_start")
class TestWhileARuntimeTakes90SecondsToStart:
    """The master's tests fill the time that the node's takes."""

    def test_an_api_server_with_a_bad_argument(self, cluster):
        bad = f"sed 's/--secure-port/--no-such-flag/' /run/good | replace {API_MANIFEST}"
        output(cluster, "master", f"{PAUSE} && cp {API_MANIFEST} /run/good && {bad}")
        try:
            status = failure(cluster, "master", "pod-crash-loop", "unknown flag: --no-such-flag")
            assert status.step == "pod/kube-apiserver"
            shown = cluster.trustygen("status", "--wait", "--instance", "master")
            gate = cluster.run("master", "sh /opt/trustygen/gate.sh")
            logs = cluster.trustygen("logs", "--instance", "master", "-o", "logs.tar.gz")
        finally:
            output(cluster, "master", RESUME)  # the monitor puts the manifest back
        assert shown.returncode == 4
        assert "last exit code 1" in shown.stdout
        assert "kube-apiserver | Error: unknown flag: --no-such-flag" in shown.stdout
        assert (gate.returncode, gate.stdout.split()[0]) == (1, "pod-crash-loop")
        assert logs.returncode == 0, logs.stderr
        assert any(b"no-such-flag" in text for name, text in archived(cluster).items() if "/containers/" in name)
        recovered(cluster, "master")

    @pytest.mark.any_system
    def test_logs_come_through_the_api_too_and_hold_no_secret(self, cluster):
        keys = "/etc/kubernetes/pki/kubelet.key /etc/kubernetes/pki/ca.key"  # only one is in the secrets folder
        cluster.sh("master", f"cat {keys} | tee /dev/ttyS0 >>/var/log/kubelet.log")
        assert cluster.trustygen("logs", "--instance", "master", "-o", "logs.tar.gz").returncode == 0
        files = archived(cluster)
        assert b"[redacted]" in files["trustygen-logs/master/api/var/log/kubelet.log"]
        for secret in cluster.sh("master", f"grep -hv ^- {keys}").split():
            assert not [name for name, text in files.items() if secret.encode() in text]

    @pytest.mark.parametrize(
        ("container", "words"),
        [
            ({"name": "Not_A_Name"}, "Not_A_Name"),
            ({"name": "a", "resources": {"requests": {"cpu": "900"}}}, "cpu"),
        ],
        ids=["invalid", "too-large"],
    )
    @pytest.mark.any_system
    def test_a_pod_that_kubelet_refuses(self, cluster, container, words):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent", "namespace": "default"}}
        manifest = json.dumps({**pod, "spec": {"containers": [{**container, "image": "unused"}]}})
        row = {"namespace": "default", "name": "agent", "component": None, "probe": None, "needs": []}
        table = json.loads(cluster.sh("master", "cat /etc/trustygen/jobs.json"))
        table["pods"].append(row | {"manifest": "/etc/kubernetes/manifests/agent.manifest"})
        output(cluster, "master", f"{PAUSE} && echo '{manifest}' | replace $MANIFESTS/agent.manifest")
        cluster.sh("master", "cat >/etc/trustygen/jobs.json", stdin=json.dumps(table))
        try:
            assert words in failure(cluster, "master", "pod-refused", words).report.pods[-1].refusal
        finally:
            output(cluster, "master", f"rm $MANIFESTS/agent.manifest && {RESUME}")
        recovered(cluster, "master")

    def test_a_frozen_pod_is_restarted_but_not_during_a_pause(self, cluster):
        scheduler = "grep -sxl kube-scheduler /proc/[0-9]*/comm | cut -d / -f 3"
        frozen = cluster.sh("master", scheduler)
        began = int(output(cluster, "master", f"{PAUSE} >&2 && kill -STOP {frozen} && now"))
        until(lambda: int(output(cluster, "master", "now")) > began + 60, what="six failed probes")
        assert cluster.sh("master", scheduler) == frozen
        output(cluster, "master", RESUME)
        until(lambda: cluster.sh("master", scheduler) not in ("", frozen), what="a new scheduler")
        recovered(cluster, "master")

    def test_the_slow_runtime_is_never_killed(self, cluster, slow_start):
        until(lambda: holds(cluster, "node", IS_WELL["$RUNTIME"]), what="the runtime")
        assert starts(cluster, "node", "$RUNTIME") == slow_start + 1
        assert int(output(cluster, "node", 'echo $(($(now) - $(tail -n 1 "$RUN/starts/$RUNTIME")))')) >= 90
        recovered(cluster, "node")


def test_swap_makes_kubelet_crash_past_upstarts_respawn_limit(cluster):
    # Swap is the host's kernel's, so the guest only sees it, and cannot switch it off.
    swaps = "printf 'Filename Type Size Used Priority\\n/swapfile file 1024 0 -2\\n' >/run/swaps"
    cluster.sh("node", f"{swaps} && mount --bind /run/swaps /proc/swaps")
    try:
        assert warning(cluster, "node", "swap-on", "/swapfile")
        before = starts(cluster, "node", "kubelet")
        signal(cluster, "node", "kubelet", "KILL")
        failure(cluster, "node", "kubelet-crash-loop", "swap")
        until(lambda: starts(cluster, "node", "kubelet") > before + 11, what="twelve starts")
        assert warning(cluster, "node", "flapping", "kubelet")
    finally:
        cluster.sh("node", "umount /proc/swaps")
    recovered(cluster)


def test_a_stopped_kubelet_is_revived(cluster):
    output(cluster, "node", "if [ $INIT = upstart ]; then initctl stop kubelet; else systemctl stop kubelet; fi")
    until(lambda: holds(cluster, "node", KUBELET_ANSWERS), what="kubelet")
    recovered(cluster, "node")


def test_deleted_files_and_a_deleted_node_come_back(cluster):
    paths = "/etc/kubernetes/pki/ca.crt /etc/kubernetes/kubelet.yaml /etc/cni/net.d/10-trustygen.*"
    pods = cluster.sandbox.look("node").pod_range
    show = f"cat {paths} && ip route show {pods}"
    before = cluster.sh("node", f"{show} && rm {paths} && ip route del {pods}")
    assert warning(cluster, "node", "repaired", "ca.crt")
    assert cluster.sh("node", show) == before
    cluster.sh("master", "kubectl delete node node")
    cluster.rehearsal.wait_for_node("node", 120)
    recovered(cluster, "node")


def test_an_image_with_an_empty_program_is_loaded_again(cluster):
    """As a power cut leaves one that an earlier version had loaded."""
    programs = 'find "/var/lib/$RUNTIME" -path "*/usr/local/bin/kube-proxy" -type f ! -path "*/merged/*"'
    output(cluster, "node", f'for file in $({programs}); do rm "$file" && install -m 755 /dev/null "$file"; done')
    cluster.reboot("node", power_cut=True)
    assert warning(cluster, "node", "restarted", "an image was broken")
    recovered(cluster, "node")
    assert output(cluster, "node", f"{programs} -empty") == ""


def test_no_report_was_lost_to_the_rate_limit(cluster):
    statuses = {request["status"] for request in cluster.sandbox.requests("metadata") if request["method"] == "PUT"}
    assert statuses == {200}


def archived(cluster):
    with tarfile.open(cluster.folder / "logs.tar.gz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}
