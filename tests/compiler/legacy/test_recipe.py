import io
import shlex
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.legacy.old_tree import FILES
from tests.compiler.saltbase.trees import outside_trees, write_tree
from tests.output import plan_of
from trustygen.compiler.pipeline import build_cluster, build_spec, load_cluster
from trustygen.compiler.plan.legacy.variables import OPTIONAL, describe_variables
from trustygen.lab.rehearse.fitting import without_legacy_parts

OLD = "kubernetes: '1.9'\nmanifests: tree\n"
ANY_TARBALL = f"artifacts: {{kubernetes: {{url: 'https://example.com/k.tar.gz', sha256: '{'a' * 64}'}}}}\n"


@pytest.fixture(autouse=True)
def tree(project):
    return write_tree(project.folder / "tree", FILES)


def plans(project, spec):
    project.spec(spec)
    build = build_spec()
    return [replace(plan, files=bundle.files) for plan, bundle in zip(build.plans, build.bundles, strict=True)]


def container(plan, component):
    return next(pod.document.data["spec"]["containers"][0] for pod in plan.pods if pod.component == component)


def words(plan, component):
    return shlex.split(container(plan, component)["command"][-1])


def setting(plan, name):
    return next(file.content.decode() for file in plan.files if file.path == f"/etc/trustygen/{name}")


def test_the_spec_becomes_pillar_and_grains(project):
    master, node = plans(project, OLD + "log_level: 3\nnetwork: {services: 10.8.0.0/20}\n")
    assert words(master, "kube-scheduler")[1:3] == ["--master=127.0.0.1:8080", "--v=3"]
    assert {"--secure-port=6443", "--cloud-provider="} <= set(words(master, "kube-apiserver")[3:])
    assert master.addons[0].data["spec"]["clusterIP"] == "10.8.0.10"
    assert words(node, "kube-proxy")[1] == "--master=https://10.0.0.10:6443"
    assert "kube-system etcd-server http://127.0.0.1:4001/healthz" in setting(master, "pods")
    assert "/var/log/etcd-server.log /var/log/kube-apiserver.log" in setting(master, "release.env")


def test_a_switch_may_be_a_yaml_boolean(project):
    assert plans(project, OLD + "pillar: {enable_cluster_dns: false}")[0].addons == ()


def test_component_settings_reach_the_pod_with_or_without_a_variable(project):
    components = """components:
      kube-proxy: {cpurequest: 150m}
      etcd: {cpurequest: 300m, flags: {snapshot-count: 7}}
      kube-apiserver: {cpurequest: 350m, memoryrequest: 1Gi, image: example.com/api:1, log_level: 5}
    """
    master, node = plans(project, OLD + components.rstrip())
    assert "cpu: 150m" in node.pods[0].document.rendered.text
    assert container(master, "etcd")["resources"]["requests"] == {"cpu": "300m"}
    assert words(master, "etcd")[1] == "--snapshot-count=7"
    assert container(master, "kube-apiserver")["resources"]["requests"] == {"cpu": "350m", "memory": "1Gi"}
    assert container(master, "kube-apiserver")["image"] == "example.com/api:1"
    assert "--v=5" in words(master, "kube-apiserver")
    assert "kube-apiserver" not in setting(master, "images")


@given(value=st.text(st.sampled_from([*" :#'\"\\{}%&*é<>;|,-", "a"])))
def test_any_flag_value_survives_the_shell_and_the_manifest(project, value):
    project.spec(OLD)
    cluster = load_cluster()[0]
    components = {name: replace(old, flags={"x": (value,)}) for name, old in cluster.components.items()}
    cluster = replace(cluster, components=components)
    for pool, name in ((None, "kube-apiserver"), (None, "etcd"), ("default", "kube-proxy")):
        assert f"--x={value}" in words(plan_of(cluster, pool), name)


