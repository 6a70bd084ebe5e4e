"""A plan that destroys data or its protection needs more than --yes."""

import io

import pytest

from tests.cluster.backup.test_commands import OLD, backed, lose_master_and_disk  # noqa: F401 (a fixture)
from tests.cluster.fleet.cloud import SPEC, outcome
from tests.cluster.fleet.test_masters import THREE, report_etcd
from trustygen.cluster.fleet import access, drain
from trustygen.cluster.fleet.up import up
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.pipeline import build_spec
from trustygen.errors import InputError

NO_BACKUPS = "--set=master.backup=false"
BACKUPS = "--set=master.backup={every: 1h, keep: 48}"
STORE = ("--set=gce.iam=managed", "--set=gce.service_account=null", "--set=gce.secrets=secret-manager")
# What the cluster has, what is left without a layer, and the words that name the loss.
FORGOTTEN = {
    "masters": (THREE, THREE[1:], ["demo-master-2 and demo-master-3", "demo-master-2-pd and demo-master-3-pd"]),
    "team copy": (STORE, STORE[:2], ["demo-team, the team's copy"]),
    "backups": ([], [NO_BACKUPS], ["backups of demo off"]),
    "older backups": ([BACKUPS], [BACKUPS, "--set=master.backup.keep=2"], ["2 backups in place of 48"]),
    "capacity": (["--set=pools.db.size=4"], [], ["7 nodes to 3"]),
}


def start(demo, cloud, *options):
    report_etcd(cloud)
    demo.run("secrets", "init", *options)
    assert demo.json("up", "--yes", *options)["status"] == 0
    cloud.compute.writes.clear()


@pytest.mark.parametrize("case", FORGOTTEN)
def test_yes_alone_applies_no_loss(demo, cloud, case):
    whole, rest, names = FORGOTTEN[case]
    start(demo, cloud, *whole)
    staged = set(cloud.bucket.objects)
    shown = [line for line in demo.run("diff", *rest).stdout.splitlines() if line.startswith("! loss: ")]
    assert all(name in line for name, line in zip(names, shown, strict=True))
    assert demo.json("up", "--dry-run", "--yes", *rest)["status"] == 0
    assert demo.json("up", "--dry-run", "--strict", *rest)["status"] == 1

    for consent in (["--yes"], []):
        refused = demo.json("up", *consent, *rest)
        assert refused["status"] == 1
        assert "loss-not-allowed" in outcome(refused)
    assert demo.json("up", "--yes", "--strict", *rest)["status"] == 1
    assert "not-confirmed" in outcome(demo.json("up", "--allow-loss", *rest))
    build = build_spec(overrides=[option.removeprefix("--set=") for option in rest])
    with pytest.raises(InputError, match=names[0]):
        up(build, open_secrets(build.cluster, demo.folder / "secrets"))
    assert (cloud.compute.writes, set(cloud.bucket.objects)) == ([], staged)

    applied = demo.json("up", "--yes", "--allow-loss", *rest)
    assert (applied["status"], len(applied["losses"])) == (0, len(names))
    assert demo.json("diff", *rest)["losses"] == []


@pytest.mark.parametrize(("answer", "status"), [("y", 1), ("", 1), ("demo", 0)])
def test_on_a_terminal_it_names_the_loss_and_asks_for_the_clusters_name(demo, running, answer, status):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    result = demo.run("up", "--set=pools.web.size=1", stdin=Terminal(f"{answer}\n".encode()))
    assert "Loss: this takes the cluster from 3 nodes to 1" in result.stderr
    assert (result.exit_code, len(running.nodes())) == (status, 3 if status else 1)


def test_backups_are_missed_after_down_too(demo, cloud):
    start(demo, cloud, BACKUPS)
    demo.run("down", "--yes", "--delete-releases")
    assert set(outcome(demo.json("up", "--yes", NO_BACKUPS))) == {1, "protection-loss", "loss-not-allowed"}
    assert demo.json("up", "--yes", BACKUPS)["status"] == 0


def test_one_pool_is_not_blamed_for_what_it_leaves_alone(demo, cloud):
    start(demo, cloud, BACKUPS, "--set=pools.db.size=4")
    assert outcome(demo.json("up", "--yes", "--pool=web", NO_BACKUPS, "--set=pools.web.size=2")) == (0,)
    assert "capacity-loss" in outcome(demo.json("up", "--yes", "--pool=db"))


