"""Specs as people save and type them give the same cluster as clean ones."""

import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.spec.reading import clean, only_finding, read, said

SPEC = """\
name: demo
os: noble
kubernetes: "1.30"
gce:
  bucket: gs://my-bucket/releases
  zone: us-central1-b
pools:
  web:
    size: 2
    labels: {tier: web}
    taints: ["a=b:NoSchedule"]
components:
  kube-proxy:
    memoryrequest: 64Mi
  kubelet:
    flags: {max-pods: "64"}
    feature_gates: {Gate: true}
pillar:
  motto: |
    Zürich 🙂
    second line
"""
SAVED = {
    "crlf": SPEC.replace("\n", "\r\n").encode(),
    "cr": SPEC.replace("\n", "\r").encode(),
    "bom": SPEC.encode("utf-8-sig"),
    "powershell": codecs.BOM_UTF16_LE + SPEC.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + SPEC.encode("utf-16-be"),
    "utf-16 unmarked": SPEC.encode("utf-16-le"),
    "utf-32": SPEC.encode("utf-32"),
    "document marks": f"%YAML 1.1\n---\n{SPEC}...\n---\n".encode(),
    "json": json.dumps(yaml.safe_load(SPEC)).encode(),
    "json with tabs": json.dumps(yaml.safe_load(SPEC), indent="\t").encode(),
    "tabs on empty lines": SPEC.replace("gce:\n", "\t\ngce:\n\t# where\n").encode(),
}
TYPED = [
    ('"1.30"', "1.30"),
    ('"1.30"', "v1.30"),
    ('"1.30"', '" V1.30 "'),
    ('"1.30"', "!!float 1.30"),
    ("noble", "Noble\u00a0"),
    ("demo", "Demo"),
    ("gs://my-bucket/releases", "my-bucket/releases/"),
    ("gs://my-bucket/releases", "https://storage.googleapis.com/my-bucket/releases"),
    ("us-central1-b", "US-Central1-B"),
    ("size: 2", 'size : "2"'),
    ("64Mi", "64 Mi"),
    ('["a=b:NoSchedule"]', "a = b:noschedule"),
    ('max-pods: "64"', "--max_pods: 64"),
    ("kubelet", "Kubelet"),
    ("name: demo", "$schema: cluster.schema.json\nname: demo"),
    ("Gate: true", "Gate: Yes"),
    ("name: demo", "name: demo\nnetwork:\n  # pods: 10.0.0.0/8"),
    ("pools:\n  web:\n    size: 2\n", "x-a: &a {size: 2}\nx-b: &b {size: 9}\npools:\n  web:\n    <<: [*a, *b]\n"),
    ("pools:\n  web:\n    size: 2\n", "x-b: &b {size: 9}\npools:\n  web:\n    size: 2\n    <<: *b\n"),
]


@pytest.mark.parametrize("how", SAVED)
def test_however_it_is_saved(project, how):
    assert clean(project, SAVED[how]) == clean(project, SPEC)


@pytest.mark.parametrize(("plain", "typed"), TYPED)
def test_however_it_is_typed(project, plain, typed):
    assert plain in SPEC
    assert clean(project, SPEC.replace(plain, typed)) == clean(project, SPEC)


@pytest.mark.parametrize("text", ["1.20", "on", "no", "007", "1e3", "0x1F", "1_000", "12:30", "2024-01-02", "True"])
def test_yaml_guesses_change_nothing(project, text):
    cluster = clean(
        project,
        f"pools:\n  a:\n    labels:\n      {text}: {text}\n"
        f"components:\n  kubelet:\n    flags:\n      x: {text}\npillar:\n  x: {text}\n",
    )
    assert cluster.pools["a"].labels == {text: text}
    assert cluster.components["kubelet"].flags == {"x": (text,)}
    assert cluster.pillar == {"x": text}


def test_a_version_keeps_its_zero(project):
    assert clean(project, "kubernetes: 1.20").kubernetes.series == "1.20"


@pytest.mark.parametrize("mode", ["0600", "600", '"0600"', "0o600"])
def test_modes_are_octal(project, mode):
    assert clean(project, f"files: [{{path: /a, content: x, mode: {mode}}}]").files[0].mode == 0o600


