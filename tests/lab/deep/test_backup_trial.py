"""A build tried on a real backup."""

import signal
from pathlib import Path

import pytest

import trustygen
from tests.cluster.backup.test_commands import OLD, OTHER_KEY, store
from tests.cluster.fleet.cloud import PROJECT, SPEC
from tests.cluster.fleet.conftest import cloud, demo, made_secrets, new_cloud  # noqa: F401
from tests.lab.deep.backups import ID, create, make_backup
from tests.lab.deep.real import assert_as_marked, deep, interrupted, names_of
from tests.loopback import until
from trustygen.cli.commands import upgrade
from trustygen.cli.run import Run
from trustygen.cluster.secrets.store import open_secrets
from trustygen.lab.deep.backup_trial import try_on_backup

ENCRYPTED = SPEC.replace("1.33", "1.34") + "encrypt_secrets: true\n"
SCHEMA = {"openAPIV3Schema": {"type": "object"}}


def fill(api):
    """Store what no spec declares, with more than a page of one kind, and a webhook that nothing serves."""
    for number in range(260):
        create(api, "/api/v1/namespaces/default/secrets", {"metadata": {"name": f"s{number}"}, "data": {"a": "YQ=="}})
    create(api, "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", {"metadata": {"name": "closed"}})
    create(api, "/api/v1/namespaces/default/configmaps", {"metadata": {"name": "fixed"}, "immutable": True})
    names, versions = {"kind": "Widget", "plural": "widgets"}, [{"name": "v1", "served": True, "storage": True}]
    spec = {"group": "example.com", "scope": "Cluster", "names": names, "versions": [versions[0] | {"schema": SCHEMA}]}
    definition = {"metadata": {"name": "widgets.example.com"}, "spec": spec}
    create(api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "first"}}
    assert any(api.request("/apis/example.com/v1/widgets", "POST", widget).ok for _ in range(2000))
    hook = {
        "name": "all.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    create(api, hooks, {"metadata": {"name": "all"}, "webhooks": [hook]})


@pytest.fixture
def backed(demo, cloud, binaries, tmp_path):  # noqa: F811
    demo.spec(ENCRYPTED)
    assert demo.run("secrets", "init").exit_code == 0
    build = trustygen.build()
    sealed = make_backup(build, open_secrets(build.cluster, Path("secrets")), binaries, tmp_path, fill)
    cloud.bucket.put(f"prefix/backups/demo/{PROJECT}/{ID}.backup", sealed.read_bytes())
    return demo


def tried(binaries, name="latest"):
    build = trustygen.build()
    verdict = try_on_backup(build, open_secrets(build.cluster, Path("secrets")), name, binaries)
    findings = [finding.as_json() for finding in verdict.findings if finding.code != "other-version"]
    return {"findings": findings, "deep": verdict.as_json()}


def test_what_only_the_cluster_holds_is_judged(backed, binaries):
    backed.spec(
        ENCRYPTED
        + "addons: [addons.yaml]\ncomponents:\n  kube-apiserver:\n    flags:\n"
        + "      runtime-config: networking.k8s.io/v1/networkpolicies=false  # error: networkpolicies: default/closed\n"
        + "      service-account-issuer: https://id.example.com  # warning: refuses service account tokens\n"
    )
    backed.write("addons.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: fixed}\ndata: {a: b}  # error: immu")
    report = tried(binaries)
    assert_as_marked(backed, report)
    assert len(report["findings"]) == 3


@pytest.mark.lengthy
def test_a_backup_restores_also_after_a_rotation_has_begun(backed, binaries):
    assert backed.run("secrets", "rotate").exit_code == 0
    report = deep(backed, "--from-backup", ID)
    assert (report["status"], report["findings"]) == (0, [])
    assert f"the backup {ID}" in report["deep"]["judged"]
    assert [each["subject"] for each in report["deep"]["not_judged"]] == [
        "what the stored admission webhooks and policies would say"
    ]


@pytest.mark.lengthy
def test_upgrade_tries_a_step_on_its_backup(backed, binaries):
    build = trustygen.build(overrides=["components.kube-apiserver.flags.etcd-prefix=/other"])
    run = Run((), (), None, "json", strict=False, deep=None, binaries=binaries)
    findings = upgrade._try(run, open_secrets(build.cluster, Path("secrets")), build, ID)
    assert [finding.code for finding in findings if finding.severity == "error"] == ["data-not-served"]


@pytest.mark.lengthy
def test_encrypted_data_needs_its_key(backed, binaries):
    backed.spec(ENCRYPTED.replace("secrets: true", "secrets: false  # error: cannot read them without encrypt_secrets"))
    assert_as_marked(backed, tried(binaries))


@pytest.mark.lengthy
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_copy_ends_with_the_command(backed, binaries, tmp_path, ending):
    (scratch := tmp_path / "scratch").mkdir()
    code = "import sys; from tests.lab.deep.test_backup_trial import Path, tried; tried(Path(sys.argv[1]))"
    before = set(tmp_path.rglob("*"))
    done, family = interrupted(["-c", code, binaries], scratch, ending)
    assert done.returncode == -ending
    until(lambda: not names_of(family) & {"kube-apiserver", "etcd"})
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("how", "code"),
    [
        ({"key": OTHER_KEY}, "backup-foreign"),
        ({"change": lambda sealed: sealed[:-1]}, "backup-damaged"),
        ({}, "backup-damaged"),  # whole, but no database
    ],
)
def test_a_bad_backup_is_one_sentence(demo, cloud, binaries, how, code):  # noqa: F811
    demo.spec(SPEC.replace("1.33", "1.34"))
    store(demo, cloud, OLD, **how)
    with pytest.raises(trustygen.InputError) as raised:
        tried(binaries, OLD)
    assert [finding.code for finding in raised.value.findings] == [code]
