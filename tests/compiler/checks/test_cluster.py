"""Ranges, labels, taints, names and notes."""

import os
import subprocess
from ipaddress import IPv4Network
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.spec.reading import clean, said
from trustygen.compiler.checks.cluster.check import check_cluster, notes


def check(project, text):
    return list(check_cluster(clean(project, text)))


def pool(settings):
    return f"pools: {{a: {{{settings}}}}}"


def kubelet_flag(flag):
    return f"components: {{kubelet: {{flags: {{{flag}}}}}}}"


@pytest.mark.parametrize(
    ("text", "code", "at", "words"),
    [
        ("network: {pods: 172.20.0.0/14, services: 172.21.0.0/16}", "ranges-overlap", "services", "172.20.0.0/14"),
        ("network: {pods: 10.96.0.0/14}", "ranges-overlap", "pods", "its default, 10.96.0.0/16"),
        ("network: {services: 10.0.0.0/16}", "ranges-overlap", "services", "network.nodes"),
        ("network: {services: 169.254.0.0/16}", "ranges-overlap", "services", "metadata server"),
        ("network: {services: 10.40.0.0/20, dns: 10.96.0.10}", "unusable-address", "dns", "10.40.0.0/20"),
        ("network: {dns: 10.96.0.1}", "unusable-address", "dns", "API's own Service"),
        ("network: {dns: 10.96.255.255}", "unusable-address", "dns", "edge"),
        ("network: {services: 10.96.0.0/29}", "unusable-address", "services", "set network.dns"),
        ("master: {address: 10.1.0.1}", "unusable-address", "address", "outside"),
        ("master: {address: 10.0.0.1}", "unusable-address", "address", "reserves"),
        ("network: {services: 10.96.0.0/30}", "range-size", "services", "too small"),
        ("{os: noble, kubernetes: 1.33, network: {services: 10.96.0.0/11}}", "range-size", "services", "too large"),
        ("network: {pods: 10.64.0.0/23}", "range-size", "pods", "a /22 or larger"),
        ("network: {pods: 10.64.0.0/25}", "range-size", "pods", "too small"),
        ("network: {mode: routes}", "no-route", "mode", "cloud provider"),
        ("pools: {a: {size: 1000}, b: {size: 24}}", "range-size", "size", "need 1,025"),
        (pool("local_ssds: 1"), "unsuited-hardware", "local_ssds", "e2-standard-2 cannot"),
        (pool("machine_type: n2-standard-2, local_ssds: 3"), "unsuited-hardware", "local_ssds", "cannot"),
        (pool("accelerators: {nvidia-l4: 1}"), "unsuited-hardware", "nvidia-l4", "cannot have"),
        (pool("machine_type: n4-standard-2, boot_disk_type: pd-ssd"), "unsuited-hardware", "boot_disk_type", "boot"),
        (pool("instance: {metadata: {user-data: x}}"), "bad-instance-entry", "user-data", "reserved"),
        ("master: {instance: {labels: {trustygen-role: x}}}", "bad-instance-entry", "trustygen-role", "reserved"),
        ("gce: {zones: [us-east1-b, us-west1-b]}", "bad-zones", "zones", "not in the region"),
        ("{gce: {zones: [us-east1-b, us-east1-c]}, pools: {w: {}, w-c: {}}}", "bad-zones", "w-c", "both"),
        ("pools: {a: {size: auto, max_size: 1000}, b: {size: 999}}", "range-size", "max_size", "need 2,000"),
        ("{network: {nodes: 10.0.0.0/28}, pools: {a: {size: 12}}}", "range-size", "nodes", "12 machines, not 13"),
        (pool("labels: {kubernetes.io/role: a}"), "reserved-label", "kubernetes.io/role", "may not set"),
        (pool("labels: {node-role.kubernetes.io/a: }"), "reserved-label", "node-role.kubernetes.io/a", "exits"),
        (pool("labels: {a.k8s.io/b: c}"), "reserved-label", "a.k8s.io/b", "may not set"),
        (pool("labels: {trustygen.io/pool: b}"), "reserved-label", "trustygen.io/pool", "ours"),
        (pool("labels: {a b: c}"), "bad-label", "a b", "key"),
        (pool("labels: {Example.com/a: c}"), "bad-label", "Example.com/a", "lower case"),
        (pool("labels: {a/b/c: d}"), "bad-label", "a/b/c", "DOMAIN/NAME"),
        (pool("labels: {k: 'b,c=d'}"), "bad-label", "k", "value"),
        (pool(f"labels: {{k: {'v' * 64}}}"), "bad-label", "k", "63"),
        (kubelet_flag("node_labels: 'a=b,k8s.io/c=d'"), "reserved-label", "node_labels", "k8s.io/c"),
        (kubelet_flag("register-with-taints: a"), "bad-taint", "register-with-taints", "no effect"),
        (pool("taints: ['a=b']"), "bad-taint", "'a=b'", "no effect"),
        (pool("taints: ['a:NoShedule']"), "bad-taint", "'a:NoShedule'", "did you mean NoSchedule?"),
        (pool("taints: ['=b:NoSchedule']"), "bad-taint", "'=b:NoSchedule'", "key"),
        (pool("taints: ['a=b=c:NoSchedule']"), "bad-taint", "'a=b=c:NoSchedule'", "value"),
        (pool("taints: ['a=b:NoExecute', 'a=c:NoExecute']"), "bad-taint", "'a=c:NoExecute'", "repeats"),
        (f"name: {'n' * 42}", "name-too-long", "name", "by 1"),
        (f"pools: {{{'p' * 39}: {{}}}}", "name-too-long", "p" * 39, "64 characters"),
        (f"{{name: {'n' * 57}, pools: {{}}}}", "name-too-long", "name", "master"),
    ],
)
def test_errors(project, text, code, at, words):
    (finding,) = check(project, text)
    origin = finding.origin
    assert (finding.severity, finding.code) == ("error", code)
    assert origin.excerpt[origin.column - 1 :][: origin.length] == at
    assert words in said(finding)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("{os: noble, kubernetes: 1.18}", "needs-cgroup-v1"),
        ("gce: {egress: none}", "no-route"),
        ("cloud_provider: external", "no-cloud-controller"),
        ("{os: noble, pools: {a: {components: {docker: {debug: true}}}}}", "unused-setting"),
        ("{os: noble, components: {docker: {debug: true}}}", "unused-setting"),
        ("components: {etcd: {memoryrequest: 64m}}", "tiny-memory-request"),
        ("components: {etcd: {memoryrequest: 512}}", "tiny-memory-request"),
    ],
)
def test_warnings(project, text, code):
    assert [(finding.severity, finding.code) for finding in check(project, text)] == [("warning", code)]


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"name: {'n' * 41}",
        "pools: {a: {size: 1000}, b: {size: 23}}",
        "gce: {egress: none, network: ours}",
        pool("size: auto"),
        pool("labels: {node.kubernetes.io/a: b, x.kubelet.kubernetes.io/a: b, topology.kubernetes.io/zone: c}"),
        pool("labels: {notkubernetes.io/a: b, kubernetes.io: c, empty: , A_b.c: D}"),
        pool("taints: ['a:NoSchedule', 'a=b:NoExecute', 'node-role.kubernetes.io/x=:PreferNoSchedule']"),
        "{os: noble, network: {services: 10.96.0.0/11}}",
        "{master: {external: old}, network: {mode: routes, pods: 10.244.0.0/14, services: 10.0.0.0/16}}",
        "{manifests: ., kubernetes: 1.9, pools: {a: {labels: {kubernetes.io/role: node}}}}",
    ],
)
def test_no_false_alarm(project, text):
    assert check(project, text) == []