def test_image_tags_come_from_a_local_release_tarball(project):
    with tarfile.open("release.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("kubernetes/server/bin/kube-proxy.docker_tag")
        member.size = 7
        archive.addfile(member, io.BytesIO(b"abc123\n"))
    node = plans(project, OLD + "artifacts: {kubernetes: {path: release.tar.gz}}")[1]
    assert container(node, "kube-proxy")["image"] == "gcr.io/google_containers/kube-proxy:abc123"
    assert setting(node, "images") == "kube-proxy gcr.io/google_containers/kube-proxy:abc123\n"


@pytest.mark.parametrize(
    ("version", "has", "lacks"),
    [
        ("1.1.8", "config api-servers network-plugin-dir", "node-labels node-ip kubelet-cgroups"),
        ("1.3", "config register-schedulable node-labels", "pod-manifest-path register-with-taints"),
        ("1.6", "pod-manifest-path api-servers register-with-taints anonymous-auth", "config network-plugin-dir"),
        ("1.7", "require-kubeconfig", "api-servers"),
        ("1.9", "kubeconfig", "require-kubeconfig bootstrap-kubeconfig register-schedulable"),
    ],
)
def test_kubelets_flags_suit_the_version(project, version, has, lacks):
    kubelet = plans(project, f"kubernetes: '{version}'\nmanifests: tree\n{ANY_TARBALL}")[0].daemons["kubelet"]
    names = {*kubelet.flags, *kubelet.fact_flags}
    assert (set(has.split()) - names, set(lacks.split()) & names, kubelet.config) == (set(), set(), {})


@pytest.mark.parametrize(
    ("version", "line", "says"),
    [
        ("1.9", "components: {kubelet: {config: {maxPods: 9}}}", "no configuration file"),
        ("1.9", "components: {kube-apiserver: {flags: {secure-port: null}}}", "cannot be dropped"),
        ("1.9", 'components: {kube-proxy: {flags: {master: "a\\nb"}}}', "line break"),
        ("1.5", "pools: {default: {taints: ['a=b:NoSchedule']}}", "cannot taint"),
        ("1.3", "components: {kubelet: {feature_gates: {A: true}}}", "no feature gates"),
    ],
)
def test_what_an_old_cluster_cannot_do_is_refused_at_its_line(project, version, line, says):
    project.spec(f"kubernetes: '{version}'\nmanifests: tree\n{line}\n")
    (finding,) = [f for f in project.json("check")["findings"] if f["code"] == "not-in-old-cluster"]
    assert (finding["line"], says in finding["message"]) == (3, True)


def test_an_old_tree_needs_its_version(project):
    project.spec("manifests: tree\n")
    assert "set kubernetes" in project.json("check")["findings"][0]["hint"]


def test_a_new_variable_stops_the_build_and_explain_lists_it(project, tree):
    with (tree / "salt/proxy.manifest").open("a") as stream:
        stream.write("# {{ pillar['fresh'] }} {{ pillar.get('spare', '') }}\n")
    project.spec(OLD + "components: {etcd: {cpurequest: 1}}")
    (finding,) = project.json("build", "--role", "node")["findings"]
    assert (finding["file"], finding["line"]) == ("tree/salt/proxy.manifest", 17)
    assert "set pillar.fresh in the spec" in finding["hint"]
    sources = {variable.name: variable.source for variable in describe_variables(tree, load_cluster()[0])}
    assert sources["pillar.fresh"] == ""
    assert sources["pillar.spare"] == OPTIONAL
    assert sources["pillar.shade"] == "the tree's own pillar"
    assert sources["pillar.dns_server"] == "derived from network.dns"
    assert sources["cpurequest"] == "the context in node.sls"
    assert sources["cpulimit"] == "components.etcd.cpurequest"
    assert "pillar.fresh" in project.run("explain", "--manifests", "tree").stdout


@pytest.mark.parametrize("version", ["1.2", "1.9", "1.23"])
def test_nodes_for_an_external_master(project, version):
    spec = f"kubernetes: '{version}'\nmaster: {{external: 'https://old-master'}}\nnetwork: {{mode: routes}}\n"
    (node,) = plans(project, spec)
    flags = node.daemons["kubelet"].flags
    assert (flags["cloud-provider"], flags["network-plugin"]) == (("gce",), ("kubenet",))
    assert ("bootstrap-kubeconfig" in flags) == (version != "1.2")
    proxy = container(node, "kube-proxy")
    assert {"--master=https://old-master", "--kubeconfig=/var/lib/kube-proxy/kubeconfig"} <= set(proxy["command"])
    assert ("privileged" in proxy["securityContext"]) == (version != "1.23")


def test_a_rehearsal_has_no_privileged_pod_add_on_or_cloud_provider(project):
    project.spec(OLD + "network: {mode: routes}")
    master, node = build_cluster(without_legacy_parts(load_cluster()[0])[0]).plans
    assert node.pods == ()
    assert (master.addons, "cloud-provider" in node.daemons["kubelet"].flags) == ((), False)


EVERYTHING = """pillar:
  enable_cluster_monitoring: influxdb
  enable_cluster_logging: true
  enable_node_logging: true
  logging_destination: elasticsearch
  enable_cluster_ui: true
  enable_l7_loadbalancing: glbc
  enable_dns_horizontal_autoscaler: true
  enable_node_problem_detector: daemonset
  enable_default_storage_class: true
  enable_rescheduler: true
"""


@pytest.mark.parametrize("pillar", ["", EVERYTHING], ids=["plain", "everything"])
@pytest.mark.parametrize("checkout", outside_trees())
def test_kubernetes_own_trees_build(project, checkout: Path, pillar):
    series = checkout.name[1:4]
    spec = f"kubernetes: '{series}.0'\nmanifests: '{checkout}'\n{ANY_TARBALL}{pillar}"
    master, node = plans(project, spec + "components: {kube-proxy: {cpurequest: 123m}}")
    assert {pod.component for pod in master.pods} >= {
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    }
    assert "--v=2" in words(master, "kube-scheduler")
    assert container(node, "kube-proxy")["resources"]["requests"]["cpu"] == "123m"
    assert any("dns" in addon.data["metadata"]["name"] for addon in master.addons)
    assert all(variable.source for variable in describe_variables(checkout, load_cluster()[0]))
