"""`diff` names what prune_addons will delete, and large add-ons need the bucket."""

import hashlib
import json

import pytest

from tests.cluster.fleet.cloud import SPEC, outcome
from trustygen.cluster.gce.storage import Storage

PRUNE = SPEC + "prune_addons: true\n"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def manifest(*objects):
    documents = [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **({"namespace": space} if space else {})}}
        for kind, space, name in objects
    ]
    return "---\n".join(json.dumps(document) + "\n" for document in documents)


def test_objects_that_leave_are_pruned_or_named_and_one_that_moves_stays(demo, cloud):
    stays, moves = ("ConfigMap", "shop", "stays"), ("ConfigMap", None, "moves")
    demo.write("a.yaml", manifest(("Namespace", None, "old"), ("ConfigMap", "shop", "goes"), stays, moves))
    demo.spec(PRUNE + "addons: [a.yaml]\n")
    assert demo.json("up", "--yes")["status"] == 0
    demo.write("a.yaml", manifest(stays))
    demo.write("b.yaml", manifest(("ConfigMap", "default", "moves")))
    demo.spec(PRUNE + "addons: [a.yaml, b.yaml]\n")
    pruning = demo.json("diff")["releases"][0]["pruning"]
    assert pruning == {"deleted": ["ConfigMap shop/goes"], "kept": ["Namespace old"], "unknown": []}
    assert "- prune ConfigMap shop/goes\n= keep Namespace old" in demo.run("up", "--dry-run").stdout
    assert "- prune" not in demo.run("diff", "--set=prune_addons=false").stdout


def test_a_plan_follows_an_entrys_namespace_and_names_a_webhook_without_pruning(demo, cloud):
    webhook = manifest(("ValidatingWebhookConfiguration", None, "guard")).replace(
        "v1", "admissionregistration.k8s.io/v1"
    )
    demo.write("a.yaml", manifest(("ConfigMap", None, "moves")) + "---\n" + webhook)
    demo.spec(PRUNE + "addons: [{file: a.yaml, namespace: old}]\n")
    assert demo.json("up", "--yes")["status"] == 0

    def deleted(*options):
        return demo.json("diff", *options)["releases"][0]["pruning"]["deleted"]

    assert deleted("--set=addons.0.namespace=new") == ["ConfigMap old/moves"]
    assert deleted("--set=addons=[]", "--set=prune_addons=false") == ["ValidatingWebhookConfiguration guard"]


@pytest.mark.parametrize(("state", "ending"), [("failed", (4, "addons-failed")), ("pending", (5, "wait-timed-out"))])
def test_up_updates_the_nodes_and_then_names_an_addon_that_is_not_applied(demo, cloud, state, ending):
    assert demo.json("up", "--yes")["status"] == 0
    report, row = cloud.report, f"addon a.yaml {state} Service bad: it is invalid"
    cloud.report = lambda machine, *lines: report(machine, *lines, *[row] * machine.name.endswith("master"))
    result = demo.json("up", "--yes", "--in-place", "--timeout=2", "--set=log_level=3")
    assert (outcome(result), "Service bad" in result["findings"][-1]["message"]) == (ending, True)
    assert demo.json("diff", "--set=log_level=3")["releases"] == []


@pytest.fixture
def pruned(demo, cloud):
    """A running cluster with the ConfigMap `goes`, which then leaves the spec."""
    demo.write("a.yaml", manifest(("ConfigMap", None, "goes")))
    demo.spec(PRUNE + "addons: [a.yaml]\n")
    assert demo.json("up", "--yes")["status"] == 0
    demo.spec(PRUNE)
    return cloud


@pytest.mark.parametrize("gone", ["release", "master", "everything but the disk"])
def test_pruning_is_named_when_something_is_gone(demo, pruned, gone):
    if gone == "release":
        pruned.bucket.objects.clear()
    elif gone == "master":
        pruned.compute.instances.remove("demo-master")
    else:
        demo.run("down", "--yes")
    result = demo.run("up", "--yes", "--strict")
    assert (result.exit_code, "- prune ConfigMap goes\n" in result.stdout) == (0, True)
    demo.run("down", "--yes")
    assert "prune" not in demo.run("diff").stdout


def test_pruning_that_cannot_be_named_needs_consent(demo, pruned):
    demo.run("down", "--yes", "--delete-releases")
    assert demo.json("diff", "--set=addons=[a.yaml]")["losses"] == []
    assert demo.json("diff", "--set=prune_addons=false")["losses"] == []
    assert set(outcome(demo.json("up", "--yes"))) == {1, "data-loss", "loss-not-allowed"}


