import base64
import json
import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trustygen.cluster.secrets.store import open_secrets
from trustygen.cluster.secrets.value import parse_value
from trustygen.compiler.kubeenv.read import parse_flags
from trustygen.compiler.pipeline import build_spec, load_cluster


def pem(word):
    return base64.b64encode(f"-----BEGIN {word}-----\n{word}\n-----END {word}-----\n".encode()).decode()


COMMON = {
    "ENV_TIMESTAMP": "2016-05-01T00:00:00+0000",
    "INSTANCE_PREFIX": "shop",
    "KUBERNETES_MASTER_NAME": "shop-master",
    "SERVER_BINARY_TAR_URL": "https://example.com/release/v1.5.7/kubernetes-server-linux-amd64.tar.gz",
    "CLUSTER_IP_RANGE": "10.244.0.0/14",
    "SERVICE_CLUSTER_IP_RANGE": "10.0.0.0/16",
    "DNS_SERVER_IP": "10.0.0.10",
    "ENABLE_CLUSTER_DNS": "true",
    "RUNTIME_CONFIG": "",
    "CA_CERT": pem("CA"),
    "KUBELET_CERT": pem("CERT"),
    "KUBELET_KEY": pem("KEY"),
    "KUBE_PROXY_TOKEN": "proxy-token-0123",
}
NODE = COMMON | {
    "KUBERNETES_MASTER": "false",
    "ZONE": "europe-west1-d",
    "NODE_LABELS": "ssd=on,tier=007",
    "KUBELET_TEST_ARGS": "--max-pods 64 --eviction-hard='memory.available<100Mi' --serialize_image_pulls --v=4",
    "EXTRA_DOCKER_OPTS": """--insecure-registry a:5000 --insecure-registry=b --label="team=it's ours" -s overlay""",
    "SOMETHING_OF_OURS": "private-words",
}
MASTER = COMMON | {
    "KUBERNETES_MASTER": "true",
    "NUM_NODES": "5",
    "KUBE_PASSWORD": "the-password",
    "MASTER_KEY": pem("MASTER"),
    "APISERVER_TEST_LOG_LEVEL": "--v=6",
    "KUBELET_TEST_ARGS": "--max-pods=9",
}


def kube_env(values):
    return "".join(f"{key}: '{value.replace(chr(39), chr(39) * 2)}'\n" for key, value in values.items())


def described(values):
    return {
        "machineType": "https://www.googleapis.com/compute/v1/projects/shop-1234/zones/z/machineTypes/n1-standard-4",
        "selfLink": "https://www.googleapis.com/compute/v1/projects/shop-1234/zones/z/instances/i",
        "metadata": {
            "items": [{"key": "startup-script", "value": "#!"}, {"key": "kube-env", "value": kube_env(values)}]
        },
    }


def imported(project, *arguments, **files):
    for name, content in files.items():
        project.write(name, content if isinstance(content, (str, bytes)) else kube_env(content))
    return project.json("import", "kube-env", *files, *arguments)


def test_the_result_builds_nodes_for_that_master(project):
    assert imported(project, master=MASTER, node=NODE)["status"] == 0
    build = build_spec()
    cluster, (node,) = build.cluster, build.plans
    assert (cluster.name, str(cluster.kubernetes), cluster.api_server) == ("shop", "v1.5.7", "https://shop-master")
    assert (cluster.pools["default"].size, cluster.pools["default"].labels) == (5, {"ssd": "on", "tier": "007"})
    assert cluster.components["kube-apiserver"].log_level == 6
    assert cluster.pillar["enable_cluster_dns"] == "true"
    kubelet = {"max-pods": "64", "eviction-hard": "memory.available<100Mi", "serialize-image-pulls": "true", "v": "4"}
    assert {name: node.daemons["kubelet"].flags[name][0] for name in kubelet} == kubelet
    assert node.daemons["docker"].flags == {
        "insecure-registry": ("a:5000", "b"),
        "label": ("team=it's ours",),
        "storage-driver": ("overlay",),
    }


def test_credentials_go_to_the_secrets_folder_and_only_a_nodes_to_nodes(project):
    report = imported(project, master=MASTER | {"SCHEDULER_TEST_ARGS": "--x=the-password"}, node=NODE)
    shown = Path("cluster.yaml").read_text() + json.dumps(report)
    for secret in (pem("KEY"), pem("CA"), pem("MASTER"), "proxy-token-0123", "the-password", "private-words"):
        assert secret not in shown
    cluster = load_cluster()[0]
    sent = parse_value(open_secrets(cluster, Path("secrets")).value_for(cluster, cluster.groups[-1]))
    assert sent.keys() == {"ca.crt", "kubelet.crt", "kubelet.key", "kube-proxy-token"}
    assert sent["kubelet.key"] == base64.b64decode(pem("KEY"))
    assert report["credentials"]["master"] == ["kube-password", "master-key"]


