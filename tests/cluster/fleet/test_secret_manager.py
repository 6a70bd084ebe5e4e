"""gce.secrets: secret-manager, the team's copy, and older copies of the folder."""

import base64
import json
import random
import shutil
from pathlib import Path

import pytest
import requests

from tests.cluster.fleet.cloud import SPEC, outcome
from trustygen.cluster.gce.google_api import GoogleApi
from trustygen.cluster.secrets.value import parse_value

STORE = SPEC.replace(SPEC.splitlines()[8], "  iam: managed\n  secrets: secret-manager")


@pytest.fixture
def stored(demo, cloud):
    demo.spec(STORE)
    report = demo.json("up", "--yes")
    assert report["status"] == 0, report["findings"]
    return cloud


def read_as(cloud, machine, secret):
    """The files in the secret's newest version, or the status of the refusal."""
    url = f"{cloud.secret_manager.url}/v1/projects/local-project/secrets/{secret}/versions/latest:access"
    with requests.Session() as session:
        session.trust_env = False
        reply = session.get(url, headers={"Authorization": f"Bearer {machine.token}"})
    return parse_value(base64.b64decode(reply.json()["payload"]["data"]).decode()) if reply.ok else reply.status_code


def secret_texts():
    contents = [path.read_bytes() for path in Path("secrets").glob("*.key")]
    return [text.decode() for content in contents for text in (content, base64.b64encode(content))]


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith("admin.")}


def live_versions(cloud, name):
    return len(list(filter(None, cloud.secret_manager.secrets[name].versions)))


def add(demo, name, content, *options):
    Path("content").write_bytes(content)
    assert demo.run("secrets", "add", name, "content", *options).exit_code == 0


def test_the_team_copy_comes_and_goes_and_no_machine_can_read_it(demo, running):
    demo.spec(STORE)
    assert demo.json("up", "--yes")["status"] == 0
    assert list(running.secret_manager.secrets) == ["demo-team"]
    assert {read_as(running, machine, "demo-team") for machine in running.machines} == {403}
    everything = json.dumps([[machine.metadata for machine in running.machines], running.compute.store.resources])
    assert not any(text in everything for text in secret_texts())
    assert demo.json("diff")["changed"] is False

    demo.spec(SPEC)
    assert demo.json("up", "--yes", "--allow-loss")["status"] == 0
    assert running.secret_manager.secrets == {}


def test_a_renewal_reaches_the_master_in_place_and_old_values_are_destroyed(demo, stored):
    master = stored.master
    demo.run("secrets", "renew")
    stored.secret_manager.fail("lose-reply", method="PATCH")
    assert demo.json("up", "--yes")["status"] == 0
    assert stored.master is master
    assert parse_value(stored.secrets_of(master))["generation"] == Path("secrets/generation").read_bytes()
    assert live_versions(stored, "demo-team") == 1


def test_a_plan_reads_no_secret(demo, stored):
    shutil.rmtree("secrets")
    stored.secret_manager.denied.add("secretmanager.versions.access")
    assert demo.json("diff")["changed"] is False
    plan = demo.json("up", "--dry-run", "--set=pools.api.size=1")
    assert {item["kind"] for item in plan["resources"]} == {"instances", "instanceTemplates", "instanceGroupManagers"}


def test_pull_gives_a_colleague_the_folder_also_after_down(demo, stored):
    add(demo, "large", random.Random(1).randbytes(100_000))
    assert demo.json("secrets", "pull")["outcome"] == "ahead"
    assert demo.json("secrets", "push")["secrets"] == ["demo-team"]
    demo.run("down", "--yes")
    assert list(stored.secret_manager.secrets) == ["demo-team"]
    assert demo.json("secrets", "pull", "--secrets=theirs")["outcome"] == "created"
    assert files_in("theirs") == files_in("secrets")
    assert {path.stat().st_mode & 0o077 for path in [Path("theirs"), *Path("theirs").iterdir()]} == {0}

    demo.run("secrets", "remove", "large", "--secrets=theirs")
    demo.run("secrets", "renew", "--secrets=theirs")
    assert demo.json("up", "--yes", "--secrets=theirs")["status"] == 0
    assert [demo.json("secrets", "pull")["outcome"] for _ in range(2)] == ["updated", "current"]
    assert not Path("secrets/user.large").exists()
    assert demo.json("diff")["changed"] is False
    demo.run("down", "--yes", "--delete-disk")
    assert outcome(demo.json("secrets", "pull")) == (1, "no-team-copy")


def test_pull_refuses_another_clusters_ca(demo, stored):
    demo.write("demo.ca-fingerprint", f"format: 1\nca: sha256:{'0' * 64}\n")
    assert outcome(demo.json("secrets", "pull", "--secrets=theirs")) == (1, "wrong-secrets")
    assert list(files_in("theirs")) == [".gitignore"]


