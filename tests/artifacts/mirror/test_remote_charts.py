"""Remote charts and kustomize's remote resources: pinned, fetched once, and taken by a mirror."""

import shutil
import subprocess

import pytest
import yaml

import trustygen
from tests.archives import tar_of
from tests.artifacts.mirror.servers import digest_of
from tests.compiler.plan.test_charts import write_chart

POD = (
    "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, image: 'registry.k8s.io/web:1'}]}\n"
)


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


@pytest.fixture
def cache(renderers, world, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    world.registry.push("web:1", [tar_of({"program": b"web"})])
    return tmp_path / "cache"


@pytest.fixture(params=["address", "repository", "registry", "registry's digest"])
def entry(request, world, cache):
    write_chart(world.project, {"templates/a.yaml": POD})
    output_of("helm", "package", "web")
    served = world.serve("/charts/web-1.2.3.tgz", (world.project.folder / "web-1.2.3.tgz").read_bytes())
    pinned = {"version": "1.2.3", "sha256": served["sha256"]}
    if request.param == "address":
        return {"chart": served["url"], "sha256": served["sha256"]}
    if request.param == "repository":
        output_of("helm", "repo", "index", ".")
        world.serve("/charts/index.yaml", (world.project.folder / "index.yaml").read_bytes())
        return {"chart": "web", "repo": f"{world.web.url}/charts", **pinned}
    pushed = output_of("helm", "push", "--plain-http", "web-1.2.3.tgz", f"oci://{world.registry.host}/charts")
    manifest = {"sha256": pushed.partition("Digest: ")[2].split()[0]} if "digest" in request.param else {}
    return {"chart": f"oci://{world.registry.host}/charts/web", **pinned, **manifest}


def use(world, entry):
    world.project.spec(yaml.safe_dump({"gce": {"bucket": "gs://bucket"}, "addons": [entry]}))


def pods_of(*layers):
    plan = trustygen.build("cluster.yaml", *layers, role="master").plans[0]
    return [document.data["metadata"]["name"] for document in plan.addons if document.data["kind"] == "Pod"]


def assert_a_mirror_needs_neither_cache_nor_source(world, cache, names):
    assert "registry.k8s.io/web:1" in {file["from"] for file in world.made()["files"]}
    shutil.rmtree(cache)
    assert pods_of("mirror/artifacts.yaml") == names
    assert trustygen.check("cluster.yaml", "mirror/artifacts.yaml") == []
    assert not cache.exists()


def test_a_chart_is_held_to_its_digest_fetched_once_and_mirrored_with_its_images(world, cache, entry):
    use(world, entry | {"sha256": digest_of(b"another")})
    report = world.project.json("check")
    assert (report["status"], [(f["code"], f["line"]) for f in report["findings"]]) == (3, [("chart-unavailable", 2)])

    use(world, entry)
    assert pods_of() == ["a"]
    (cached,) = cache.rglob("chart.tgz")
    cached.write_bytes(b"damaged")
    assert pods_of() == ["a"]
    use(world, entry | {"repo" if "repo" in entry else "chart": f"{entry.get('repo', entry['chart'])}-gone"})
    assert pods_of() == ["a"]
    assert_a_mirror_needs_neither_cache_nor_source(world, cache, ["a"])


def test_a_remote_base_is_fetched_once_for_each_state_of_the_overlay(world, cache):
    project, git = world.project, ("git", "-C", "theirs", "-c", "user.name=a", "-c", "user.email=a@example.com")
    project.write("theirs/base/a.yaml", POD)
    project.write("theirs/base/kustomization.yaml", "resources: [a.yaml]")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "a"]):
        output_of(*git, *arguments)
    base = f"file://{project.folder}/theirs//base?ref={output_of(*git, 'rev-parse', 'HEAD').strip()}"
    project.write("ours/kustomization.yaml", f"resources: ['{base}']")
    use(world, {"kustomize": "ours"})
    assert pods_of() == ["a"]
    project.write("ours/kustomization.yaml", f"resources: ['{base}']\nnamePrefix: b")
    assert pods_of() == ["ba"]
    shutil.rmtree("theirs")
    assert_a_mirror_needs_neither_cache_nor_source(world, cache, ["ba"])
