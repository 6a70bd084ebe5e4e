"""examples/production behind a real proxy, and then changed in place. The tests share a cluster, and run in order."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from tests.boot.cluster import BOTH, BootedCluster, skip_unless_host_can, until
from tests.boot.faults import failure, output, reported, starts, warning
from tests.boot.systems import SPECS, both
from trustygen.artifacts.system_programs import find_tool
from trustygen.errors import MachineError
from trustygen.lab.rehearse.hub import PROXY_LOG

pytestmark = pytest.mark.boot

EXAMPLE = Path(__file__).parents[2] / "examples/production"
FILES = {str(path.relative_to(EXAMPLE)): path.read_bytes() for path in EXAMPLE.rglob("*") if path.is_file()}
API_SERVER = "pgrep -x kube-apiserver"
STORED = "grep -rac {} /mnt/master-pd/etcd/member/wal | grep -v :0$ | wc -l"


def example(name):
    return yaml.safe_load(FILES[name])


@pytest.fixture(scope="module")
def site():
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=EXAMPLE / "files")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module", params=both("bookworm"))
def cluster(request, site, tmp_path_factory):
    skip_unless_host_can()
    if not find_tool("tinyproxy"):
        pytest.skip("needs tinyproxy")
    spec = example("cluster.yaml") | example("layers/remote-addon.yaml") | SPECS[request.param]
    spec["addons"] = [*example("cluster.yaml")["addons"], spec["addons"][-1] | {"url": f"{site}/limits.yaml"}]
    spec["host"] |= example("layers/proxy.yaml")["host"]
    with BootedCluster.open(tmp_path_factory.mktemp("production"), json.dumps(spec), FILES) as cluster:
        cluster.spec = spec
        for machine in BOTH:
            cluster.boot(machine)
        cluster.wait()
        yield cluster


def inject(cluster, *machines, spec=None, files=None):
    cluster.inject(*machines, spec=yaml.safe_dump(spec or cluster.spec), files=files)


def kubectl(cluster, arguments):
    return cluster.sh("master", f"kubectl {arguments}")


def addons_of(cluster, *unsettled):
    def are_settled(status):
        return status.report.addons and all(a.state != "pending" or a.name in unsettled for a in status.report.addons)

    return {addon.name: addon for addon in reported(cluster, "master", are_settled).report.addons}


def test_the_cluster_works_through_the_proxy(cluster):
    cluster.verify()
    asked = (cluster.sandbox.state / PROXY_LOG).read_text()
    assert all(part in asked for part in ("/artifacts/", "/releases/", "/limits.yaml"))
    assert not any(part in asked for part in ("computeMetadata", ":6443", ":10250"))
    for process in (f"$({API_SERVER})", "$(job_pid $RUNTIME)"):
        assert "HTTPS_PROXY=http://" in output(cluster, "master", f"tr '\\0' ' ' </proc/{process}/environ")


def test_host_settings_jobs_and_secret_files_are_in_force(cluster):
    sysctls = "cat /proc/sys/net/core/somaxconn /proc/sys/net/ipv4/tcp_keepalive_time"
    assert [cluster.sh(machine, sysctls).split() for machine in BOTH] == [["4096", "7200"], ["4096", "300"]]
    cluster.sh("node", "openssl verify -CAfile /etc/ssl/certs/ca-certificates.crt /etc/trustygen/ca-certificates.pem")
    assert cluster.sh("node", "stat -c %a /var/scratch /var/lib/kubelet/config.json").split() == ["1777", "600"]
    assert cluster.run("master", "ls /var/scratch || ls /var/lib/kubelet/config.json").returncode
    assert cluster.sh("node", "cat /var/log/disk-report.log").endswith(" /")
    (job,) = reported(
        cluster, "node", lambda status: [j for j in status.report.jobs if j.state == "running"]
    ).report.jobs
    assert (job.name, job.restarts) == ("disk-report", 0)
    assert kubectl(cluster, "get node node -o jsonpath={.status.capacity.pods}") == "32"
    until(lambda: cluster.run("node", "test -s /var/scratch/heartbeat").returncode == 0, what="the static pod")
    assert cluster.sh("master", "head -c 16 /mnt/master-pd/audit/audit.log") == '{"kind":"Event",'


def test_addons_are_applied_whatever_their_size_and_source(cluster):
    assert {addon.state for addon in addons_of(cluster).values()} == {"applied"}
    assert len(kubectl(cluster, "-n search get configmap shards -o yaml")) > 262_144
    assert kubectl(cluster, "-n shop get limitrange -o name") == "limitrange/defaults"
    nodes = kubectl(cluster, "-n kube-system get pods -l k8s-app=kube-dns -o jsonpath={.items[*].spec.nodeName}")
    assert sorted(nodes.split()) == ["master", "node"]


def test_kubelet_serves_a_certificate_that_the_cluster_signed(cluster):
    address = cluster.sandbox.look("node").address
    asked = f"curl -s -o /dev/null --cacert /etc/kubernetes/pki/ca.crt https://{address}:10250/"
    until(lambda: cluster.run("master", asked).returncode == 0, what="a signed certificate")
    logs = "kubectl -n kube-system logs heartbeat-node"  # an old kubelet lists a static pod only at its next sync
    until(lambda: cluster.run("master", logs).returncode == 0, 180, "the pod's log")


def test_secrets_are_encrypted_and_have_no_copy_outside_the_private_folders(cluster):
    kubectl(cluster, "create secret generic word --from-literal=word=xyzzyplugh")
    assert [cluster.sh("master", STORED.format(text)) for text in ("xyzzyplugh", "k8s:enc:secretbox")] == ["0", "1"]
    cluster.wait_for_cloud_init("master")
    key = "$(sed -n 's/^ca.key //p' /mnt/master-pd/secrets | cut -c 60-120)"
    search = (
        f'grep -rlsF -D skip "{key}" /run/cloud-init /run/trustygen /var/lib/cloud /var/log /tmp /mnt/master-pd/secrets'
    )
    copies = cluster.run("master", f"{search} | xargs stat -c %n=%a").stdout.split()
    assert copies == ["/run/trustygen/pki=600", "/mnt/master-pd/secrets=600"]


@pytest.mark.any_system
def test_a_broken_audit_policy_restarts_its_reader_and_is_rolled_back(cluster):
    inject(cluster, "master", files={"files/audit.yaml": FILES["files/audit.yaml"].replace(b"Metadata", b"Loud")})
    with pytest.raises(MachineError) as caught:
        cluster.wait("master")
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    assert (error.code, "Loud" in error.message, "not well" in error.message) == ("update-rolled-back", True, False)
    assert kubectl(cluster, "get secret word -o name") == "secret/word"


def test_an_update_prunes_reruns_and_relabels(cluster):
    spec, pool = cluster.spec, cluster.spec["pools"]["web"]
    spec["pillar"]["teams"] = ["search"]
    spec["addons"] = ["addons/"]
    spec["jobs"] = [spec["jobs"][0] | {"run": ["install", "-d", "/var/scratch/more"]}]
    pool |= {"labels": {"team": "shop"}, "taints": ["team=shop:PreferNoSchedule"], "host": {}}
    pool["components"]["kubelet"]["config"] |= {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "500m"}}
    kubectl(cluster, "-n shop create configmap theirs")
    runtime_starts = starts(cluster, "node", "$RUNTIME")
    inject(cluster, *BOTH, files=FILES)
    cluster.wait()

    assert warning(cluster, "master", "addon-left", "Namespace shop")
    assert set(kubectl(cluster, "-n shop get limitrange,configmap -o name").split()) - {
        "configmap/kube-root-ca.crt"
    } == {"configmap/theirs"}
    cluster.sh("node", "test -d /var/scratch/more && ! pgrep -x disk-report && grep static /var/lib/kubelet/cpu*state")
    assert cluster.sh("node", "cat /proc/sys/net/ipv4/tcp_keepalive_time") == "7200"
    assert starts(cluster, "node", "$RUNTIME") == runtime_starts
    declared = "get node node -o jsonpath='{.metadata.labels.team}/{.metadata.labels.tier}/{.spec.taints[*].key}'"
    until(lambda: kubectl(cluster, declared) == "shop//team", what="the Node's labels and taints")


CHART = {
    "shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
    "shop/templates/settings.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}",
    "shop/templates/hook.yaml": """
        apiVersion: batch/v1
        kind: Job
        metadata: {name: migrate, annotations: {helm.sh/hook: pre-install}}
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: migrate
                  image: registry.k8s.io/e2e-test-images/busybox:1.36.1-1
                  command: [sh, -c, 'test -n "$word"']
                  envFrom: [{secretRef: {name: login}}]
    """,
    "guard.yaml": """
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingWebhookConfiguration
        metadata: {name: guard}
        webhooks:
          - name: all.example.com
            sideEffects: None
            admissionReviewVersions: [v1]
            clientConfig: {service: {name: absent, namespace: default}}
            rules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [configmaps]}]
    """,
    "refused.yaml": "apiVersion: v1\nkind: Service\nmetadata: {name: bad}\nspec: {type: Odd, ports: [{port: 80}]}",
}


@pytest.mark.any_system
@pytest.mark.usefixtures("renderers")
def test_a_chart_is_installed_and_kept_despite_a_refused_object_and_a_locking_webhook(cluster):
    own = [{"secret": "login", "keys": {"word": "word"}, "namespace": "web"}, {"chart": "shop", "namespace": "web"}]
    earlier = cluster.spec["addons"]
    inject(
        cluster, "master", spec=cluster.spec | {"addons": [*earlier, *own, "refused.yaml", "guard.yaml"]}, files=CHART
    )
    with pytest.raises(MachineError) as caught:
        cluster.wait("master")
    assert [(finding.code, "Odd" in finding.message) for finding in caught.value.findings] == [("addons-failed", True)]

    cluster.spec["addons"] = [*earlier, *own]
    inject(cluster, "master")
    cluster.wait("master")
    until(lambda: cluster.run("master", "kubectl -n web delete configmap shop").returncode == 0, what="the chart")
    assert kubectl(cluster, "-n web get job migrate -o jsonpath={.status.succeeded}") == "1"
    cluster.sh("master", "flock /run/trustygen/locks/kube-addons true; sh /opt/trustygen/keep-addons.sh")
    assert kubectl(cluster, "-n web get configmap shop -o name") == "configmap/shop"
    status = warning(cluster, "master", "addon-restored", "ConfigMap shop")
    assert {addon.state for addon in status.report.addons} == {"applied"}
    assert any(addon.pods_ready for addon in status.report.addons if addon.name == "coredns")


@pytest.mark.lengthy
def test_a_new_service_starts_in_an_update_and_after_a_reboot_a_failing_task_names_itself(cluster):
    script = "test ! -e /srv/refuse || { echo no cache today; exit 3; }"
    cluster.spec["jobs"] = [
        {"name": "warm", "kind": "task", "run": ["sh", "-c", script], "before": "kubelet"},
        {"name": "ship", "kind": "service", "run": ["sleep", "12345"]},
    ]
    inject(cluster, "node")
    cluster.wait("node")
    first = cluster.sh("node", "pkill -e -xf 'sleep 12345'")
    until(lambda: cluster.run("node", "pgrep -xf 'sleep 12345'").returncode == 0, what=f"a successor of {first}")

    cluster.sh("node", "touch /srv/refuse")
    cluster.reboot("node")
    assert failure(cluster, "node", "job-failed", "no cache today").step == "warm"
    cluster.sh("node", "test ! -e /run/trustygen/starts/kubelet && rm /srv/refuse")
    cluster.wait("node", fail_fast=False)
