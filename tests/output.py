"""Reads what `build` wrote, the way that its consumers do."""

import base64

import yaml

import trustygen
from trustygen.compiler.emit.release import read_release
from trustygen.compiler.plan.planner import plan_group


def written_files(cloud_config):
    """Path to (content, mode), as cloud-init's write_files makes them."""
    files = {}
    for entry in yaml.safe_load(cloud_config.decode("ascii"))["write_files"]:
        assert set(entry) <= {"path", "content", "encoding", "permissions"}
        content = entry["content"].encode("ascii")
        files[entry["path"]] = (
            base64.b64decode(content) if entry.get("encoding") == "b64" else content,
            int(entry["permissions"], 8),
        )
    return files


def built_files(project, folder="node"):
    """Build the project, and give one folder's files as text."""
    report = project.json("build")
    assert report["status"] == 0, report["findings"]
    files = written_files((project.folder / "dist" / folder / "cloud-config.yaml").read_bytes())
    return {path: content.decode(errors="replace") for path, (content, _) in files.items()}


def pod_command(files, name):
    path = (
        "/etc/trustygen/kube-proxy.manifest" if name == "kube-proxy" else f"/etc/kubernetes/manifests/{name}.manifest"
    )
    return yaml.safe_load(files[path])["spec"]["containers"][0]["command"]


def plan_of(cluster, pool=None):
    """The unchecked plan of a pool, or of the master."""
    return plan_group(cluster, cluster.node_groups[pool] if pool else cluster.masters[0])


def released(name="node", *overrides):
    """Build the current folder's spec, and give the files of one group's release, by path."""
    (bundle,) = [bundle for bundle in trustygen.build(overrides=overrides).bundles if bundle.name == name]
    return {file.path: file for file in read_release(bundle.release, None).files}


def only_finding(severity="error"):
    (finding,) = trustygen.check()
    assert finding.severity == severity, finding
    return finding