def test_pruning_counts_from_the_release_that_a_rollback_returned_to(demo, pruned):
    pruned.fails = lambda machine: True
    assert demo.json("up", "--yes")["status"] == 4
    assert "- prune ConfigMap goes" in demo.run("diff", "--set=log_level=3").stdout


def test_an_update_that_nobody_waited_for_counts_once_the_master_is_gone(demo, pruned):
    demo.write("b.yaml", manifest(("ConfigMap", None, "late")))
    assert demo.json("up", "--yes", "--no-wait", "--set=addons=[a.yaml, b.yaml]")["status"] == 0
    demo.run("down", "--yes")
    assert "- prune ConfigMap late" in demo.run("diff").stdout


def test_inject_names_what_it_prunes(demo, pruned):
    demo.run("stage")
    assert demo.json("inject", "--role=master", "--instance=demo-master", "--dry-run")["pruned"] == ["ConfigMap goes"]


def test_a_live_plan_reads_addons_from_their_urls(demo, cloud):
    def addon(name, *objects):
        content = manifest(*(("ConfigMap", None, name) for name in objects)).encode()
        Storage("gs://bucket").create(name, content)
        return f"--set=addons=[{{url: 'gs://bucket/{name}', sha256: {sha256(content)}}}]"

    demo.spec(PRUNE)
    assert demo.json("up", "--yes", addon("v1", "goes", "stays"))["status"] == 0
    second = addon("v2", "stays")
    pruning = demo.json("diff", second)["releases"][0]["pruning"]
    assert pruning == {"deleted": ["ConfigMap goes"], "kept": [], "unknown": []}
    del cloud.bucket.objects["v1"]
    assert "loss-not-allowed" in outcome(demo.json("up", "--yes", second))


def test_a_url_that_leaves_is_named(demo):
    demo.spec(PRUNE + f"addons: [{{url: 'https://example.com/a.yaml', sha256: {'a' * 64}}}]\n")
    demo.run("build")
    demo.spec(PRUNE)
    assert "is a URL, which diff does not fetch" in demo.run("diff", "dist").stdout


def test_files_that_travel_in_the_release_alone_need_it_staged(demo, cloud):
    demo.write("large", "".join(f"{hash((number, 1))}\n" for number in range(60_000)))
    demo.spec(SPEC + "files: [{path: /opt/large, file: large}]\n")
    cloud.add("demo-master")
    assert outcome(demo.json("inject", "--role=master", "--instance=demo-master")) == (1, "not-staged")
    assert demo.json("export", "metadata", "--role=master", "--set=gce.bucket=null")["status"] == 1
    demo.run("stage")
    assert outcome(demo.json("inject", "--role=master", "--instance=demo-master")) == (0,)


@pytest.mark.parametrize(
    "source", ["", "\n", "# {{ 1 }} was here\n---\n", "{# nothing #}", "{apiVersion: v1, kind: List, items: []}"]
)
@pytest.mark.parametrize("entry", ["addons/a.yaml", "addons"])
def test_an_addon_without_an_object_is_an_error(project, source, entry):
    project.write("addons/a.yaml", source.encode())
    project.write("addons/b.yaml", manifest(("ConfigMap", None, "b")))
    project.spec(f"addons: [{entry}]")
    assert outcome(project.json("check")) == (1, "empty-addon")


def test_only_a_template_may_choose_to_hold_nothing(project):
    project.write("a.yaml", "{% if false %}" + manifest(("ConfigMap", None, "a")) + "{% endif %}")
    project.write("empty.yaml", b"")
    assert outcome(project.json("check", "--set=addons=[a.yaml]")) == (0,)
    for entry in ("file: empty.yaml, template: false", f"url: 'https://example.com/a', sha256: {sha256(b'')}"):
        assert outcome(project.json("check", f"--set=addons=[{{{entry}}}]")) == (1, "empty-addon")


@pytest.mark.parametrize(
    ("layer", "codes"), [(b"", (1, "empty-layer")), (b"\n", (1, "empty-layer")), (b"{}", (0,)), (b"# none\n", (0,))]
)
def test_an_empty_layer_is_an_error(demo, layer, codes):
    demo.write("layer.yaml", layer)
    assert outcome(demo.json("check", "-c", "cluster.yaml", "-c", "layer.yaml")) == codes
