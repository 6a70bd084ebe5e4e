"""What `monitor.metrics` opens, and that nothing is open without it."""

import json

import pytest

import trustygen
from tests.compiler.plan.test_host import variables
from tests.output import pod_command, released

ON = "monitor.metrics=true"
OPENED = {
    "etcd": "--listen-metrics-urls=http://127.0.0.1:2381,http://{MASTER_ADDRESS}:2381",
    "kube-controller-manager": "--bind-address=0.0.0.0",
    "kube-scheduler": "--bind-address=0.0.0.0",
    "kube-proxy": "--metrics-bind-address=0.0.0.0:10249",
}


@pytest.mark.parametrize("is_on", [False, True])
def test_the_components_listen_for_the_cluster_only_with_the_key(project, is_on):
    files = released("master", *[ON] * is_on)
    texts, settings = {path: file.content.decode(errors="replace") for path, file in files.items()}, variables(files)
    assert {flag.format(**settings) in pod_command(texts, name) for name, flag in OPENED.items()} == {is_on}
    assert ("prometheus :9153" in texts["/etc/kubernetes/addons/10-coredns.yaml"]) == is_on
    assert settings.get("METRICS_PORTS") == ("10247 10249 2381 10257 10259" if is_on else None)
    assert ("10247" in settings["RESERVED_PORTS"]) == is_on


def test_it_reaches_kube_proxys_file_and_gives_way_to_the_user(project):
    for config, address in (("mode: ipvs", "0.0.0.0:10249"), ("metricsBindAddress: '127.0.0.1:9'", "127.0.0.1:9")):
        files = released("node", ON, f"components.kube-proxy.config={{{config}}}")
        assert json.loads(files["/etc/kubernetes/kube-proxy.yaml"].content)["metricsBindAddress"] == address


def test_each_of_three_masters_serves_at_its_own_address(project):
    files = released("master-2", ON, "master.count=3")
    assert OPENED["etcd"].format(**variables(files)) in files["/etc/trustygen/etcd.manifest"].content.decode()


def test_it_is_refused_where_the_components_are_not_ours(project):
    project.spec("master: {external: 'https://10.0.0.2'}\nmonitor: {metrics: true}")
    assert [
        (finding.origin.line, finding.severity) for finding in trustygen.check() if "metrics" in finding.message
    ] == [(2, "error")]
