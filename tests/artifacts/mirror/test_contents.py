"""What a mirror holds, and what a build makes of it."""

import gzip
import json

import pytest
import yaml

from tests.archives import tar_of
from tests.artifacts.mirror.conftest import saved_image
from tests.artifacts.mirror.servers import digest_of, members_of, read_image
from trustygen.compiler import downloads
from trustygen.lab.localcloud.machines import Machines
from trustygen.lab.localcloud.storage import StorageServer

BIN = "kubernetes/server/bin"


def contents_of(plan, kind):
    return [artifact.local_path.read_bytes() for artifact in plan.artifacts if artifact.kind == kind]


def images_of(plan):
    return {name for content in contents_of(plan, "image") for name in read_image(content)[0]}


def pod(image, name="own", **spec):
    containers = [{"name": name, "image": image}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers, **spec}}


def codes(report):
    return [finding["code"] for finding in report["findings"]]


@pytest.mark.parametrize(("system", "runtime"), [("trusty", "docker/dockerd"), ("bookworm", "bin/containerd")])
def test_each_role_gets_its_own_part_of_the_pinned_defaults(world, system, runtime):
    world.project.spec(f"os: {system}\ngce: {{bucket: gs://bucket, egress: none}}")
    assert world.made()["findings"] == []
    build = world.build()
    (master, node), version = build.plans, build.cluster.kubernetes
    assert build.warnings == ()
    for_all = {downloads.image_for(name, version) for name in ("kube-proxy", "pause", "coredns", "busybox")}
    assert images_of(node) == for_all
    assert images_of(master) == for_all | {
        downloads.image_for(name, version) for name in ("etcd", *downloads.KUBERNETES_IMAGES)
    }
    assert members_of(*contents_of(node, "kubernetes")) == {f"{BIN}/kubelet": f"kubelet {version}".encode()}
    assert set(members_of(*contents_of(master, "kubernetes"))) == {f"{BIN}/kubelet", f"{BIN}/kubectl"}
    for plan in build.plans:
        assert plan.images == {} and all(artifact.object_name for artifact in plan.artifacts)
        assert set(members_of(*contents_of(plan, "cni"))) == set(plan.settings["CNI_PLUGINS"].split())
        assert list(members_of(*contents_of(plan, "runtime"))) == [runtime]
        assert plan.settings["RUNTIME_MINIMUM"]  # an image's own runtime still serves
        for _, config, layers in map(read_image, contents_of(plan, "image")):
            assert (config["architecture"], config["rootfs"]["diff_ids"]) == ("amd64", list(map(digest_of, layers)))


def test_stage_uploads_every_file_and_notices_a_changed_one(world, monkeypatch):
    files = world.made()["files"]
    stage = ("stage", "-c", "cluster.yaml", "-c", "mirror/artifacts.yaml")
    with StorageServer(Machines()) as storage:
        storage.create_bucket("bucket")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        assert world.project.run("build", *stage[1:]).exit_code == 0
        staged = world.project.json(*stage, "--from", "dist")["objects"]
        assert {item["digest"] for item in staged if item["kind"] != "release"} == {file["digest"] for file in files}
        world.project.write(files[0]["path"], b"other bytes")
        assert codes(world.project.json(*stage)) == ["artifact-unavailable"]
        assert world.made()["changed"]
        assert world.project.json(*stage)["changed"] is False


def test_the_next_step_names_the_spec_and_the_layer(world):
    result = world.project.run("mirror", "--registry", f"registry.k8s.io={world.registry.url}")
    assert result.stdout.splitlines()[-1] == "Next: trustygen stage -c cluster.yaml -c mirror/artifacts.yaml"


def test_a_pool_gets_its_own_version_and_its_own_pods_images(world):
    own = f"{world.registry.host}/team/agent:1"
    world.registry.push("team/agent:1", [tar_of({"agent": b"1"})])
    world.project.write("agent.yaml", json.dumps(pod(own)))
    world.project.spec("""
        os: bookworm
        pools: {new: {}, old: {kubernetes: "1.33"}}
        pods: [{file: agent.yaml, template: false, pools: [old]}]
    """)
    world.made()
    build, older = world.build(), downloads.pinned_version(33)
    _, new, old = build.plans
    assert not build.warnings
    assert images_of(old) - images_of(new) == {own, *(downloads.image_for(n, older) for n in ("kube-proxy", "pause"))}
    assert members_of(*contents_of(old, "kubernetes"))[f"{BIN}/kubelet"] == f"kubelet {older}".encode()


def test_an_add_on_comes_from_the_bucket_with_its_images(world):
    for name in ("web", "everywhere"):
        world.registry.push(f"library/{name}:2", [tar_of({name: b"2"})])
    manifest = yaml.safe_dump_all([pod("web:2"), pod("everywhere:2", "all", tolerations=[{"operator": "Exists"}])])
    world.project.spec(json.dumps({"addons": [world.serve("/addon.yaml", manifest.encode())]}))
    world.made("--registry", f"docker.io={world.registry.url}")
    master, node = world.build().plans
    (staged,) = (artifact for artifact in master.artifacts if artifact.kind == "addon")
    assert (master.addon_files[-1].url, staged.local_path.read_text()) == (staged.urls[0], manifest)
    assert images_of(node) - images_of(master) == {"docker.io/library/web:2"}
    assert "docker.io/library/everywhere:2" in images_of(master) & images_of(node)