def test_variables_and_settings_are_typed_with_care(project):
    values = '{a: true, b: "true", c: 3, d: 0.5, e: null, f: [-1, "2"], g: 0.90, h: False}'
    cluster = clean(project, f"pillar: {values}\ncomponents: {{kubelet: {{config: {values}}}}}")
    common = {"a": True, "b": "true", "c": 3, "d": 0.5, "e": None, "f": [-1, "2"]}
    assert cluster.pillar == {**common, "g": "0.90", "h": "False"}
    assert cluster.components["kubelet"].config == {**common, "g": 0.9, "h": False}


def test_any_text_arrives_unchanged(project):
    @given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.booleans())
    def check(text, as_json):
        spec = {"files": [{"path": "/a", "content": text}], "components": {"etcd": {"flags": {"x": text}}}}
        cluster = clean(project, (json.dumps(spec) if as_json else yaml.safe_dump(spec)).encode())
        assert cluster.files[0].content == text.encode()
        assert cluster.components["etcd"].flags == {"x": (text,)}

    check()


@pytest.mark.parametrize(
    ("text", "code", "place", "words"),
    [
        (b"name: a\nos: noble\nname: b\n", "duplicate-key", "3:1", "'name' is given twice; the first is on line 1"),
        (b"components:\n etcd:\n  flags:\n   a-b: 1\n   a_b: 2\n", "duplicate-key", "5:4", "'a-b'"),
        (b"gce:\n\tzone: a\n", "tab-indent", "2:1", "tab"),
        (b"gce:\n  zone: a\n  \tproject: b\n", "tab-indent", "3:3", "tab"),
        ("gce:\n\u00a0\u00a0zone: a\n".encode(), "bad-yaml", "2:1", "U+00A0"),
        (b"name: a\n---\nos: noble\n", "bad-yaml", "3:1", "second YAML document"),
        (b'name: "a\nos: noble\n', "bad-yaml", "1:7", "never closed"),
        (b"name: a\n os: noble\n", "bad-yaml", "2:4", "indentation"),
        (b"name: a\nos noble\nlog_level: 2\n", "bad-yaml", "2:1", "no colon"),
        (b"name: *a\n", "bad-yaml", "1:7", "anchor"),
        (b"pillar: &a {b: *a}\n", "bad-yaml", "1:16", "anchor"),
        (b"name: !!python/name:os.system\n", "bad-yaml", "1:7", "tag"),
        (b"name: {{ x }}\n", "bad-yaml", "1:8", "not a template"),
        (b"name: a\x1b\n", "bad-yaml", "1:8", "U+001B"),
        (b"name: a\n# Z\xfcrich\n", "not-text", "2:4", "0xFC"),
        (b"```yaml\nname: a\n```\n", "bad-yaml", "1:1", "Markdown"),
        (b'{\n// a: b\n"name": "a"}', "bad-yaml", "2:1", "comment"),
        ("name:\u00a0a\nos: noble\n".encode(), "bad-yaml", "1:6", "ordinary space"),
        (b"components: {etcd: {flags: {a: B,C}}}", "bad-yaml", "1:34", "quotes"),
        (b"components: {etcd: {flags: {a: b, c: }}}", "flag-without-value", "1:35", "true"),
        (b"- a\n", "bad-value", "1", "mapping"),
        (b"format: 2\nfuture: 1\n", "newer-format", "1:1", "upgrade"),
    ],
)
def test_what_cannot_be_read_is_named(project, text, code, place, words):
    finding = only_finding(project, text)
    assert (finding.code, str(finding.origin)) == (code, f"cluster.yaml:{place}")
    assert words in said(finding)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("#" * (2**20 + 1), id="size"),
        pytest.param("pillar: " + "[" * 100_000, id="nesting"),
        pytest.param("x-0: &a0 []\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60)), id="alias depth"),
        pytest.param("x-0: &a0 a\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), id="bomb"),
        pytest.param(f"x-a: &a {'a' * 500_000}\npillar: {{b: [{'*a, ' * 100}]}}", id="long text"),
    ],
)
def test_limits(project, text):
    assert only_finding(project, text).code == "past-limit"


def test_no_bytes_give_a_traceback(project):
    pieces = [*SPEC.split(" "), *"\n\t[]{}&*!|>'\"#%,?-", ": ", "<<: ", "\\ud800", "\ufeff", "\0", "---\n"]
    texts = st.lists(st.sampled_from(pieces), max_size=20).map(lambda parts: "".join(parts).encode())

    @given(texts | st.binary(max_size=40))
    def check(content):
        cluster, findings = read(project, content)
        assert cluster or findings
        assert all(finding.origin.line for finding in findings)

    check()
