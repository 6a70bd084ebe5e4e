"""Other people's manifests, large files, and the cluster's DNS."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import trustygen
from tests.output import only_finding, released, written_files
from trustygen.compiler.layout import MAX_USER_DATA_BYTES
from trustygen.data_folders import data_folder

DIGEST = "ab" * 32
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: fluentd}\nspec:\n  containers: [{name: a, image: 'a:1', %s}]\n"


def config_map(name, text="a"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  text: |\n    {text}\n"


def table(files):
    return json.loads(files["/etc/trustygen/addons.json"].content)


def own(files):
    return [row for row in table(files)["addons"] if row["user"]]


def test_a_file_that_is_no_template_passes_byte_for_byte(project):
    content = b"\xef\xbb\xbf" + config_map("a", "{{ $labels }} {# b #} é").replace("\n", "\r\n").encode()
    project.write("a.yaml", content)
    pod = project.write("pod.yaml", POD % "args: ['{{ .Name }}']")
    project.spec("addons: [{file: a.yaml, template: false}]\npods: [{file: pod.yaml, template: false}]")
    files = released("master")
    assert files[own(files)[0]["path"]].content == content
    assert files["/etc/kubernetes/manifests/pod.yaml"].content == pod.read_bytes()
    project.write("a.yaml", config_map("a").encode("utf-16"))
    assert released("master")[own(files)[0]["path"]].content == config_map("a").encode()


def test_folders_and_urls_keep_their_order(project):
    for name in ("b.yml", "a.yaml", "deep/a.yaml", ".hidden/c.yaml", "README.md"):
        project.write(f"set/{name}", config_map("{{ 'a' }}"))
    project.spec(f"prune_addons: true\naddons: [{{url: 'https://example.com/x/b.yaml?a=1', sha256: {DIGEST}}}, set]")
    files = released("master")
    assert table(files)["prune"] is True
    assert [row["name"] for row in own(files)] == ["b.yaml", "set/a.yaml", "set/b.yml", "set/deep/a.yaml"]
    assert (own(files)[0]["url"], own(files)[0]["digest"]) == ("https://example.com/x/b.yaml?a=1", f"sha256:{DIGEST}")
    assert {files[row["path"]].content for row in own(files)[1:]} == {config_map("a").encode()}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{url: 'https://example.com/a'}", "needs sha256"),
        (f"{{url: 'https://example.com/a', sha256: {DIGEST}, template: true}}", "cannot be a template"),
        (f"{{file: empty, sha256: {DIGEST}}}", "goes with url"),
        ("{template: false}", "needs file or url"),
        ("'https://example.com/a'", "sha256: DIGEST"),
        ("empty", "holds no .yaml"),
        ("kustomized", "{kustomize: kustomized}"),
        ("looped", "looped"),
    ],
)
def test_mistakes(project, entry, words):
    project.write("empty/notes.txt", "")
    project.write("kustomized/kustomization.yaml", "resources: []")
    (project.write("looped/notes.txt", "").parent / "again").symlink_to(".")
    project.spec(f"addons: [{entry}]")
    finding = only_finding()
    assert words in f"{finding.message} {finding.hint}"


def test_what_the_user_data_cannot_hold_is_in_the_release_alone(project):
    large = config_map("large", "\n    ".join(["some text"] * 150_000))
    project.write("large.yaml", large)
    project.write("small.yaml", config_map("small"))
    project.spec("addons: [large.yaml, small.yaml]")
    first, second = (trustygen.build(role="master").bundles[0] for _ in range(2))
    assert first.release == second.release
    assert len(first.cloud_config) <= MAX_USER_DATA_BYTES
    shown = {file.path for file in first.files if not file.path.startswith("/opt/trustygen/")}
    (left_out,) = shown - set(written_files(first.cloud_config))
    assert released("master")[left_out].content == large.encode()
    assert f"in the release alone: {left_out}" in project.run("build", "--role", "master").output


@pytest.mark.parametrize(("count", "size", "words"), [(1, (16 << 20) + 1, "16 MiB"), (200, 15 << 20, "128 MiB in all")])
def test_files_past_the_limits_are_refused_once(project, count, size, words):
    with Path("blob").open("wb") as blob:
        blob.truncate(size)
    project.spec(json.dumps({"files": [{"path": f"/opt/{number}", "file": "blob"} for number in range(count)]}))
    finding = only_finding()
    assert (finding.code, words in finding.message) == ("past-limit", True)


def test_coredns_takes_its_settings(project):
    project.spec("""
        components:
          coredns:
            replicas: 5
            cpurequest: 70m
            image: example.com/dns:1
            upstreams: [10.1.0.2, "10.1.0.3:5353"]
            stub_domains: {Corp.Example.com.: 10.1.0.53}
    """)
    objects = {
        o["kind"]: o for o in yaml.safe_load_all(released("master")["/etc/kubernetes/addons/10-coredns.yaml"].content)
    }
    corefile, deployment = objects["ConfigMap"]["data"]["Corefile"], objects["Deployment"]["spec"]
    assert "  forward . 10.1.0.2 10.1.0.3:5353\n" in corefile
    assert "\ncorp.example.com:53 {\n  forward . 10.1.0.53\n" in corefile
    (container,) = deployment["template"]["spec"]["containers"]
    assert (deployment["replicas"], container["image"]) == (5, "example.com/dns:1")
    assert container["resources"]["requests"]["cpu"] == "70m"


@pytest.mark.parametrize(
    ("spec", "required"),
    [
        ("", True),
        ("pools: {}", False),
        ("pools: {a: {taints: 'a:NoSchedule'}}", False),
        ("components: {coredns: {replicas: 1}}", False),
    ],
)
def test_coredns_waits_for_a_second_machine_if_one_can_come(project, spec, required):
    project.spec(spec)
    *_, deployment = yaml.safe_load_all(released("master")["/etc/kubernetes/addons/10-coredns.yaml"].content)
    (rule,) = deployment["spec"]["template"]["spec"]["affinity"]["podAntiAffinity"]
    assert rule.startswith("required") == ("strategy" in deployment["spec"]) == required


@pytest.mark.parametrize(
    "setting", ["upstreams: [dns.example.com]", "upstreams: ['1.2.3.4:0']", "stub_domains: {'a {': 1.2.3.4}"]
)
def test_nothing_else_reaches_the_corefile(project, setting):
    project.spec(f"components: {{coredns: {{{setting}}}}}")
    assert only_finding().code == "bad-value"


@pytest.fixture(params=["resources: {requests: {cpu: '{{ cpurequest }}'}}", "tty: true"], ids=["variable", "plain"])
def tree(project, request):
    """The built-in tree with one more state, for nodes."""
    shutil.copytree(data_folder("manifests"), "tree")
    with Path("tree/top.sls").open("a") as top:
        top.write("  'roles:kubernetes-pool':\n    - match: grain\n    - fluentd\n")
    state = "{source: 'salt://fluentd/pod.yaml'}, {template: jinja}, {context: {cpurequest: 100m}}"
    project.write("tree/fluentd/init.sls", f"/etc/kubernetes/manifests/logs.yaml:\n  file.managed: [{state}]\n")
    project.write("tree/fluentd/pod.yaml", POD % request.param)


def test_requests_reach_any_state_of_the_users_tree(project, tree):
    project.spec("""
        manifests: tree
        components: {fluentd: {cpurequest: 300m, memoryrequest: 64Mi}}
        pools: {a: {}, b: {components: {fluentd: {cpurequest: 400m}}}}
    """)
    assert trustygen.check() == []
    assert trustygen.build(role="master").warnings == ()
    for group, cpu in (("node-a", "300m"), ("node-b", "400m")):
        pod = yaml.safe_load(released(group)["/etc/kubernetes/manifests/logs.yaml"].content)
        assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": cpu, "memory": "64Mi"}


def test_a_request_that_reaches_nothing_is_reported(project, tree):
    project.spec("manifests: tree\ncomponents: {fluentb: {cpurequest: 1}}")
    assert only_finding().hint == "did you mean fluentd?"
    project.spec("manifests: tree\ncomponents: {other: {cpurequest: 1}}")
    assert only_finding("warning").code == "ignored-request"
    project.spec("manifests: tree\npillar: {cpurequest: 1}")
    assert "components.NAME.cpurequest" in only_finding("warning").hint
    project.spec("components: {fluentd: {cpurequest: 1}}")
    assert only_finding().code == "unknown-key"
