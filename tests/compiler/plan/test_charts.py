"""Add-ons with a namespace, charts, kustomizations and Secrets, rendered by the real Helm and kustomize."""

import json
import subprocess

import pytest

import trustygen
from tests.output import only_finding

pytestmark = pytest.mark.usefixtures("renderers")

ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s}\n"
DEFINITION = """apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %(kind)ss.example.com}
spec: {group: example.com, scope: %(scope)s, names: {kind: %(kind)s}, versions: [{name: v1, served: true}]}
"""


def config_map(data, name="a", more=""):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n  {more}\ndata:\n  {data}\n"


def hook(events, name):
    return config_map("a: b", name, f"annotations: {{helm.sh/hook: '{events}'}}")


def write_chart(project, files, folder="web"):
    project.write(f"{folder}/Chart.yaml", f"apiVersion: v2\nname: {folder.rpartition('/')[2]}\nversion: 1.2.3\n")
    for name, text in files.items():
        project.write(f"{folder}/{name}", text)


def built(*overrides):
    """The user's objects by name, and the text that the release holds for them."""
    plan = trustygen.build(role="master", overrides=overrides).plans[0]
    own = [addon for addon in plan.addon_files if addon.user]
    text = "".join(file.content.decode() for file in plan.files if file.path in {addon.path for addon in own})
    return {data["metadata"]["name"]: data for addon in own for _, _, data in addon.objects()}, text


def test_a_namespace_reaches_the_objects_that_can_have_one(project):
    role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: role, namespace: x}\n"
    wide = DEFINITION % {"kind": "Wide", "scope": "Cluster"} + "---\napiVersion: example.com/v1\nkind: Wide\n"
    listed = "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: item}}]\n"
    file = project.write("a.yaml", "---\n".join([ACCOUNT % "own", role, wide + "metadata: {name: wide}\n", listed]))
    project.spec("addons: [{file: a.yaml, template: false, namespace: sync}]")
    objects, text = built()
    placed = {name for name, data in objects.items() if data["metadata"].get("namespace") == "sync"}
    assert (placed, objects["sync"]["kind"], text) == ({"own", "item"}, "Namespace", file.read_text())
    (table,) = (f for f in trustygen.build(role="master").bundles[0].files if f.path.endswith("addons.json"))
    assert json.loads(table.content)["addons"][-1]["namespace"] == "sync"

    project.write("a.yaml", ACCOUNT % "own, namespace: other")
    assert (only_finding().code, only_finding().origin.line) == ("other-namespace", 3)


def test_hooks_that_never_run_leave_a_plain_file_with_a_warning(project):
    project.write("a.yaml", "---\n".join([hook("pre-delete", "stop"), hook("test, post-install", "kept")]))
    project.spec("addons: [{file: a.yaml, template: false}]")
    finding = only_finding("warning")
    assert (finding.code, finding.origin.file, finding.origin.line) == ("hook-left-out", "a.yaml", 5)
    objects, text = built()
    assert (list(objects), "stop" in text, "kept" in text) == (["kept"], False, True)


@pytest.mark.parametrize("source", ["web", "web-1.2.3.tgz"])
def test_a_chart_gets_its_name_namespace_and_values_and_loses_its_idle_hooks(project, source):
    seen = "seen: {{ list .Release.Name .Release.Namespace .Values | toJson | quote }}"
    templates = {"a": config_map(seen), "b": hook("post-upgrade", "after"), "c": hook("pre-delete", "stop")}
    templates["d"] = hook("test", "test-{{ randAlpha 9 | lower }}")
    files = {f"templates/{name}.yaml": text for name, text in templates.items()}
    crd = DEFINITION % {"kind": "Own", "scope": "Namespaced"}
    write_chart(project, files | {"values.yaml": "gone: 1\nkept: 1\n", "crds/own.yaml": crd})
    subprocess.run(["helm", "package", "web"], check=True, capture_output=True)
    project.spec(f"""
        pillar: {{size: 3}}
        addons:
          - chart: {source}
            namespace: shop
            values: {{size: "{{{{ pillar.size }}}}", text: "n{{{{ size }}}}", tag: 1.20, debug: no, gone: null}}
    """)
    objects, text = built()
    assert set(objects) == {"shop", "Owns.example.com", "a", "after"}
    values = {"size": 3, "text": "n3", "tag": "1.20", "debug": False, "kept": 1}
    assert json.loads(objects["a"]["data"]["seen"]) == ["web", "shop", values]
    assert (trustygen.check(), "stop" in text, built()[1]) == ([], False, text)


def test_a_file_of_values_is_a_template_unless_the_entry_says_not(project):
    write_chart(project, {"templates/a.yaml": config_map("seen: {{ tpl .Values.text . }}")})
    project.write("values.yaml", "text: '{{ pillar.trustygen.name }}'")
    project.spec("name: demo\naddons: [{chart: web, name: mine, values: values.yaml}]")
    assert built()[0]["a"]["data"] == {"seen": "demo"}
    project.write("values.yaml", "text: '{{ .Release.Name }}'")
    assert (only_finding().origin.file, "template: false" in only_finding().hint) == ("values.yaml", True)
    assert built("addons.0.template=false")[0]["a"]["data"] == {"seen": "mine"}


