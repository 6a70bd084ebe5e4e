"""Static pods and add-ons, as a user meets their findings."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.checks.pod_cases import CASES, Case, cluster_spec, manifest
from trustygen.compiler.checks.pods import check as pods
from trustygen.compiler.machine_types import machine_size
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.spec.load import read_spec


def findings(project, spec="", *, pool="default", **files):
    """Those of the pod checks alone. Each keyword is a static pod's file."""
    for name, text in files.items():
        project.write(f"{name}.yaml", text)
    listed = yaml.safe_dump({"pods": [{"file": f"{name}.yaml"} for name in files]}) if files else ""
    project.spec(f"{spec}\n{listed}")
    cluster, problems = read_spec((), ())
    assert cluster, problems
    return list(
        pods.check_plan(cluster, Planner(cluster).plan(cluster.node_groups[pool] if pool else cluster.masters[0]))
    )


def pod(name="a", **more):
    return manifest(name, Case(**more), 23)


def brief(found):
    return [(finding.severity, finding.code) for finding in found]


@pytest.mark.parametrize(
    ("name", "minor"), [(name, minor) for name, case in CASES.items() for minor in {case.minors[0], case.minors[-1]}]
)
def test_each_case_gets_its_verdict(project, name, minor):
    case = CASES[name]
    errors = [f for f in findings(project, cluster_spec(minor), a=manifest(name, case, minor)) if f.severity == "error"]
    assert [finding.code for finding in errors] == ([case.code] if case.code else [])
    for finding in errors:
        assert case.says in f"{finding.message} {finding.hint}"
        assert finding.origin.file == "a.yaml"


@pytest.mark.parametrize("minor", range(17, 38))
def test_the_built_in_pods_are_clean(project, minor):
    assert findings(project, cluster_spec(minor), pool=None) == []


def test_a_finding_points_at_the_templates_line(project):
    project.spec("pods: [{file: a.yaml, roles: [node]}]")
    project.write("a.yaml", "{# two lines\nof comment #}\n" + pod(spec="{nodeSelector: {gpu: 'true'}}"))
    report = project.json("build", "--role", "node")
    [finding] = report["findings"]
    assert (report["status"], finding["code"]) == (1, "node-affinity")
    assert (project.folder / "a.yaml").read_text().splitlines()[finding["line"] - 1].strip() == "gpu: 'true'"


def test_affinity_is_judged_per_pool(project):
    spec, text = "pools: {a: {labels: {gpu: 'yes'}}, b: {}}", pod(spec="{nodeSelector: {gpu: 'yes'}}")
    assert findings(project, spec, pool="a", a=text) == []
    assert "the pool b" in findings(project, spec, pool="b", a=text)[0].message


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ("{nodeSelector: {kubernetes.io/hostname: one}}", "node-affinity"),
        ("{nodeName: one}", "node-name"),
        ("{hostUsers: false}", "pod-field-version"),
    ],
)
def test_what_may_be_harmless_is_a_warning(project, spec, code):
    assert brief(findings(project, a=pod(spec=spec))) == [("warning", code)]


@pytest.mark.parametrize(
    ("other", "collides"),
    [
        ({"container": "{ports: [{containerPort: 81, hostPort: 9100}]}"}, True),
        ({"container": "{ports: [{containerPort: 9100}]}", "spec": "{hostNetwork: true}"}, True),
        ({"container": "{ports: [{containerPort: 9100}]}"}, False),
        ({"container": "{ports: [{containerPort: 81, hostPort: 9100, protocol: UDP}]}"}, False),
        ({"container": "{ports: [{containerPort: 81, hostPort: 9100, hostIP: 127.0.0.2}]}"}, False),
    ],
)
def test_host_ports(project, other, collides):
    first = pod(container="{ports: [{containerPort: 80, hostPort: 9100, hostIP: 127.0.0.1}]}")
    messages = [finding.message for finding in findings(project, a=first, b=pod("b", **other))]
    assert messages == ["NodePorts: default/a and default/b both want host port 9100/TCP"] * collides


@pytest.mark.parametrize(
    ("port", "pool", "listener"), [(10250, "default", "kubelet"), (2379, None, "etcd"), (2379, "default", None)]
)
def test_a_port_that_a_component_listens_on(project, port, pool, listener):
    project.write("a.yaml", pod(spec="{hostNetwork: true}", container=f"{{ports: [{{containerPort: {port}}}]}}"))
    found = findings(project, "pods: [{file: a.yaml, roles: [master, node]}]", pool=pool)
    expected = [f"default/a wants host port {port}/TCP, where {listener} listens"] if listener else []
    assert [finding.message for finding in found] == expected


def test_a_key_that_is_given_twice(project):
    text = pod() + "    env:\n    - name: A\n      value: a\n      name: B\n"
    [finding] = findings(project, a=text)
    assert (finding.code, finding.origin.line) == ("repeated-pod-field", text.count("\n"))
    assert findings(project, a=pod() + "    env: [&a {name: A, value: a}, {<<: *a, name: B}]\n") == []


def test_two_pods_of_one_name(project):
    assert brief(findings(project, a=pod(), b=pod())) == [("error", "duplicate-name")]
    assert findings(project, a=pod(), b=pod(metadata="{namespace: other}")) == []


