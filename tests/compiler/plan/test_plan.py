import hashlib
import json

import pytest
import yaml

import trustygen
from tests.output import built_files, pod_command
from trustygen.compiler.targets import LAST_MINOR_WITH_DOCKER, NEWEST_MINOR, OLDEST_MINOR, OPERATING_SYSTEMS

POD = """
apiVersion: v1
kind: Pod
metadata: {name: agent}
spec:
  containers: [{name: agent, image: "example.com/agent:1"}]
"""


@pytest.mark.parametrize("minor", range(OLDEST_MINOR, NEWEST_MINOR + 1))
def test_every_system_builds_every_minor_without_a_finding(project, minor):
    systems = [name for name in OPERATING_SYSTEMS if name != "trusty" or minor <= LAST_MINOR_WITH_DOCKER]
    if minor < 19:  # elsewhere these are warned of, as they need cgroup v1
        systems = ["trusty"]
    assert [trustygen.check(overrides=[f"os={name}", f"kubernetes=1.{minor}"]) for name in systems] == [[]] * len(
        systems
    )


@pytest.mark.parametrize("folder", ["master", "node"])
def test_both_roles_have_the_promised_jobs(project, folder):
    files = built_files(project, folder)
    assert {f"/etc/init/{job}.conf" for job in ("docker", "kubelet", "kube-proxy", "kube-health-monitor")} <= set(files)
    assert ">>/var/log/kubelet.log" in files["/etc/init/kubelet.conf"]


def test_log_level_is_the_components_else_the_clusters_else_2(project):
    assert "--v=2" in pod_command(built_files(project, "master"), "kube-scheduler")
    project.spec("log_level: 4\ncomponents: {kube-apiserver: {log_level: 0}}")
    files = built_files(project, "master")
    assert "--v=0" in pod_command(files, "kube-apiserver")
    assert "--v=4" in pod_command(files, "kube-scheduler")
    assert "--v=4" in files["/etc/trustygen/kubelet.command"]
    assert "debug" not in json.loads(files["/etc/docker/daemon.json"])


def test_docker_debugs_when_asked_and_a_flag_displaces_our_option(project):
    project.spec("components: {docker: {debug: true, flags: {log-opt: max-size=1g}}}")
    config = json.loads(built_files(project)["/etc/docker/daemon.json"])
    assert config["debug"] is True
    assert "log-opts" not in config


def test_requests_override_the_states_context(project):
    project.spec("components: {kube-proxy: {cpurequest: 0.25}}")
    pod = yaml.safe_load(built_files(project)["/etc/trustygen/kube-proxy.manifest"])
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "0.25", "memory": "32Mi"}
    assert pod["spec"]["containers"][0]["securityContext"] == {"capabilities": {"add": ["NET_ADMIN"]}}


def test_pods_and_files_go_only_where_they_are_meant(project):
    project.write("agent.yaml", POD)
    project.spec("""
        pools: {default: {}, web: {}}
        pods: [{file: agent.yaml, roles: [node], pools: [web]}]
        files: [{path: /etc/motd, content: hi, roles: [master]}]
    """)
    wanted = {"/etc/kubernetes/manifests/agent.yaml", "/etc/motd"}
    assert [wanted & set(built_files(project, folder)) for folder in ("master", "node", "node-web")] == [
        {"/etc/motd"},
        set(),
        {"/etc/kubernetes/manifests/agent.yaml"},
    ]


def test_a_spec_mistake_and_two_broken_templates_come_in_one_run(project):
    project.write("a.yaml", POD.replace("agent:1", "agent:{{ tag }}"))
    project.write("b.yaml", POD + "  oops: [\n")
    project.spec("pods: [{file: a.yaml}, {file: b.yaml}]\nlog_levle: 3")
    assert {finding.origin.file for finding in trustygen.check()} == {"a.yaml", "b.yaml", "cluster.yaml"}


@pytest.mark.parametrize(
    "text", [POD + "---" + POD, "a: &a [*a]", "[" * 5000, "a: !!python/object:os.system x", "a: !!int x", "a: \x01"]
)
def test_a_manifest_that_kubelet_cannot_read_is_refused(project, text):
    project.write("a.yaml", text)
    project.spec("pods: [{file: a.yaml}]")
    assert [(finding.severity, finding.origin.file) for finding in trustygen.check()] == [("error", "a.yaml")]


def test_a_version_without_a_digest_says_how_to_give_one(project):
    project.spec("kubernetes: 1.23.99")
    (finding,) = trustygen.check()
    assert (finding.code, finding.origin.line) == ("no-digest", 1)
    assert "artifacts.kubernetes" in finding.hint


def test_a_local_artifact_is_named_by_its_content(project):
    project.write("my build.tar.gz", b"bytes")
    project.spec("kubernetes: 1.23.99\nartifacts: {kubernetes: {path: my build.tar.gz}}")
    digest = hashlib.sha256(b"bytes").hexdigest()
    line = f"kubernetes sha256:{digest} staged:artifacts/{digest}/my_build.tar.gz\n"
    assert built_files(project)["/etc/trustygen/artifacts"].startswith(line)


def changes(*overrides):
    before, after = (trustygen.build(role="master", overrides=items).bundles[0].files for items in ((), overrides))
    return {name for file in set(before) ^ set(after) for name in file.restarts}


def test_a_change_restarts_only_what_reads_it(project):
    assert changes("components.kube-scheduler.log_level=5") == {"kube-scheduler"}
    assert changes("components.kubelet.flags.max-pods=50") == {"kubelet"}
    assert changes("components.docker.debug=true") == {"docker"}
    assert changes("components.kube-proxy.config.mode=iptables") == {"kube-proxy", "kube-health-monitor"}  # a new input
    assert changes("gce.bucket=elsewhere") == set()


def test_an_image_archive_can_be_for_one_role(project):
    project.write("etcd.tar", b"image")
    project.spec("artifacts: {images: [{path: etcd.tar, roles: [master]}]}")
    assert [bundle.artifacts[-1].kind for bundle in trustygen.build().bundles] == ["image", "cni"]
    project.spec("artifacts: {cni: {path: etcd.tar, roles: [master]}}")
    assert [finding.code for finding in trustygen.check()] == ["conflicting-keys"]
