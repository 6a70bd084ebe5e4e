"""The table of known-bad versions, and what is held to it: the pins, the user's own choices, and live masters."""

import shutil
from itertools import pairwise

import pytest

import trustygen
from tests.output import only_finding
from trustygen.compiler import downloads, known_bad
from trustygen.compiler.known_bad import ordinal
from trustygen.compiler.targets import NEWEST_MINOR, OLDEST_MINOR, Version
from trustygen.data_folders import data_folder

VERSIONS = [Version(minor, 0) for minor in range(OLDEST_MINOR, NEWEST_MINOR + 1)]
DIGEST = "a" * 64


def faults(program, version):
    return [fault.id for fault in known_bad.faults_of(program) if fault.fix_for(version)]


def pinned_etcd(version):
    return known_bad.etcd_version(downloads.image_for("etcd", version))


@pytest.mark.parametrize("version", VERSIONS, ids=str)
def test_no_pin_has_a_known_fault(version):
    containerd = downloads.runtime_downloads("containerd", version, "systemd")
    pins = [("containerd", containerd["runtime"].version), ("runc", containerd["runc"].version)]
    for init in ("upstart", "systemd"):
        pins.append(("docker", downloads.runtime_downloads("docker", version, init)["runtime"].version))
    pins.append(("etcd", pinned_etcd(version)))
    assert [(name, number) for name, number in pins if faults(name, number.removesuffix("-ce"))] == []


def test_each_minors_etcd_may_follow_that_of_the_minor_before():
    for earlier, later in pairwise(map(pinned_etcd, VERSIONS)):
        if earlier != later:
            assert ordinal(known_bad.etcd_upgrades_from(later)) <= ordinal(earlier) < ordinal(later)


def test_each_series_is_judged_by_its_own_fix():
    bad, good = ("1.6.39", "1.7.32", "2.0.0", "2.1.8", "2.2.4", "2.3.1"), ("1.7.33", "2.0.10", "2.2.10", "2.4.0")
    assert [version for version in (*bad, *good) if faults("containerd", version)] == list(bad)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("components:\n  etcd: {image: 'registry.k8s.io/etcd:3.5.21-0'}", "use 3.5.23 or later"),
        (f"components:\n  etcd: {{image: 'host:5000/etcd:v3.5.4@sha256:{DIGEST}'}}", "lose it in a crash"),
        (f"artifacts:\n  runtime: {{url: 'https://a/containerd-2.2.4-linux-amd64.tar.gz', sha256: {DIGEST}}}", "2.2.5"),
        (
            f"artifacts:\n  runc: {{url: 'https://a/runc/releases/download/v1.3.0/runc.amd64', sha256: {DIGEST}}}",
            "1.3.3",
        ),
        ("artifacts:\n  runtime: {path: containerd-1.7.32-linux-amd64.tar.gz}", "CVE-2026-53488"),
    ],
)
def test_a_known_bad_choice_is_refused_at_its_line(project, setting, said):
    project.write("containerd-1.7.32-linux-amd64.tar.gz", b"archive")
    project.spec(f"os: noble\n{setting}\n")
    finding = only_finding()
    assert (finding.code, finding.origin.line) == ("known-bad-version", 3)
    assert said in f"{finding.message} {finding.hint}"
    project.spec(f"os: noble\n{setting}\nwaive: [known-bad-version]\n")
    assert trustygen.check() == []


@pytest.mark.parametrize("image", ["etcd:v3.5.23", "etcd:latest", f"3.5.4:5000/etcd@sha256:{DIGEST}"])
def test_a_mended_or_nameless_image_passes(project, image):
    assert trustygen.check(overrides=[f"components.etcd.image={image}"]) == []


def test_the_etcd_of_a_users_tree_is_refused_at_its_line(project):
    shutil.copytree(data_folder("manifests"), "tree")
    manifest = project.folder / "tree/etcd/etcd.manifest"
    text = manifest.read_text().replace("{{ component['image'] | json }}", "etcd:3.4.13-0")
    manifest.write_text(text)
    project.spec("manifests: tree")
    finding = only_finding()
    assert finding.code == "known-bad-version"
    assert "etcd:3.4.13-0" in text.splitlines()[finding.origin.line - 1]