def test_of_two_changes_at_once_the_second_is_refused_and_kept(demo, stored):
    demo.run("secrets", "pull", "--secrets=theirs")
    add(demo, "mine", b"1")
    add(demo, "theirs", b"2", "--secrets=theirs")
    team = stored.secret_manager.secrets["demo-team"]
    before = dict(team.body)
    demo.run("secrets", "push", "--secrets=theirs")
    # Their change becomes visible only between our read and our write.
    theirs, team.body = team.body, before
    stored.secret_manager.fail("down", when=lambda r: r.method == "PATCH" and setattr(team, "body", theirs))
    assert outcome(demo.json("secrets", "push")) == (1, "stale-secrets")
    assert (team.body, live_versions(stored, "demo-team")) == (theirs, 1)
    for command in (["secrets", "pull"], ["up", "--yes"]):
        assert outcome(demo.json(*command)) == (1, "stale-secrets")
    assert Path("secrets/user.mine").exists()


@pytest.mark.parametrize("spec", [SPEC, STORE], ids=["metadata", "secret-manager"])
def test_an_older_copy_brings_nothing_back_even_after_down(demo, cloud, spec):
    demo.spec(spec)
    demo.run("up", "--yes")
    shutil.copytree("secrets", "old")
    demo.run("secrets", "renew")
    assert demo.json("up", "--yes")["status"] == 0
    cloud.compute.writes.clear()
    for role, machine in (("master", cloud.master), ("node", cloud.nodes()[0])):
        report = demo.json("inject", "--role", role, "--instance", machine.name, "--secrets=old")
        assert outcome(report) == (1, "stale-secrets")
    assert outcome(demo.json("up", "--yes", "--secrets=old")) == (1, "stale-secrets")
    assert not cloud.compute.writes
    demo.run("down", "--yes")
    (finding,) = demo.json("up", "--yes", "--secrets=old")["findings"]
    assert outcome(demo.json("secrets", "supersede", "x", "--secrets=old")) == (1, "bad-revision")
    demo.run("secrets", "supersede", finding["hint"].split()[-1].strip("`"), "--secrets=old")
    assert demo.json("up", "--yes", "--secrets=old")["status"] == 0


def test_inject_pushes_the_team_copy(demo, stored):
    demo.run("secrets", "renew")
    assert demo.json("inject", "--role", "master", "--instance", "demo-master", "--wait")["status"] == 0
    assert demo.json("secrets", "pull")["outcome"] == "current"


def test_no_export_holds_a_secret(demo, cloud):
    demo.spec(STORE)
    script = demo.run("export", "gcloud").stdout
    steps = ["iam service-accounts create", "buckets add-iam", "instances create", "trustygen inject"]
    assert sorted(steps, key=script.index) == steps
    paths = demo.json("export", "terraform")["files"] + demo.json("export", "metadata", "--role", "master")["files"]
    everything = script + "".join(Path(path).read_text() for path in paths)
    assert not any(text in everything for text in secret_texts())
    assert outcome(demo.json("secrets", "push")) == (1, "secret-not-created")


def test_up_goes_on_after_an_interruption_at_every_change(demo, cloud, monkeypatch):
    demo.spec(STORE)
    real_call, seen, is_cut = GoogleApi.call, set(), []

    def call(self, doing, method, path, *arguments, **query):
        if is_cut:
            raise KeyboardInterrupt
        answer = real_call(self, doing, method, path, *arguments, **query)
        if method != "GET" and (doing, method) not in seen:
            seen.add((doing, method))
            is_cut.append(True)
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(GoogleApi, "call", call)
    while demo.json("up", "--yes")["status"] == 130:
        is_cut.clear()
    assert len(seen) > 6
    assert demo.json("diff")["changed"] is False
    assert "ca.key" in parse_value(cloud.secrets_of(cloud.master))
    assert live_versions(cloud, "demo-team") == 1


@pytest.mark.parametrize("spec", [SPEC, STORE], ids=["metadata", "secret-manager"])
@pytest.mark.parametrize("way_back", ["add", "remove", "edit", "supersede"])
def test_a_change_that_was_taken_back_does_not_return_with_a_stale_folder(demo, cloud, spec, way_back):
    demo.spec(spec)
    add(demo, "pin", b"good")
    shutil.copytree("secrets", "first")
    add(demo, "other" if way_back == "remove" else "pin", b"leaked")
    assert outcome(demo.json("up", "--yes")) == (0,)
    shutil.copytree("secrets", "stale")
    if way_back == "add":
        add(demo, "pin", b"good")
    elif way_back == "remove":
        demo.run("secrets", "remove", "other")
    elif way_back == "edit":
        Path("secrets/user.pin").write_bytes(b"good")
    else:
        shutil.copytree("first", "secrets", dirs_exist_ok=True)
        demo.run("secrets", "supersede", Path("stale/revisions").read_text().split()[-1])
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert demo.json("diff")["changed"] is False

    assert outcome(demo.json("up", "--yes", "--secrets=stale")) == (1, "stale-secrets")
    assert outcome(demo.json("inject", "--role=master", "--instance=demo-master", "--secrets=stale"))[1:] == (
        "stale-secrets",
    )
    if spec == STORE:
        assert outcome(demo.json("secrets", "push", "--secrets=stale")) == (1, "stale-secrets")
        for folder in ("stale", "first"):
            assert demo.json("secrets", "pull", f"--secrets={folder}")["outcome"] == "updated"
            assert Path(folder, "user.pin").read_bytes() == b"good"
            assert demo.json("diff", f"--secrets={folder}")["changed"] is False
