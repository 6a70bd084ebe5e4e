"""Sealed delivery, `secrets rotate` and `secrets pull`, against the local cloud. tests/boot has real machines."""

import shutil

import pytest

from tests.boot.keys import secrets_in
from tests.cluster.fleet.cloud import outcome
from trustygen.cluster.deploy import rotation
from trustygen.cluster.gce.compute import metadata_of
from trustygen.cluster.secrets.sealing import Recipient, key_on_console


def everything(cloud):
    templates = [metadata_of(item["properties"]) for item in cloud.resources("instanceTemplates").values()]
    return "\n".join(text for values in (*templates, *(m.metadata for m in cloud.machines)) for text in values.values())


@pytest.mark.parametrize("options", [(), ("--no-wait",)])
def test_up_seals_the_masters_secrets_and_leaves_no_key_anywhere(demo, cloud, options):
    assert outcome(demo.json("up", "--yes", *options)) == (0,)
    assert "ca.key" in secrets_in(cloud.secrets_of(cloud.master), demo.folder / "secrets")
    assert secrets_in(everything(cloud), demo.folder / "secrets") == []


def test_a_master_that_publishes_no_key_gets_nothing_and_the_next_up_goes_on(demo, cloud):
    cloud.publishes_key = False
    assert outcome(demo.json("up", "--yes", "--timeout", "1")) == (5, "secrets-timeout")
    assert "sealed to its own key" in demo.run("diff").output
    cloud.publishes_key = True
    cloud.boot(cloud.master)
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert demo.json("diff")["changed"] is False


def test_only_a_whole_key_at_the_start_of_a_line_counts():
    own, other = (Recipient().certificate for _ in range(2))
    line, quoted = ("trustygen-sealing-key " + "".join(pem.decode().splitlines()[1:-1]) for pem in (own, other))
    assert key_on_console(f"boot\r\n{line}\r\ntrustygen| log {quoted}\n\n{quoted[:-40]}\n") == own
    assert key_on_console(f"{quoted}\n") is None


def test_one_up_takes_a_rotation_to_its_end_and_replaces_each_node_once(demo, running):
    demo.run("secrets", "add", "login", "cluster.yaml")
    old = shutil.copytree(demo.folder / "secrets", demo.folder / "old")
    assert "login" in demo.run("secrets", "rotate").output
    assert "in phase 3 drains and replaces every node" in demo.run("up", "--dry-run").output
    done = demo.run("up", "--yes")
    assert done.exit_code == 0 and "Every key has been replaced" in done.output, done.output
    assert sorted(running.seen("drain")) == sorted(node.name for node in running.nodes())
    assert (demo.json("secrets", "status")["rotation"], demo.json("diff")["changed"]) == (None, False)
    assert outcome(demo.json("up", "--yes", "--secrets", str(old))) == (1, "wrong-secrets")
    assert demo.json("secrets", "pull", "--secrets", str(old))["outcome"] == "updated"
    assert outcome(demo.json("diff", "--secrets", str(old))) == (0,)


def test_the_end_of_a_rotation_is_told_although_an_addon_fails_the_run(demo, running):
    report, row = running.report, "addon a.yaml failed Service bad: it is invalid"
    running.report = lambda machine, *lines: report(machine, *lines, *[row] * machine.name.endswith("master"))
    demo.run("secrets", "rotate")
    done = demo.run("up", "--yes")
    assert (done.exit_code, "Every key has been replaced" in done.output) == (4, True), done.output
    assert "still open earlier backups" in done.output
    assert "Every key" not in demo.run("up", "--yes").output


@pytest.mark.parametrize("phases", range(4))
def test_a_rotation_that_is_cut_off_goes_on_and_an_older_folder_is_refused(demo, running, monkeypatch, phases):
    old = shutil.copytree(demo.folder / "secrets", demo.folder / "old")
    shutil.copy(demo.folder / "demo.ca-fingerprint", demo.folder / "recorded")
    demo.run("secrets", "rotate")
    left, advance = iter(range(phases)), rotation.advance

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return advance(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(rotation, "advance", interrupted)
        assert demo.run("up", "--yes").exit_code != 0
    assert demo.json("secrets", "status")["rotation"] == ["trust", "issue", "renew", "retire"][phases]
    shutil.copy(demo.folder / "recorded", demo.folder / "demo.ca-fingerprint")  # as in a colleague's clone
    assert outcome(demo.json("up", "--yes", "--secrets", str(old)))[1] in ("stale-secrets", "other-clusters-secrets")
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert demo.json("secrets", "status")["rotation"] is None


def test_users_of_inject_are_led_through_the_phases(demo, cloud):
    machines = {"master": cloud.add("mine"), "node": cloud.add("worker", address="10.0.0.11")}
    demo.run("stage")

    def inject(role):
        report = demo.json("inject", "--role", role, "--instance", machines[role].name, "--restart")
        assert outcome(report) == (0,), report

    for role in machines:
        inject(role)
    assert demo.json("secrets", "rotate")["rotation"] == "trust"
    for roles, following in ((["master"], "issue"), (["master"], "renew"), (machines, "retire"), (["master"], None)):
        for role in roles:
            report = demo.json("secrets", "rotate")
            assert outcome(report)[:2] == (4, "rotation-waits") and machines[role].name in str(report["findings"])
            inject(role)
        assert demo.json("secrets", "rotate")["rotation"] == following
    assert secrets_in(everything(cloud), demo.folder / "secrets") == []


def test_up_does_not_retire_the_keys_of_a_node_that_it_did_not_make(demo, running):
    running.add("worker", address="10.0.0.99")
    assert outcome(demo.json("inject", "--role", "node", "--instance", "worker", "--restart")) == (0,)
    demo.run("secrets", "rotate")
    report = demo.json("up", "--yes")
    assert outcome(report) == (4, "rotation-waits") and "worker" in report["findings"][0]["message"]
    assert outcome(demo.json("inject", "--role", "node", "--instance", "worker", "--wait")) == (0,)
    assert outcome(demo.json("up", "--yes")) == (0,)


def test_the_old_keys_stay_while_a_group_would_make_nodes_that_know_only_them(demo, running):
    """As under Terraform, where the machines are injected and the template is not applied again."""
    demo.run("secrets", "rotate")
    for _ in range(3):
        assert outcome(demo.json("inject", "--role=master", "--instance=demo-master", "--wait")) == (0,)
        demo.run("secrets", "rotate")
    for node in running.nodes():
        assert outcome(demo.json("inject", "--role=node", "--instance", node.name, "--wait")) == (0,)
    report = demo.json("secrets", "rotate")
    assert outcome(report) == (4, "rotation-waits") and "templates of demo-pool-web" in str(report["findings"])
    assert outcome(demo.json("up", "--yes")) == (0,)


def test_pull_needs_a_running_master_and_leaves_no_request_behind(demo, running):
    shutil.rmtree(demo.folder / "secrets")
    assert demo.json("secrets", "pull")["outcome"] == "created"
    assert "trustygen-pull" not in running.master.metadata
    assert demo.json("diff")["changed"] is False
    running.compute.set_fields("demo-master", status="TERMINATED")
    assert outcome(demo.json("secrets", "pull")) == (3, "no-team-copy")
