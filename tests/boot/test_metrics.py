"""A real Prometheus, in a pod, finds and scrapes what `monitor.metrics` opens. The tests share a cluster."""

import json
import socket
import subprocess
import time
from urllib.parse import quote

import pytest

from tests.boot import registry
from tests.boot.cluster import until
from tests.boot.systems import DEFAULT, SPECS, prometheus
from trustygen.compiler.downloads import image_for

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

# The selector, port and scheme of each Service that kube-prometheus-stack 88.5.3 makes, and a metric of its target.
CHART = {
    "etcd": ({"component": "etcd"}, 2381, "http", "etcd_server_has_leader"),
    "controllers": ({"component": "kube-controller-manager"}, 10257, "https", "workqueue_depth"),
    "scheduler": ({"component": "kube-scheduler"}, 10259, "https", "scheduler_pending_pods"),
    "proxy": ({"k8s-app": "kube-proxy"}, 10249, "http", "kubeproxy_sync_proxy_rules_duration_seconds_count"),
    "coredns": ({"k8s-app": "kube-dns"}, 9153, "http", "coredns_build_info"),
}
TARGETS = {"etcd": 1, "controllers": 1, "scheduler": 1, "proxy": 2, "coredns": 2, "agent": 2}
RULES = [
    {"apiGroups": [""], "resources": ["services", "endpoints", "pods"], "verbs": ["get", "list", "watch"]},
    {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
]


def scrape_job(name, role, label, value, scheme="http"):
    return {
        "job_name": name,
        "scheme": scheme,
        "bearer_token_file": "/var/run/secrets/kubernetes.io/serviceaccount/token",
        "tls_config": {"insecure_skip_verify": True},
        "kubernetes_sd_configs": [{"role": role, "namespaces": {"names": ["kube-system"]}}],
        "relabel_configs": [{"action": "keep", "source_labels": [f"__meta_kubernetes_{label}"], "regex": value}],
    }


def objects(image, machine):
    def item(kind, name="prometheus", version="v1", **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "kube-system"}, **fields}

    jobs = [scrape_job("agent", "pod", "pod_container_port_name", "agent-metrics")]
    for name, (selector, port, scheme, _) in CHART.items():
        ports = [{"name": name, "port": port}]
        yield item("Service", name, spec={"clusterIP": "None", "selector": selector, "ports": ports})
        jobs.append(scrape_job(name, "endpoints", "endpoint_port_name", name, scheme))
    yield item("ConfigMap", data={"config": json.dumps({"global": {"scrape_interval": "5s"}, "scrape_configs": jobs})})
    yield item("ServiceAccount")
    rbac, account = "rbac.authorization.k8s.io", {"name": "prometheus", "namespace": "kube-system"}
    yield item("ClusterRole", version=f"{rbac}/v1", rules=RULES)
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "prometheus"}
    yield item(
        "ClusterRoleBinding", version=f"{rbac}/v1", roleRef=role, subjects=[{"kind": "ServiceAccount", **account}]
    )
    command = ["/program/prometheus", "--config.file=/config/config", "--storage.tsdb.path=/data"]
    volumes = [
        {"name": "program", "hostPath": {"path": "/srv"}},
        {"name": "config", "configMap": {"name": "prometheus"}},
    ]
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    container = {"name": "prometheus", "image": image, "command": command, "volumeMounts": mounts}
    spec = {"nodeName": machine, "serviceAccountName": "prometheus", "containers": [container], "volumes": volumes}
    yield item("Pod", spec=spec)


@pytest.fixture(scope="module", params=[DEFAULT, "bookworm"])
def cluster(request, rehearse_for_module):
    program = prometheus()
    runtime = "containerd" if request.param == "bookworm" else "docker"
    spec = {"monitor": {"metrics": True}, "master": {"backup": {"keep": 2}}, "components": registry.TRUSTING[runtime]}
    cluster = rehearse_for_module(SPECS[request.param] | spec)
    start_prometheus(cluster, program, "node")
    return cluster


