"""Defaults, layered files and --set."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.spec.reading import clean, only_finding
from trustygen.compiler.downloads import pinned_version
from trustygen.compiler.layout import COMPONENTS
from trustygen.compiler.spec.load import read_spec

BASE = """
name: base
log_level: 4
master: {names: [a.example.com]}
pools:
  web: {size: 2, labels: {a: b, c: d}}
  batch:
components:
  kubelet: {flags: {max_pods: 10, v: 3}}
files: [{path: /a, file: motd}]
"""


def layered(project, upper, *overrides):
    project.write("base/motd", "base")
    project.write("prod/motd", "prod")
    project.write("base/cluster.yaml", BASE)
    project.write("prod/more.yaml", upper or "{}")
    cluster, findings = read_spec([Path("base/cluster.yaml"), Path("prod/more.yaml")], overrides)
    assert findings == []
    return cluster


def test_defaults_need_no_file(project):
    cluster, findings = read_spec()
    assert findings == []
    assert (cluster.name, cluster.os.name, cluster.runtime) == ("kubernetes", "trusty", "docker")
    assert cluster.kubernetes == pinned_version(23)
    assert {name: pool.size for name, pool in cluster.pools.items()} == {"default": 3}
    assert tuple(cluster.components) == (*COMPONENTS, "coredns")
    assert cluster.origin("name") is None
    assert clean(project, "# nothing yet\n") == cluster


def test_derived_defaults(project):
    cluster = clean(
        project,
        """
        os: noble
        log_level: 5
        network: {nodes: 192.168.0.0/24, services: 172.20.0.0/20}
        components: {kubelet: {log_level: 0}}
        pools: {a: {size: auto, max_size: 9}}
        files: [{path: /a, content: x}, {path: /b, content: x, pools: a}]
        """,
    )
    assert (str(cluster.master.address), str(cluster.network.dns)) == ("192.168.0.10", "172.20.0.10")
    assert (cluster.runtime, cluster.kubernetes.series) == ("containerd", "1.34")
    assert [cluster.components[name].log_level for name in ("kubelet", "kube-proxy")] == [0, 5]
    assert (cluster.pools["a"].size, cluster.pools["a"].max_size) == (None, 9)
    assert [file.roles for file in cluster.files] == [("master", "node"), ("node",)]


def test_shorthands_and_artifacts(project):
    project.write("pods/a.yaml", "kind: Pod\r\n".encode("utf-16"))
    cluster = clean(
        project,
        f"""
        pods: ['pods\\a.yaml']
        waive: [a-b, {{code: c, match: x, reason: y}}]
        components: {{etcd: {{flags: {{a: [1, 2], b: null, c: ""}}}}}}
        artifacts:
          cni: {{url: "https://a/b", mirrors: ["gs://c/d"], sha256: {"A" * 64}}}
          images: [{{path: pods/a.yaml}}]
        """,
    )
    assert (cluster.pods[0].name, cluster.pods[0].text) == ("pods/a.yaml", "kind: Pod\n")
    assert [(waiver.code, waiver.match) for waiver in cluster.waivers] == [("a-b", None), ("c", "x")]
    assert cluster.waivers[1].origin.line == 2
    assert cluster.components["etcd"].flags == {"a": ("1", "2"), "b": (), "c": ("",)}
    assert cluster.artifacts.cni.urls == ("https://a/b", "gs://c/d")
    assert cluster.artifacts.cni.digest == "sha256:" + "a" * 64
    assert cluster.artifacts.images[0].path == Path("pods/a.yaml")


def test_mappings_merge_others_replace_and_null_resets(project):
    cluster = layered(
        project,
        """
        log_level: null
        master: {names: [b.example.com]}
        pools: {web: {labels: {a: ~, e: f}}, batch: null}
        components: {kubelet: {flags: {max-pods: 20, v: null}}}
        """,
    )
    assert (cluster.name, cluster.log_level, cluster.master.names) == ("base", 2, ("b.example.com",))
    assert {name: (pool.size, pool.labels) for name, pool in cluster.pools.items()} == {
        "web": (2, {"c": "d", "e": "f"})
    }
    assert cluster.components["kubelet"].flags == {"max-pods": ("20",), "v": ()}
    assert str(cluster.origin("components", "kubelet", "flags", "max-pods")) == "prod/more.yaml:4:32"
    assert cluster.origin("pools", "web", "labels", "c").file == "base/cluster.yaml"
    assert cluster.folder == Path("base")


def test_layers_merge_however_a_name_is_spelt(project):
    cluster = layered(project, "pools: {Web: {size: 7}}\ncomponents: {Kubelet: {log_level: 1}}", "pools.web.size=8")
    assert (cluster.pools["web"].size, cluster.pools["web"].labels) == (8, {"a": "b", "c": "d"})
    assert (cluster.components["kubelet"].log_level, cluster.components["kubelet"].flags["v"]) == (1, ("3",))


def test_commenting_out_a_layers_pools_keeps_those_below(project):
    assert list(layered(project, "pools:\n  # web: {size: 9}\n").pools) == ["web", "batch"]


def test_paths_are_relative_to_the_file_that_names_them(project):
    project.write("motd", "here")
    assert layered(project, "").files[0].content == b"base"
    assert layered(project, "files: [{path: /a, file: motd}]").files[0].content == b"prod"
    assert layered(project, "", "files.0.file=motd").files[0].content == b"here"


def test_every_unreadable_layer_is_reported(project):
    cluster, findings = read_spec([Path("gone.yaml"), project.write("bad.yaml", "a: [")])
    assert cluster is None
    assert sorted(finding.code for finding in findings) == ["bad-yaml", "cannot-read"]


def test_set(project):
    cluster = layered(
        project,
        "",
        "kubernetes=1.20",
        "pools.web.labels.example.com/ssd=on",
        "pools.web.labels={g: h}",
        "pools.web.taints=[a:NoSchedule, b=c:NoExecute]",
        "pools.batch=null",
        "files[0].mode=600",
        "files.1={path: /b, content: x}",
        "master.names.1=10.1.2.3",
        'components.kubelet.flags.max-pods={"a": 1} # b',
        'pillar."a.b".c=3',
        r"pillar.d\.e='3'",
    )
    assert cluster.kubernetes.series == "1.20"
    assert list(cluster.pools) == ["web"]
    assert cluster.pools["web"].labels == {"a": "b", "c": "d", "example.com/ssd": "on", "g": "h"}
    assert cluster.pools["web"].taints == ("a:NoSchedule", "b=c:NoExecute")
    assert [(file.path, file.mode) for file in cluster.files] == [("/a", 0o600), ("/b", 0o644)]
    assert cluster.master.names == ("a.example.com", "10.1.2.3")
    assert cluster.components["kubelet"].flags["max-pods"] == ('{"a": 1} # b',)
    assert cluster.pillar == {"a.b": {"c": 3}, "d.e": "3"}


@pytest.mark.parametrize(
    ("override", "code", "column"),
    [
        ("name", "bad-set", 5),
        ("=a", "bad-set", 1),
        ("gce..zone=a", "bad-set", 5),
        ("files.3.mode=600", "bad-set", 7),
        ("gce.zon=a", "unknown-key", 5),
        ("log_level=loud", "bad-value", 11),
        ("master.names=[a", "bad-yaml", 14),
    ],
)
def test_a_wrong_set_is_shown(project, override, code, column):
    finding = only_finding(project, "", "name=a", override)
    assert (finding.code, str(finding.origin), finding.origin.excerpt) == (code, f"--set:2:{column}", override)


def test_set_passes_any_plain_text(project):
    @given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
    def check(text):
        flags = clean(project, "", f"components.etcd.flags.a=x{text}").components["etcd"].flags
        assert flags == {"a": (f"x{text}",)}

    check()


def test_no_set_gives_a_traceback(project):
    pieces = ["pools", "files", "pods", "waive", "pillar", "name", "0", "null", "\udcff", "\n", *".=[]{}\"'\\:,*"]

    @given(st.lists(st.lists(st.sampled_from(pieces), max_size=8).map("".join), max_size=3))
    def check(overrides):
        cluster, findings = read_spec([], overrides)
        assert cluster or findings

    check()
