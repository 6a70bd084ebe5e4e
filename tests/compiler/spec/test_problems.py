"""Each mistake is reported once, at its place, in plain words."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.spec.reading import clean, only_finding, read, said
from trustygen.cli.report import as_text
from trustygen.compiler.checks.cluster.check import check_cluster
from trustygen.compiler.spec.schema import keys

DIGEST = "a" * 64


@pytest.mark.parametrize(
    ("text", "code", "at", "words"),
    [
        ("components: {kube-proxy: {cpu_requst: 1}}", "unknown-key", "cpu_requst", "did you mean cpurequest?"),
        ("components: {apiserver: {}}", "unknown-key", "apiserver", "did you mean kube-apiserver?"),
        ("components: {kubelet: {cpurequest: 1}}", "unknown-key", "cpurequest", "is for etcd, kube-apiserver"),
        ("components: {kubelet: {max-pods: 1}}", "unknown-key", "max-pods", "under flags"),
        ("components: {docker: {log_level: 4}}", "unknown-key", "log_level", "debug"),
        ("zone: us-central1-b", "unknown-key", "zone", "there is gce.zone"),
        ("pods: [{fiel: a.yaml}]", "unknown-key", "fiel", "did you mean file?"),
        (
            "components: {etcd: {cpurequest: 100mi}}",
            "bad-value",
            "100mi",
            "'100mi', which is not a Kubernetes quantity",
        ),
        ("components: {etcd: {memoryrequest: -1Gi}}", "bad-value", "-1Gi", "zero or more"),
        ("components: {etcd: {flags: [--a=b]}}", "bad-value", "flags", "must be a mapping, not a list"),
        ("components: {etcd: {flags: {a=b: }}}", "bad-value", "a=b", "the flag's name alone"),
        ("components: {etcd: {flags: {a: {b: c}}}}", "bad-value", "a", "not a mapping"),
        ('components: {etcd: {flags: {a: "\\0"}}}', "bad-value", '"\\0"', "NUL"),
        ("components: {kubelet: {feature_gates: {A: maybe}}}", "bad-value", "maybe", "true or false"),
        ("os: nobel", "bad-value", "nobel", "did you mean noble?"),
        ("os: [noble]", "bad-value", "os", "not a list"),
        ("name: my_cluster", "bad-value", "my_cluster", "letters, digits and hyphens"),
        ("kubernetes: latest", "bad-value", "latest", "such as 1.23"),
        ("log_level: 11", "bad-value", "11", "from 0 to 10"),
        ("requires: newest", "bad-value", "newest", "range of versions"),
        ("pools: {a: {size: many}}", "bad-value", "many", "a whole number, or auto"),
        ("pools: {a: {size: -1}}", "bad-value", "-1", "from 0"),
        ("pools: {a: {taints: [{key: a}]}}", "bad-value", "{", "dedicated=web:NoSchedule"),
        ("pools: {a_b: {}}", "bad-value", "a_b", "cannot be a name in pools"),
        ("pools: {a: {size: 5, max_size: 2}}", "conflicting-keys", "size", "above its max_size"),
        ("gce: {zone: us-central1}", "bad-value", "us-central1", "a region and a letter"),
        ("gce: {bucket: 's3://a'}", "bad-value", "'s3://a'", "gs://BUCKET"),
        ("network: {pods: 10.64.0.1/14}", "bad-value", "10.64.0.1/14", "10.64.0.0/14"),
        ("network: {pods: 10.64.0.0}", "bad-value", "10.64.0.0", "prefix length"),
        ("master: {names: ['https://a']}", "bad-value", "'https://a'", "DNS name or an address"),
        ("files: [{path: etc/a, content: x}]", "bad-value", "etc/a", "absolute"),
        ("files: [{path: /etc/../a, content: x}]", "bad-value", "/etc/../a", "absolute"),
        ("files: [{path: /é, content: x}]", "bad-value", "/é", "ASCII"),
        ("files: [{path: /a, content: x, mode: 689}]", "bad-value", "689", "octal"),
        ("files: [{content: x}]", "missing-key", "{", "needs the key path"),
        ("files: [{path: /a}]", "missing-key", "{", "content or file"),
        ("files: [{path: /a, content: x, file: y}]", "conflicting-keys", "file", "both"),
        ("files: [{path: /a, content: x, pools: [defualt]}]", "unknown-pool", "defualt", "did you mean default?"),
        ("files: [{path: /a, content: x, roles: master, pools: default}]", "conflicting-keys", "pools", "node"),
        ("addons: [gone.yaml]", "cannot-read", "gone.yaml", "no such file"),
        ("pods: [{file: .}]", "cannot-read", ".", "not a regular file"),
        ("artifacts: {cni: {url: 'https://a/b'}}", "missing-key", "cni", "sha256 or sha512"),
        ("artifacts: {cni: {url: 'https://a/b', sha256: abc}}", "bad-value", "abc", "64 hexadecimal"),
        (f"artifacts: {{cni: {{url: 'ftp://a', sha256: {DIGEST}}}}}", "bad-value", "'ftp://a'", "URL"),
        ("kubernetes: 1.24", "impossible-target", "kubernetes", "1.23 is the last"),
        ("runtime: containerd", "impossible-target", "runtime", "only Docker"),
        ("{os: noble, runtime: docker, kubernetes: 1.24}", "impossible-target", "runtime", "1.23"),
        ("{os: noble, manifests: ., kubernetes: 1.9}", "impossible-target", "kubernetes", "Docker"),
        ("kubernetes: 1.2", "unsupported-version", "kubernetes", '"1.20"'),
        ("{manifests: ., kubernetes: 1.12.1}", "unsupported-version", "kubernetes", "1.17 to 1.37"),
        ("{manifests: ., kubernetes: 1.1}", "unsupported-version", "kubernetes", "in full"),
        ("{os: noble, kubernetes: 1.38}", "unsupported-version", "kubernetes", "newer"),
        ("{os: nobel, kubernetes: 1.34}", "bad-value", "nobel", "noble"),
        ("{OS: noble, kubernetes: 1.34}", "unknown-key", "OS", "did you mean os?"),
    ],
)
def test_one_mistake_gives_one_finding(project, text, code, at, words):
    finding = only_finding(project, text)
    origin = finding.origin
    assert (finding.severity, finding.code) == ("error", code)
    assert origin.excerpt[origin.column - 1 :][: origin.length] == at
    assert words in said(finding)


def test_every_problem_in_one_run(project):
    cluster, findings = read(
        project,
        """
        gce: {zon: a}
        components:
          kube-proxy: {cpurequest: 1mi, memoryrequest: 1Gi}
        files:
          - {path: /a, file: gone}
          - {path: b, content: x}
          - {path: /c, content: x}
        network: {pods: 10.96.0.0/16}
        """,
    )
    assert [finding.origin.line for finding in findings] == [1, 3, 5, 6]
    proxy = cluster.components["kube-proxy"]
    assert (proxy.cpurequest, proxy.memoryrequest) == (None, "1Gi")
    assert [file.path for file in cluster.files] == ["/c"]
    assert cluster.origin("files", 0, "path").line == 7
    assert [finding.code for finding in check_cluster(cluster)] == ["ranges-overlap"]


@pytest.mark.parametrize(
    "text", ["os: nobel", "kubernets: 1.20", "pillr: {a: b}", "pools: {a: {lables: {}}}", "network: {services: x}"]
)
def test_no_cluster_where_the_checks_would_be_misled(project, text):
    assert read(project, text)[0] is None


@pytest.mark.parametrize(
    "text",
    [
        "{os: noble, runtime: docker}",
        "{manifests: ., kubernetes: 1.1.8}",
        "{master: {external: old-master}, kubernetes: 1.12.3}",
        "{os: bookworm, kubernetes: 1.37}",
    ],
)
def test_unusual_targets_that_work(project, text):
    cluster = clean(project, text)
    assert cluster.runtime == ("containerd" if "bookworm" in text else "docker")


BODY = "c2VjcmV0" * 8
PEM = f"-----BEGIN EC PRIVATE KEY-----\n{BODY}\n-----END EC PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "text",
    [
        PEM,
        f"name: {json.dumps(PEM)}",
        f"files: [{{path: a, content: {json.dumps(PEM)}}}]",
        f"files: [{{path: /a, file: {json.dumps(PEM.replace(chr(10), ' '))}}}]",
        f"files:\n- path: /a\n  content: |\n    {PEM}",
        f"files:\n- path: /a\n  content: |\n    -----BEGIN EC PRIVATE KEY-----\n\t{BODY}\n",
        f"key: {base64.b64encode(PEM.encode()).decode()}",
    ],
)
def test_no_finding_shows_a_private_key(project, text):
    report = "\n".join(map(as_text, read(project, text.encode())[1]))
    assert "error[" in report
    assert "c2VjcmV0" not in report
    assert "LS0tLS1" not in report


def test_no_value_at_any_key_gives_a_traceback(project):
    words = st.sampled_from(["", "a", "auto", "0", "-1", "1.23", "255.255.255.255/32", "0.0.0.0/0", "/", "~x", "\0"])
    names = st.sampled_from(["a", "path", "file", "url", "code", "size", "flags", "", "x-a"])
    values = st.recursive(words | st.none(), lambda v: st.lists(v, max_size=2) | st.dictionaries(names, v, max_size=2))

    @settings(max_examples=400)
    @given(st.sampled_from([key.path for key in keys()]), values)
    def check(path, value):
        for step in reversed(path.split(".")):
            value = [value] if step == "N" else {step: value}
        cluster, findings = read(project, json.dumps(value))
        assert cluster or findings
        assert all(finding.origin for finding in (*findings, *(check_cluster(cluster) if cluster else ())))

    check()


def test_a_file_that_is_no_spec_is_given_up_on(project):
    cluster, findings = read(project, "".join(f"key{number}: 1\n" for number in range(2000)))
    assert (cluster, len(findings), findings[-1].code) == (None, 501, "too-many-problems")


@pytest.mark.parametrize(
    "text", ["gce: {metadata: {a: b}}", "gce: {disk: 100}", "master: {timeout: 5}", "metadata: {name: a}", "kubelet: x"]
)
def test_a_hint_names_no_unrelated_key(project, text):
    hint = only_finding(project, text).hint
    assert "deadlines." not in hint
    assert "monitor." not in hint