def test_overlap_is_found_exactly_when_an_address_is_shared(project):
    ranges = st.builds(
        lambda third, prefix: IPv4Network((f"172.16.{third}.0", prefix), strict=False),
        st.integers(0, 255),
        st.integers(16, 22),
    )

    @given(ranges, ranges)
    def check_pair(pods, services):
        codes = [finding.code for finding in check(project, f"network: {{pods: {pods}, services: {services}}}")]
        assert codes == (["ranges-overlap"] if max(pods[0], services[0]) <= min(pods[-1], services[-1]) else [])

    check_pair()


def test_end_of_life_is_a_note(project):
    assert "Ubuntu 14.04 and Kubernetes 1.23 are past" in notes(clean(project, ""))[0]
    assert "Kubernetes 1.34 is past" in notes(clean(project, "os: noble"))[0]
    assert notes(clean(project, "{os: noble, kubernetes: 1.35}")) == []


def test_more_pods_than_addresses_warns(project):
    project.spec("components:\n  kubelet:\n    flags:\n      max-pods: 300\n")
    (finding,) = project.json("check")["findings"]
    assert (finding["severity"], finding["code"], finding["line"]) == ("warning", "range-size", 4)
    assert project.json("check", "--set", "network.pod_prefix=23")["findings"] == []


LABELS = [
    *("a=b", "a=", "A_b.c=D", "example.com/a=b", "Example.com/a=b", "/a=b", "a/b/c=d", "a=-b", f"a={'b' * 64}"),
    *("kubernetes.io/role=a", "node-role.kubernetes.io/a=", "k8s.io/a=b", "notkubernetes.io/a=b", "kubernetes.io=a"),
    *("node.kubernetes.io/a=b", "a.kubelet.kubernetes.io/a=b", "node-restriction.kubernetes.io/a=b"),
    *("kubernetes.io/hostname=a", "beta.kubernetes.io/instance-type=a", "topology.kubernetes.io/zone=a"),
    *("failure-domain.beta.kubernetes.io/region=a", "topology.kubernetes.io/rack=a"),
]
TAINTS = ["a=b:NoSchedule", "a:NoExecute", "a=:PreferNoSchedule", "a=b:Never", "=b:NoSchedule", "a=b=c:NoSchedule"]


def test_verdicts_on_labels_and_taints_are_kubelets(project):
    # Older kubelets leave a malformed label for the API server to refuse.
    kubelet = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", os.devnull), "1.34/bin/kubelet")
    if not kubelet.exists():
        pytest.skip("TRUSTYGEN_TEST_BINARIES has no 1.34/bin/kubelet")
    for flag, values in (("node-labels", LABELS), ("register-with-taints", TAINTS)):
        for value in values:
            # kubelet judges its flags first, and then stops at the missing file.
            command = [kubelet, f"--{flag}={value}", "--config=missing.yaml"]
            complaint = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
            accepted = check(project, kubelet_flag(f"{flag}: '{value}'")) == []
            assert accepted == ("missing.yaml" in complaint), (value, complaint[:300])