def test_an_archive_of_the_spec_spares_the_registry(world):
    archive = world.serve("/own.tar.gz", gzip.compress(saved_image("example.com/own:3", b"3")))
    world.project.write("own.yaml", json.dumps(pod("example.com/own:3")))
    pods = [{"file": "own.yaml", "template": False, "roles": ["node"]}]
    world.project.spec(json.dumps({"pods": pods, "artifacts": {"images": [archive | {"roles": ["node"]}]}}))
    world.made()
    master, node = world.build().plans
    assert images_of(node) - images_of(master) == {"example.com/own:3"}
    assert all(artifact.object_name for artifact in node.artifacts)


def test_images_in_the_oldest_form_stay_in_the_tarball(world):
    members = {f"{BIN}/{name}.tar": tar_of({"repositories": b"{}"}) for name in downloads.KUBERNETES_IMAGES}
    tarball = world.serve("/old", tar_of(members | {f"{BIN}/kubelet": b"k", f"{BIN}/kubectl": b"c"}))
    world.project.spec(json.dumps({"artifacts": {"kubernetes": tarball}}))
    world.made()
    _, node = world.build().plans
    assert list(node.images) == ["kube-proxy"]
    assert set(members_of(*contents_of(node, "kubernetes"))) == {f"{BIN}/kubelet", f"{BIN}/kube-proxy.tar"}


@pytest.mark.parametrize(("system", "is_mirrored"), [("trusty", False), ("bookworm", True)])
def test_only_containerd_takes_an_image_by_digest(world, system, is_mirrored):
    name = f"{world.registry.host}/pinned@{world.registry.push('pinned:1', [tar_of({'pinned': b'1'})])}"
    report = world.made("--set", f"os={system}", "--image", name)
    assert codes(report) == ([] if is_mirrored else ["still-pulled"])
    assert (name in images_of(world.build(f"os={system}").plans[1])) == is_mirrored


def test_what_is_skipped_or_always_pulled_is_said(world):
    world.project.write("own.yaml", json.dumps(pod("example.com/private/own")))
    world.project.spec("pods: [{file: own.yaml, template: false}]")
    assert codes(world.made("--skip-image", "example.com/*", "--no-runtime")) == ["still-pulled"]
    assert [warning.message for warning in world.build().warnings if warning.code == "not-mirrored"] == [
        "the mirror lacks the image example.com/private/own:latest"
    ]
    assert "/docker" not in dict(world.web.requests)


def test_a_mirror_of_another_version_is_not_used_for_this_one(world):
    world.made("--set", "os=bookworm")
    build = world.build("os=bookworm", "kubernetes=1.33")
    assert "the mirror lacks the kubernetes download" in [warning.message for warning in build.warnings]
    for plan in build.plans:
        (kubernetes,) = (artifact for artifact in plan.artifacts if artifact.kind == "kubernetes")
        assert kubernetes.digest == downloads.kubernetes_download(build.cluster.kubernetes).digest
        assert "kube-proxy" in plan.images


@pytest.mark.parametrize(
    ("kind", "content", "words"),
    [
        ("kubernetes", tar_of({f"{BIN}/kubelet": b"k"}), "lacks kube-apiserver.tar"),
        ("kubernetes", gzip.compress(tar_of({"a": bytes(9000)}))[:40], "is not a whole archive"),
        ("cni", tar_of({"ptp": b"p"}), "lacks bridge, host-local"),
        ("runtime", b"<html>Sign in</html>", "is not a whole archive"),
    ],
    ids=["incomplete", "cut short", "few plugins", "a page"],
)
def test_a_wrong_archive_is_named(world, kind, content, words):
    world.project.spec(json.dumps({"artifacts": {kind: world.serve("/wrong", content)}}))
    report = world.mirror()
    assert (report["status"], codes(report)) == (1, ["mirror-unusable"])
    assert f"the {kind} artifact {words}" in report["findings"][0]["message"]
    assert not (world.project.folder / "mirror/artifacts.yaml").exists()


@pytest.mark.parametrize("entry", ["{kind: image}", "{kind: x, from: a, path: a, sha256: b}", "a", "null"])
def test_a_damaged_entry_is_an_error_of_the_spec(project, entry):
    project.spec(f"artifacts: {{prepared: [{entry}]}}")
    report = project.json("check")
    assert report["status"] == 1 and {finding["file"] for finding in report["findings"]} == {"cluster.yaml"}


@pytest.mark.parametrize("is_recorded", [True, False], ids=["this version's layer", "an earlier one's"])
def test_an_extra_image_stays_until_it_is_skipped(world, is_recorded):
    first, second = (f"registry.k8s.io/{name}:1" for name in ("first", "second"))
    for name in (first, second):
        world.registry.push(name.partition("/")[2], [tar_of({"program": name.encode()})])
    world.made("--image", first)
    if not is_recorded:
        layer = world.project.folder / "mirror/artifacts.yaml"
        layer.write_text("".join(line for line in layer.read_text().splitlines(True) if "--image" not in line))
    world.made("--image", second)
    assert not world.made()["changed"]
    assert {first, second} <= images_of(world.build().plans[1])
    world.made("--skip-image", first)
    world.made()
    assert {first, second} & images_of(world.build().plans[1]) == {second}
