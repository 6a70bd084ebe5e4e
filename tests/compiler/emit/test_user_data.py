"""The user-data is for people to read. The agent, and whatever does not fit, travels in the release."""

import json

import pytest
import yaml

import trustygen
from tests.output import written_files
from trustygen.compiler.layout import MAX_USER_DATA_BYTES

SHOWN = {
    *(f"/etc/init/{job}.conf" for job in ("docker", "kubelet", "kube-proxy", "kube-health-monitor")),
    *(f"/etc/kubernetes/manifests/{pod}.manifest" for pod in ("etcd", "kube-apiserver", "kube-scheduler")),
    *(f"/etc/trustygen/{name}" for name in ("release.env", "kubelet.command", "kube-proxy.manifest")),
}


def master(*overrides):
    return trustygen.build(role="master", overrides=overrides).bundles[0]


def test_the_default_is_short_and_plain(project):
    bundle = master()
    assert (len(bundle.cloud_config) <= 64_000, bundle.release_only) == (True, ())
    assert not any("encoding" in entry for entry in yaml.safe_load(bundle.cloud_config)["write_files"])
    assert max(map(len, bundle.cloud_config.splitlines())) < 500
    assert written_files(bundle.cloud_config).keys() >= SHOWN


@pytest.mark.parametrize("system", ["trusty", "noble"])
@pytest.mark.parametrize("kind", ["jobs", "addons", "files"])
def test_500_of_a_kind_build_and_ours_are_still_shown(project, system, kind):
    names = [f"with-a-rather-long-name-{number}" for number in range(500)]
    for name in names:
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b" * 400}}
        project.write(f"addons/{name}.yaml", yaml.safe_dump(config_map))
    entries = {
        "jobs": [{"name": name, "kind": "task", "run": "true"} for name in names],
        "addons": ["addons/"],
        "files": [{"path": f"/srv/it's \\ {name}", "content": "a" * 400} for name in names],
    }
    project.spec(json.dumps({"os": system, kind: entries[kind]}, ensure_ascii=False))
    bundle = master()
    assert bundle.release_only and len(bundle.cloud_config) <= MAX_USER_DATA_BYTES
    assert written_files(bundle.cloud_config).keys() >= {p for p in SHOWN if system == "trusty" or "/init/" not in p}