@pytest.mark.parametrize("case", ["masters", "backups", "older backups"])
def test_inject_needs_the_same_consent(demo, cloud, case):
    whole, rest, _ = FORGOTTEN[case]
    start(demo, cloud, *whole)
    demo.run("stage", *rest)
    inject = ("inject", "--role=master", "--instance=demo-master", *rest)
    assert "! loss: " in demo.run(*inject, "--dry-run").stdout
    assert "loss-not-allowed" in outcome(demo.json(*inject))
    assert cloud.compute.writes == []
    allowed = demo.json(*inject, "--allow-loss")
    assert (allowed["status"], allowed["changed"]) == (0, True)


@pytest.mark.usefixtures("backed")
def test_a_restore_that_applies_the_spec_needs_the_same_consent(demo, cloud):
    lose_master_and_disk()
    restore = ("backup", "restore", OLD, "--yes", "--set=pools.web.size=1")
    assert "loss-not-allowed" in outcome(demo.json(*restore))
    assert (len(cloud.nodes()), cloud.resources("disks")) == (3, {})
    assert demo.json(*restore, "--allow-loss")["status"] == 0
    assert len(cloud.nodes()) == 1


def test_the_plan_names_the_pods_of_the_nodes_that_are_drained(demo, cloud, monkeypatch):
    monkeypatch.setattr(access.Drainer, "bare_pods", lambda self, nodes: [f"default/on-{name}" for name in nodes])
    demo.spec(SPEC + "  db: {size: 2}\n")
    start(demo, cloud)
    assert sorted(demo.json("diff", "--set=pools.web.instance.labels.a=b")["bare_pods"]) == pods_on(cloud.nodes())
    assert demo.json("up", "--dry-run", "--in-place", "--set=log_level=3")["bare_pods"] == []
    shown = demo.run("up", "--yes", "--allow-loss", "--set=pools.web.size=2").stdout
    (drained,) = cloud.seen("drain")
    assert [line.split()[3] for line in shown.splitlines() if line.startswith("- end pod")] == [f"default/on-{drained}"]
    demo.spec(SPEC.replace("size: 3", "size: 2"))
    assert sorted(demo.json("diff")["bare_pods"]) == pods_on(cloud.nodes("db"))
    assert demo.json("replace", cloud.nodes()[0].name, "--dry-run")["bare_pods"] == pods_on(cloud.nodes()[:1])


def test_yes_alone_ends_no_pod_for_good(demo, running, monkeypatch):
    monkeypatch.setattr(access.Drainer, "bare_pods", lambda self, nodes: ["default/shell"])
    replace, shrink = ("replace", running.nodes()[0].name, "--yes"), ("up", "--yes", "--set=pools.web.size=2")
    for command in (replace, shrink):
        assert set(outcome(demo.json(*command))) == {1, "bare-pod", "loss-not-allowed"}
    assert (running.compute.writes, running.events) == ([], [])
    assert outcome(demo.json(*replace, "--allow-loss")) == (0,)
    assert outcome(demo.json(*shrink, "--set=waive=[bare-pod]")) == (0,)


@pytest.mark.parametrize("path", ["/var/log/kubernetes/audit.log", "/mnt/master-pd/audit/audit.log", "-"])
def test_a_master_is_not_replaced_with_its_audit_log(demo, cloud, path):
    audit = f"--set=components.kube-apiserver.flags.audit-log-path='{path}'"
    start(demo, cloud, audit)
    expected = {1, "data-loss", "loss-not-allowed"} if path.startswith("/var") else {0}
    assert set(outcome(demo.json("replace", "demo-master", "--yes", audit))) == expected
    assert set(outcome(demo.json("up", "--yes", "--set=master.machine_type=e2-standard-8"))) == expected


def test_a_plan_says_when_it_could_not_ask_for_the_pods(demo, running, monkeypatch):
    monkeypatch.setattr(access, "Drainer", drain.Drainer)
    result = demo.run("up", "--dry-run", "--set=pools.web.size=2", "--server=https://127.0.0.1:9")
    assert (result.exit_code, "the API could not be asked" in result.stdout) == (0, True)


def pods_on(nodes):
    return sorted(f"default/on-{node.name}" for node in nodes)