@pytest.mark.parametrize(
    ("system", "served"),
    [("trusty", "policy/v1beta1 batch/v1/CronJob"), ("noble", "batch/v1/CronJob resource.k8s.io/v1")],
)
def test_a_chart_and_its_subcharts_see_the_clusters_version_and_exactly_its_apis(project, system, served):
    ours = "example.com/v1/Earlier example.com/v1/Own"
    asked = f"policy/v1beta1 batch/v1/CronJob resource.k8s.io/v1 extensions/v1beta1 {ours} example.com/v1/Later"
    loop = f'{{{{ range splitList " " "{asked}" }}}}{{{{ if $.Capabilities.APIVersions.Has . }}}} {{{{ . }}}}'
    version = "{{ .Capabilities.KubeVersion }} {{ .Capabilities.KubeVersion.GitVersion }}"
    template = {"templates/a.yaml": config_map(f"seen: {version}{loop}{{{{ end }}}}{{{{ end }}}}", "{{ .Chart.Name }}")}
    write_chart(project, template | {"crds/own.yaml": DEFINITION % {"kind": "Own", "scope": "Cluster"}})
    write_chart(project, template, "web/charts/sub")
    for kind in ("Earlier", "Later"):
        project.write(f"{kind}.yaml", DEFINITION % {"kind": kind, "scope": "Cluster"})
    project.spec(f"os: {system}\naddons: [Earlier.yaml, {{chart: web}}, Later.yaml]")
    version, objects = trustygen.build(role="node").cluster.kubernetes, built()[0]
    assert objects["web"]["data"] == objects["sub"]["data"] == {"seen": f"{version} {version} {served} {ours}"}


@pytest.mark.parametrize(
    ("template", "code", "words"),
    [
        (config_map("a: {{ randAlpha 20 }}"), "unstable-chart", "web/templates/a.yaml"),
        (config_map("a: {{ now | unixEpoch | quote }}"), "unstable-chart", "web/templates/a.yaml"),
        (config_map('a: {{ now | date "15h" }}'), "unstable-chart", "web/templates/a.yaml"),
        (config_map('a: {{ required "give a host" .Values.host }}'), "render-failed", "give a host"),
        ("apiVersion: apps/v1beta1\nkind: Deployment\nmetadata: {name: a}", "removed-api", "(in web/templates/a.yaml)"),
    ],
)
def test_a_charts_mistake_is_reported_at_its_entry(project, template, code, words):
    write_chart(project, {"templates/a.yaml": template})
    project.spec("name: demo\naddons:\n  - chart: web\n")
    finding = only_finding()
    assert (finding.code, finding.origin.file, finding.origin.line) == (code, "cluster.yaml", 3)
    assert words in finding.message


def test_kustomize_builds_an_overlay(project):
    project.write("base/kustomization.yaml", "resources: [a.yaml]")
    project.write("base/a.yaml", ACCOUNT % "a")
    project.write("prod/kustomization.yaml", "resources: [../base]\nnamePrefix: prod-")
    project.spec("addons:\n  - {kustomize: prod, namespace: default}")
    assert built()[0]["prod-a"]["metadata"]["namespace"] == "default"
    project.write("base/a.yaml", "apiVersion: apps/v1beta1\nkind: Deployment\nmetadata: {name: a}")
    assert (only_finding().origin.line, only_finding().message.endswith("(in Deployment prod-a)")) == (2, True)
    project.write("base/kustomization.yaml", "resources: [gone.yaml]")
    assert (only_finding().code, "gone.yaml" in only_finding().message) == ("render-failed", True)
    project.write("base/kustomization.yaml", "resources: ['https://example.com/a/b//c?ref=main']")
    assert only_finding().code == "unpinned-resource"


def test_a_secret_travels_with_the_masters_secrets_and_not_in_the_release(project):
    project.spec("addons:\n  - {secret: login, namespace: shop, keys: {.dockerconfigjson: registry}}")
    before = trustygen.build()
    assert (before.warnings, built()[0]["login"]["type"]) == ((), "kubernetes.io/dockerconfigjson")
    assert list(before.cluster.addon_secrets()) == ["registry"]
    trustygen.init_secrets(before)
    trustygen.add_secret(before, "registry", b"the words of a long password")
    assert trustygen.build().bundles[0].release == before.bundles[0].release


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{chart: 'oci://example.com/a', version: 1.0.0}", "needs sha256"),
        (f"{{chart: 'oci://example.com/a', sha256: {'ab' * 32}}}", "needs version"),
        ("{chart: a/b, repo: 'https://example.com'}", "names no chart"),
        ("{chart: ., version: 1.0.0}", "add repo"),
        ("{chart: cluster.yaml}", "neither a chart's folder"),
        ("{chart: .}", "Chart.yaml"),
        ("{chart: ., values: gone.yaml}", "no such file"),
        ("{chart: ., values: [a]}", "a mapping or a path"),
        ("{file: cluster.yaml, values: {a: b}}", "goes with chart"),
        ("{kustomize: cluster.yaml}", "not a folder"),
        ("{secret: a}", "needs keys"),
        ("{secret: a, keys: {a/b: c}}", "cannot be a name"),
        ("{secret: a, keys: {a: b}, namespace: A_B}", "lower-case"),
    ],
)
def test_mistakes_in_an_entry(project, entry, words):
    project.spec(f"addons: [{entry}]")
    finding = only_finding()
    assert words in f"{finding.message} {finding.hint}"
