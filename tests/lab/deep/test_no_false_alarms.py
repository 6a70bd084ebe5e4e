"""What is sound passes, and nothing in it goes unjudged."""

import pytest

import trustygen
from tests import test_docs
from tests.lab.deep.real import EVERYTHING, MINORS, deep

pytestmark = pytest.mark.usefixtures("binaries")
EXAMPLES = [
    pytest.param(path, marks=() if path.parent.name in ("production", "trusty") else pytest.mark.lengthy)
    for path in sorted((test_docs.ROOT / "examples").glob("*/cluster.yaml"))
]


def assert_passes(report):
    assert (report["status"], report["findings"], report["deep"]["not_judged"]) == (0, [], [])
    assert set(report["deep"]["judged"]) > EVERYTHING


@pytest.mark.parametrize("series", MINORS)
def test_the_default_of_each_minor(project, series):
    project.spec(f'kubernetes: "{series}"\nos: {"noble" if int(series[2:]) > 22 else "trusty"}')
    assert_passes(deep(project))


@pytest.mark.parametrize("spec", EXAMPLES, ids=lambda path: path.parent.name)
def test_the_examples(project, spec):
    assert_passes(deep(project, "-c", spec))


@pytest.mark.lengthy
@pytest.mark.parametrize("page", [p for p in test_docs.PAGES if test_docs.blocks(p, "yaml")], ids=lambda p: p.name)
def test_the_specs_in_the_docs(project, page, binaries):
    for spec in test_docs.specs_of(project, page):
        project.spec(spec)
        build = trustygen.build()
        if build.cluster.kubernetes.series in MINORS:
            verdict = trustygen.deep_check(build, binaries, fetch=False)
            assert [finding for finding in verdict.findings if finding.code != "other-version"] == [], spec


def test_what_the_sandbox_lacks_is_listed_and_is_no_fault(project):
    project.spec("""
        os: noble
        kubernetes: "1.34"
        components:
          etcd:
            flags: {max-learners: 2}
          kube-apiserver:
            flags: {token-auth-file: /etc/kubernetes/tokens.csv, runtime-config: batch/v1}
          kube-controller-manager:
            flags: {leader-elect-lease-duration: 1m, leader-elect-renew-deadline: 40s}
          kubelet:
            flags: {enforce-node-allocatable: pods}
            config: {reservedSystemCPUs: "4000", shutdownGracePeriod: 1m, shutdownGracePeriodCriticalPods: 45s}
        files:
          - {path: /etc/kubernetes/tokens.csv, secret: tokens, roles: [master]}
        waive:
          - {code: other-version}
    """)
    report = project.json("check", "--deep")
    assert (report["status"], report["findings"]) == (0, [])
    assert {item["subject"] for item in report["deep"]["not_judged"]} == {
        "etcd's --max-learners",
        "kube-apiserver's --token-auth-file",
        "kubelet's reservedSystemCPUs",
    }