def test_a_misspelt_required_field_is_one_finding(project):
    [finding] = findings(project, a=pod().replace("image:", "imgae:"))
    assert finding.hint == "did you mean image?"


def test_references_are_refused_on_old_versions_too(project):
    text = pod(spec="{volumes: [{name: a, configMap: {name: a}}], nodeSelector: {secret: x}}")
    assert brief(findings(project, a=text)) == [("error", "static-pod-reference")]


def test_a_request_without_its_unit_is_blamed_on_the_spec(project):
    [finding] = findings(project, "components:\n  kube-proxy:\n    cpurequest: 100")
    assert (finding.origin.file, finding.origin.line) == ("cluster.yaml", 3)
    assert finding.message.startswith("OutOfcpu") and "100m?" in finding.hint


@pytest.mark.parametrize(
    ("kubelet", "asked", "verdict"),
    [
        ("{}", "cpu: 1830m", []),
        ("{}", "cpu: 1831m", ["error"]),
        ("{flags: {kube-reserved: null}}", "cpu: 1900m", []),
        ("{flags: {kube-reserved: null}}", "cpu: 1901m", ["error"]),
        ("{flags: {kube-reserved: cpu=1m}}", "cpu: 1900m", ["error"]),
        ("{config: {systemReserved: {cpu: 1m}}}", "cpu: 1900m", ["error"]),
        ("{flags: {system-reserved: cpu=0}, config: {systemReserved: {cpu: 1m}}}", "cpu: 1900m", []),
        ("{flags: {reserved-cpus: '0'}}", "cpu: 1", ["error"]),
        ("{}", "memory: 6Gi", []),
        ("{}", "memory: 7Gi", ["warning"]),
        ("{}", "memory: 7300Mi", ["error"]),
        ("{flags: {eviction-hard: memory.available<25%}}", "memory: 7Gi", ["error"]),
        ("{flags: {max-pods: 1}}", "cpu: 0", ["error"]),
    ],
)
def test_reservations(project, kubelet, asked, verdict):
    spec = f"components: {{kube-proxy: {{cpurequest: 100m}}, kubelet: {kubelet}}}"
    found = findings(project, spec, a=pod(container=f"{{resources: {{requests: {{{asked}}}}}}}"))
    assert brief(found) == [(severity, "pod-does-not-fit") for severity in verdict]


def test_an_unknown_machine_type_matters_only_for_large_requests(project):
    spec = "pools: {default: {machine_type: a9-highgpu-1g}}"
    assert findings(project, spec) == []
    large = pod(container="{resources: {requests: {cpu: 8}}}")
    assert brief(findings(project, spec, a=large)) == [("warning", "pod-does-not-fit")]


@pytest.mark.parametrize(
    ("name", "cpus", "gib"),
    [("e2-small", 2, 2), ("n1-standard-4", 4, 15), ("n2-custom-6-3072-ext", 6, 3), ("c3-highmem-8", 8, 64)],
)
def test_machine_sizes(name, cpus, gib):
    assert machine_size(name) == (cpus, gib * 2**30)


def test_a_gate_allows_sidecars_in_1_28(project):
    spec = cluster_spec(28) + "components: {kubelet: {feature_gates: {SidecarContainers: true}}}"
    assert findings(project, spec, a=manifest("a", CASES["gated-sidecar"], 28)) == []


def test_addons_need_only_be_objects(project):
    good = "{apiVersion: example.com/v1, kind: Anything, metadata: {name: a}, odd: 1}"
    project.write(
        "x.yaml", f"{good}\n---\n{{apiVersion: v1, kind: List, items: [{good}]}}\n---\n{{kind: A}}\n---\nword"
    )
    found = findings(project, "addons: [x.yaml]", pool=None)
    assert [(finding.code, finding.origin.line) for finding in found] == [
        *(("invalid-addon", n) for n in (5, 5, 7)),
        ("not-json", 1),
    ]


def _slots(value):
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    return [slot for key in keys for slot in [(value, key), *_slots(value[key])]]


@given(st.sampled_from(sorted(CASES)), st.data())
def test_no_value_anywhere_crashes_the_checks(project, name, data):
    document = yaml.safe_load(manifest(name, CASES[name], 34))
    parent, key = data.draw(st.sampled_from(_slots(document)))
    parent[key] = data.draw(st.sampled_from([None, "", "x", -1, 1e30, True, [], [None], [[]], {}, {1: 2}, b"\0"]))
    found = findings(project, cluster_spec(34), a=yaml.safe_dump(document))
    assert all(finding.origin.file == "a.yaml" for finding in found)


def test_a_number_too_long_for_python_is_refused_as_any_other(project):
    digits = "7" * 5000
    project.write("a.yaml", pod(spec=f"{{priority: '0o{digits}'}}"))
    project.spec(f"pods: [a.yaml]\ncomponents: {{etcd: {{flags: {{quota-backend-bytes: '{digits}'}}}}}}")
    assert {finding["code"] for finding in project.json("check")["findings"]} == {"pod-value-type", "bad-flag-value"}