def test_every_key_is_accounted_for(project):
    report = imported(project, master=MASTER, node=NODE)
    reasons = {entry["key"]: entry["reason"] for entry in report["not_carried"]}
    assert reasons.keys() == {
        *("ENV_TIMESTAMP", "KUBERNETES_MASTER", "RUNTIME_CONFIG", "SOMETHING_OF_OURS", "KUBELET_TEST_ARGS of master"),
        "SERVER_BINARY_TAR_URL",
    }
    text = Path("cluster.yaml").read_text()
    assert all(f"{key}: {reason}" in text for key, reason in reasons.items())


@pytest.mark.parametrize(
    "content",
    [
        yaml.safe_dump(described(NODE)),
        json.dumps(described(NODE), indent=2),
        json.dumps({"properties": described(NODE)}),
        kube_env(NODE).replace("\n", " "),
        kube_env(NODE).replace("\n", "\r\n").encode("utf-16"),
        "ZONE: 'us-east1-b'\n" + kube_env(NODE),
    ],
    ids=["describe", "json", "template", "console", "powershell", "twice"],
)
def test_ways_of_saving_it(project, content):
    assert imported(project, node=content)["status"] == 0
    cluster = load_cluster()[0]
    assert (cluster.gce.zone, cluster.components["docker"].flags["label"]) == ("europe-west1-d", ("team=it's ours",))


def test_a_description_gives_the_project_and_the_machine_type(project):
    imported(project, node=json.dumps(described(NODE)))
    cluster = load_cluster()[0]
    assert (cluster.gce.project, cluster.pools["default"].machine_type) == ("shop-1234", "n1-standard-4")


def test_a_version_that_no_key_gives_is_guessed_aloud_or_stated(project):
    staged = NODE | {"SERVER_BINARY_TAR_URL": "https://example.com/devel/k.tar.gz", "ENABLE_RESCHEDULER": "true"}
    assert imported(project, node=staged)["findings"][0]["code"] == "version-guessed"
    assert load_cluster()[0].kubernetes.minor == 4
    assert imported(project, "--force", "--set", "kubernetes=1.9", node=staged)["findings"] == []
    assert load_cluster()[0].kubernetes.minor == 9


@pytest.mark.parametrize(
    ("files", "says", "line"),
    [
        ({"node": NODE | {"KUBELET_KEY": "REDACTED-secret"}}, "KUBELET_KEY is not", 12),
        ({"node": NODE | {"CLUSTER_IP_RANGE": "10.244"}}, "CLUSTER_IP_RANGE", 5),
        ({"node": NODE | {"KUBELET_TEST_ARGS": "--a='b"}}, "never closed", 17),
        ({"node": NODE | {"CA_CERT": ""}}, "CA_CERT", None),
        ({"node": NODE, "master": MASTER | {"CA_CERT": pem("OTHER")}}, "two clusters", 10),
        ({"node": "A: 'x'\nB: 'secret' }"}, "not YAML", 2),
        ({"node": "[" * 5000}, "not YAML", 1),
        ({"node": ""}, "no kube-env", 1),
        ({"node": "metadata: {items: []}"}, "no kube-env", None),
        ({"node": "A: 'b'"}, "KUBERNETES_MASTER_NAME", None),
    ],
)
def test_bad_input_writes_nothing_and_quotes_no_secret(project, files, says, line):
    report = imported(project, **files)
    (finding,) = report["findings"]
    assert (report["status"], says in finding["message"], finding["line"]) == (1, True, line)
    assert "secret" not in project.run("import", "kube-env", *files).stderr
    assert sorted(path.name for path in Path().iterdir()) == sorted(files)


def test_an_existing_spec_is_kept(project):
    project.spec("name: mine\n")
    assert imported(project, node=NODE)["status"] == 1
    assert (Path("cluster.yaml").read_text(), Path("secrets").exists()) == ("name: mine\n", False)


@given(st.dictionaries(st.from_regex(r"[a-z][a-z-]{1,8}", fullmatch=True), st.text(), max_size=4))
def test_quoted_values_come_back(flags):
    line = " ".join(f"--{name}={shlex.quote(value)}" for name, value in flags.items())
    assert parse_flags(line) == {name: [value] for name, value in flags.items()}


def test_a_line_in_quotes_of_its_own_and_a_negative_value():
    assert parse_flags('"--a=1 --oom -999"') == {"a": ["1"], "oom": ["-999"]}