def start_prometheus(cluster, program, machine):
    copy = "mkdir -p /srv && cat >/srv/prometheus && chmod +x /srv/prometheus"
    subprocess.run(cluster.sandbox.command(machine, ["sh", "-c", copy]), input=program.read_bytes(), check=True)
    items = list(objects(image_for("busybox", cluster.rehearsal.cluster.kubernetes), machine))
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    until(lambda: cluster.run("master", "kubectl apply -f -", stdin=listing).returncode == 0, what="Prometheus")
    cluster.prometheus = until(lambda: addresses_of(cluster, "--field-selector metadata.name=prometheus"))[0]
    until(lambda: cluster.run(machine, f"curl -fs {cluster.prometheus}:9090/-/ready").returncode == 0, 60, "Prometheus")


def addresses_of(cluster, selector):
    return cluster.sh(
        "master", f"kubectl -n kube-system get pods {selector} -o jsonpath={{.items[*].status.podIP}}"
    ).split()


def query(cluster, expression, label="job"):
    """Prometheus' answer, by one label."""
    reply = cluster.run("master", f"curl -fs 'http://{cluster.prometheus}:9090/api/v1/query?query={quote(expression)}'")
    results = json.loads(reply.stdout)["data"]["result"] if reply.stdout else []
    return {result["metric"].get(label): float(result["value"][1]) for result in results}


def test_the_node_pulls_from_artifact_registry_with_its_own_account(cluster):
    registry.pulls_with_its_own_account(cluster)


def test_prometheus_finds_and_scrapes_every_target(cluster):
    seen = {}
    until(lambda: seen.update(query(cluster, "sum by (job) (up)")) or seen == TARGETS, 150, seen)
    for job, (*_, metric) in CHART.items():
        assert job in query(cluster, metric), metric


def test_the_agent_tells_of_backups_certificates_restarts_and_repairs(cluster):
    assert until(lambda: query(cluster, "trustygen_backup_age_seconds < 600 and trustygen_backup_exists == 1"))
    end = query(cluster, "trustygen_certificate_expiry_timestamp_seconds", "file")["ca.crt"]
    said = cluster.sh("master", "openssl x509 -noout -enddate -in /etc/kubernetes/pki/ca.crt")
    assert time.gmtime(end)[:6] == time.strptime(said, "notAfter=%b %d %H:%M:%S %Y GMT")[:6]

    counters = ("monitor_repairs_total", "monitor_restarts_total", 'service_restarts_total{name="kubelet"}')

    def counts():
        return [query(cluster, f"sum(trustygen_{counter})")[None] for counter in counters]

    before = counts()
    cluster.sh("node", "rm /etc/kubernetes/kube-proxy.kubeconfig")
    cluster.sh("node", "initctl stop kubelet || systemctl stop kubelet")
    until(lambda: counts() == [count + 1 for count in before], what=f"one more than {before}")


def test_the_controller_manager_and_the_scheduler_want_a_right_to_the_metrics(cluster):
    master = cluster.sandbox.look("master").address
    login = "--cert /etc/kubernetes/pki/kube-proxy.crt --key /etc/kubernetes/pki/kube-proxy.key"
    for port in (10257, 10259):
        ask = f"curl -sk -o /dev/null -w %{{http_code}} https://{master}:{port}/metrics"
        assert [cluster.sh("node", command) for command in (ask, f"{ask} {login}")] == ["403", "403"]


def test_an_address_outside_the_cluster_reaches_no_metrics(cluster):
    """The rehearsal has no firewall, and its bucket's address is outside the cluster's ranges."""
    master, node = (cluster.sandbox.look(name).address for name in ("master", "node"))
    closed = [(master, port) for port in (2381, 10247, 10249, 10257, 10259)] + [(node, 10247), (node, 10249)]
    closed += [(address, 9153) for address in addresses_of(cluster, "-l k8s-app=kube-dns")]

    def connect(target):
        socket.create_connection(target, 10, (cluster.sandbox.settings.storage_address, 0)).close()

    with cluster.sandbox.entered():
        for target in ((master, 6443), (cluster.prometheus, 9090)):
            connect(target)
        for target in closed:
            with pytest.raises(ConnectionRefusedError):
                connect(target)
    assert "--dport 10249" in cluster.sh("node", "ip6tables -S TRUSTYGEN-METRICS")
