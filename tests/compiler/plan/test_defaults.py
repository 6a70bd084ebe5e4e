"""What every cluster has with no option set, and the warnings about settings that open or endanger it."""

import json
import shlex
import shutil
import subprocess

import pytest
import yaml

import trustygen
from tests.compiler.plan.test_host import AUDIT, pod, variables
from tests.output import released

NO_BALANCER = "node.kubernetes.io/exclude-from-external-load-balancers=true"
PROXY = "/etc/trustygen/kube-proxy.manifest"


def test_every_static_pod_has_the_priority_of_its_class(project):
    specs = [yaml.safe_load(file.content)["spec"] for path, file in released("master").items() if ".manifest" in path]
    assert [(spec["priorityClassName"], spec["priority"]) for spec in specs] == [
        ("system-node-critical", 2000001000)
    ] * 5


@pytest.mark.parametrize("mode", [None, "ipvs"])
def test_kube_proxy_is_told_its_mode(project, mode):
    files = released("node", *([f"components.kube-proxy.flags.proxy-mode={mode}"] if mode else []))
    command = yaml.safe_load(files[PROXY].content)["spec"]["containers"][0]["command"]
    assert [word for word in command if "proxy-mode" in word] == [f"--proxy-mode={mode or 'iptables'}"]
    files = released("node", f"components.kube-proxy.config={{{f'mode: {mode}' if mode else 'oomScoreAdj: 0'}}}")
    assert json.loads(files["/etc/kubernetes/kube-proxy.yaml"].content)["mode"] == (mode or "iptables")


@pytest.mark.parametrize(
    ("flags", "limits"),
    [
        ("audit-log-path: /var/log/kubernetes/a.log", ["maxbackup=10", "maxsize=100"]),
        ("audit-log-path: /var/log/kubernetes/a.log, audit-log-maxsize: 5", ["maxbackup=10", "maxsize=5"]),
        ("audit-log-path: /var/log/kubernetes/a.log, audit-log-maxage: 365", ["maxage=365", "maxsize=100"]),
        ("audit-log-path: '-'", []),
    ],
)
def test_an_audit_log_is_rotated_unless_the_user_sets_a_limit(project, flags, limits):
    project.spec(AUDIT % flags)
    assert trustygen.check() == []
    command = pod(released("master"))["containers"][0]["command"]
    assert sorted(word.removeprefix("--audit-log-") for word in command if "audit-log-max" in word) == limits


@pytest.mark.parametrize("overrides", [(), ("kubernetes=1.17",), ("components.kubelet.flags.node-labels=a=b",)])
def test_masters_stay_out_of_the_cloud_controllers_balancers(project, overrides):
    for name in ("master", "node"):
        words = shlex.split(released(name, *overrides)["/etc/trustygen/kubelet.command"].content.decode())
        assert any(NO_BALANCER in word for word in words if word.startswith("--node-labels=")) == (name == "master")


@pytest.mark.parametrize(
    ("override", "ports"),
    [
        ("name=a", "10248-10259,30000-32767"),
        ("components.kubelet.config.port=40000", "10248-10259,40000,30000-32767"),
        ("components.kube-apiserver.flags.service-node-port-range=40000+99", "10248-10259,40000-40099"),
        ("components.kube-apiserver.flags.service-node-port-range=80-65535", "10248-10259"),
        ("host.sysctls={net.ipv4.ip_local_port_range: 30000 33000}", "10248-10259"),
    ],
)
def test_ports_are_reserved_but_never_most_of_the_outgoing_ones(project, override, ports):
    assert variables(released("node", override))["RESERVED_PORTS"] == ports
    assert variables(released("master", override))["RESERVED_PORTS"] == f"2379-2382,6443-6444,{ports}"


@pytest.mark.skipif(not shutil.which("perl"), reason="needs perl")
def test_needrestart_passes_over_every_job_and_nothing_else(project):
    project.spec("os: noble\njobs: [{name: my-own, kind: service, run: a}]")
    files = released("master")
    ours = [path.rpartition("/")[2] for path in files if path.endswith(".service")]
    ask = "%o = %{$nrconf{override_rc}}; for $rc (@ARGV) { for (keys %o) { print qq($rc ) if $rc =~ $_ && !$o{$_} } }"
    script = files["/etc/needrestart/conf.d/trustygen.conf"].content.decode() + ask
    skipped = subprocess.check_output(["perl", "-e", script, *ours, "ssh.service", "my-own2.service"], text=True)
    assert {"my-own.service", "kubelet.service", "containerd.service"} <= set(ours)
    assert skipped.split() == ours


def test_networkd_leaves_routes_and_rules_alone(project):
    lines = released("node", "os=noble")["/etc/systemd/networkd.conf.d/trustygen.conf"].content.decode().splitlines()
    assert lines[1:] == ["[Network]", "ManageForeignRoutes=no", "ManageForeignRoutingPolicyRules=no"]


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ("components:\n  kube-apiserver: {flags: {authorization-mode: 'Node,RBAC,AlwaysAllow'}}", "always-allow"),
        ("components:\n  kubelet: {config: {authorization: {mode: AlwaysAllow}}}", "always-allow"),
        ("pools:\n  a: {components: {kubelet: {flags: {authorization-mode: AlwaysAllow}}}}", "always-allow"),
        ("gce:\n  api_networks: [10.0.0.0/8, 0.0.0.0/0]", "open-api"),
        ("gce:\n  api_networks: [0.0.0.0/1, 128.0.0.0/1]", "open-api"),
        ("gce: {zone: us-central1-a}\nmaster: {count: 3}", "masters-in-one-zone"),
        ("master: {count: 3}\ngce: {zones: [us-central1-a, us-central1-b]}", "masters-in-one-zone"),
    ],
)
def test_a_risky_setting_is_warned_of_at_its_line(project, spec, code):
    project.spec(spec)
    assert [(f.severity, f.origin.line) for f in trustygen.check() if f.code == code] == [("warning", 2)]


def test_three_zones_and_a_narrow_range_are_not(project):
    project.spec("master: {count: 3}\ngce: {zones: [a-b1-a, a-b1-b, a-b1-c], api_networks: [203.0.113.0/24]}")
    assert trustygen.check() == []
