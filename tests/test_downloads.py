import json
import os
import re
from pathlib import Path

import pytest
from packaging.version import Version as Number

from trustygen.compiler import downloads
from trustygen.compiler.targets import NEWEST_MINOR, OLDEST_MINOR, Version
from trustygen.data_folders import data_folder

TABLE = json.loads((data_folder("schemas") / "downloads.json").read_text())


@pytest.mark.parametrize("minor", range(OLDEST_MINOR, NEWEST_MINOR + 1))
def test_every_minor_has_all_that_a_machine_fetches(minor):
    version = downloads.pinned_version(minor)
    fetched = [
        downloads.kubernetes_download(version),
        downloads.cni_download(version),
        *downloads.runtime_downloads("containerd", version, "systemd").values(),
    ]
    assert len(fetched) == 4
    for download in fetched:
        assert all(url.startswith("https://") and f"/v{download.version}/" in url for url in download.urls)
    assert Number(fetched[2].version) >= Number(downloads.runtime_range("containerd", version)[0])
    for name in ("etcd", "pause", "coredns", "busybox", *downloads.KUBERNETES_IMAGES):
        assert re.fullmatch(rf"registry\.k8s\.io/(\S+/)?{name}:\S+", downloads.image_for(name, version))


def test_every_digest_is_whole_distinct_and_has_a_source():
    entries = [e for group in (*TABLE["kubernetes"].values(), *TABLE["components"].values()) for e in group.values()]
    assert all(re.fullmatch("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}", e["digest"]) and e["source"] for e in entries)
    assert len({entry["digest"] for entry in entries}) == len(entries)


def test_unknown_versions_have_no_download():
    assert downloads.pinned_version(99) is None
    assert downloads.kubernetes_download(Version(23, 99)) is None


def test_docker_follows_the_init_system():
    version = Version(23, 17)
    assert downloads.runtime_downloads("docker", version, "upstart")["runtime"].urls[0].endswith("-18.06.3-ce.tgz")
    assert downloads.runtime_downloads("docker", version, "systemd")["runtime"].version.startswith("20.10.")


def test_debians_containerd_serves_up_to_1_34():
    least = [Number(downloads.runtime_range("containerd", Version(minor, 0))[0]) for minor in (34, 35)]
    assert least[0] <= Number("1.6.20") < least[1]


def test_digests_equal_those_of_the_changelogs():
    folder = os.environ.get("TRUSTYGEN_TEST_CHANGELOGS")
    if not folder:
        pytest.skip("set TRUSTYGEN_TEST_CHANGELOGS to the CHANGELOG folder of a Kubernetes checkout")
    text = "".join(path.read_text() for path in Path(folder).glob("CHANGELOG*.md"))
    rows = re.findall(r"/v1\.(\d+)\.(\d+)/kubernetes-server-linux-amd64\.tar\.gz\) \| `?([0-9a-f]{64,128})", text)
    pairs = [(downloads.kubernetes_download(Version(int(minor), int(patch))), digest) for minor, patch, digest in rows]
    compared = [(ours.version, ours.digest.endswith(f":{digest}")) for ours, digest in pairs if ours]
    assert compared
    assert [version for version, equal in compared if not equal] == []
