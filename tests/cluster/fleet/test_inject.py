import shutil
import stat
from pathlib import Path

import pytest

from tests.cluster.fleet.cloud import outcome
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.lab.localcloud.machines import STORAGE_READ_SCOPE

NEWER, OLDER = "--set=kubernetes=1.34", "--set=kubernetes=1.32"


@pytest.fixture
def inject(demo, cloud):
    def run(role, name, *options):
        spec_options = [option for option in options if option.startswith("--set")]
        assert demo.run("stage", *spec_options).exit_code == 0
        return demo.json("inject", "--role", role, "--instance", name, *options)

    return run


@pytest.fixture
def master(cloud, inject):
    machine = cloud.add("boss")
    assert outcome(inject("master", "boss")) == (0,)
    cloud.boot(machine)
    assert inject("master", "boss")["awaits_secrets"] is False
    return machine


def test_it_merges_and_then_has_nothing_to_do(demo, cloud, inject):
    machine = cloud.add("boss", metadata={"ssh-keys": "me"})
    assert inject("master", "boss", "--dry-run")["changed"]
    assert machine.metadata == {"ssh-keys": "me"}

    assert inject("master", "boss")["takes_effect"] == "next-boot"
    demo.run("build")
    assert machine.metadata["user-data"] == Path("dist/master/cloud-config.yaml").read_text()
    assert (machine.metadata["ssh-keys"], machine.metadata["enable-guest-attributes"]) == ("me", "TRUE")
    assert not {"kube-secrets", "trustygen-sealed"} & machine.metadata.keys()

    again = demo.run("inject", "--role", "master", "--instance", "boss")
    assert "nothing was changed" in again.stdout
    assert "next boot" in again.stdout
    assert len(cloud.compute.writes) == 1


def test_a_node_gets_its_pools_release_and_no_key_of_the_masters(cloud, inject):
    machine, second = cloud.add("worker", address="10.0.0.20", disks=("boot",)), "--set=pools.db.size=1"
    assert outcome(inject("node", "worker", second)) == (1, "which-pool")
    assert outcome(inject("node", "worker", second, "--pool=wbe")) == (1, "which-pool")
    assert outcome(inject("node", "worker", second, "--pool=db")) == (0,)
    assert KubeEnv.parse(machine.metadata["kube-env"]).pool == "db"
    assert "ca.key" not in machine.metadata["kube-secrets"]


def test_it_refuses_what_cannot_boot(demo, cloud, inject):
    cloud.add("boss", address="10.0.0.99", alias_range=None, disks=("boot",), scopes=())
    assert outcome(demo.json("inject", "--role", "master", "--instance", "boss")) == (1, "not-staged")
    assert outcome(inject("master", "boss", "--replace")) == (
        1,
        "instance-lacks-alias-range",
        "instance-lacks-scope",
        "instance-lacks-disk",
        "wrong-master-address",
    )
    assert outcome(inject("master", "nobody")) == (3, "compute-not-found")
    cloud.add("full", metadata={"a": "x" * 250_000, "b": "x" * 250_000})
    assert outcome(inject("master", "full")) == (1, "metadata-full")
    assert not cloud.compute.writes


def test_foreign_keys_are_replaced_only_on_request_and_saved_first(cloud, inject):
    theirs = {"user-data": "I2Nsb3Vk", "user-data-encoding": "base64", "kube-env": "KUBELET_KEY: hunter2"}
    machine = cloud.add("boss", metadata={**theirs, "startup-script": "curl .../kube-env"})
    assert outcome(inject("master", "boss")) == (1, "foreign-metadata")
    assert outcome(inject("master", "boss", "--replace", "--strict")) == (1, "startup-script", "strict")
    assert not cloud.compute.writes

    report = inject("master", "boss", "--replace")
    assert outcome(report) == (0, "startup-script")
    saved = list(Path(report["saved"]).iterdir())
    assert {path.name: path.read_text() for path in saved} == theirs
    assert {stat.S_IMODE(path.stat().st_mode) for path in saved} == {0o600}
    assert "user-data-encoding" not in machine.metadata
    assert "hunter2" not in str(report)


def test_another_roles_machine_needs_replace_and_a_boot(master, inject):
    assert outcome(inject("node", "boss")) == (1, "other-machine")
    assert inject("node", "boss", "--replace")["takes_effect"] == "next-boot"
    assert "ca.key" not in master.metadata["kube-secrets"]
    assert not {"trustygen-history", "trustygen-sealed"} & master.metadata.keys()


def test_restart_takes_a_foreign_instance_through_in_one_command(cloud, inject):
    machine = cloud.add("boss")
    report = inject("master", "boss", "--restart")
    assert (outcome(report), report["takes_effect"], cloud.seen("boot")) == ((0,), "restarted", ["boss"])
    assert ("\nca.key " in cloud.secrets_of(machine), "kube-secrets" in machine.metadata) == (True, False)


def test_an_update_is_followed_and_secrets_are_sealed_again_only_when_they_change(demo, master, inject):
    report = inject("master", "boss", NEWER, "--wait")
    assert (report["status"], report["takes_effect"], report["changed_keys"]) == (
        0,
        "in-place",
        ["user-data", "kube-env"],
    )
    demo.run("secrets", "renew")
    assert "trustygen-sealed" in inject("master", "boss", NEWER, "--wait")["changed_keys"]


def test_after_a_rollback_the_old_version_is_no_downgrade(cloud, master, inject):
    cloud.fails = lambda machine: "v1.34" in machine.metadata["kube-env"]
    assert outcome(inject("master", "boss", NEWER, "--wait")) == (4, "update-rolled-back")
    assert outcome(inject("master", "boss", "--wait")) == (0,)


def test_waiting_for_a_machine_that_never_boots_times_out(cloud, inject):
    cloud.add("boss")
    assert inject("master", "boss", "--wait", "--timeout=0")["status"] == 5


def test_unsafe_versions_are_refused(cloud, master, inject):
    cloud.add("worker", address="10.0.0.20")
    assert outcome(inject("master", "boss", OLDER, "--replace"))[:2] == (1, "downgrade")
    assert "skipped-minor" in outcome(inject("master", "boss", "--set=kubernetes=1.35"))
    assert outcome(inject("node", "worker", NEWER)) == (1, "node-newer-than-master")
    assert outcome(inject("node", "worker", OLDER)) == (0,)


def test_another_ca_is_refused(demo, cloud, master, inject):
    shutil.rmtree("secrets")
    Path("demo.ca-fingerprint").unlink()
    demo.run("secrets", "init")
    cloud.add("worker", address="10.0.0.20")
    assert outcome(inject("master", "boss")) == (1, "other-clusters-secrets")
    assert outcome(inject("node", "worker")) == (1, "other-clusters-secrets")


def test_a_newer_trustygens_machine_is_left_alone(master, inject):
    master.metadata["kube-env"] = master.metadata["kube-env"].replace("FORMAT: '1'", "FORMAT: '2'")
    assert outcome(inject("master", "boss", "--replace")) == (1, "newer-format")


def test_diff_reads_an_injected_machines_release(demo, master):
    assert demo.json("diff")["changed"] is False
    (release,) = demo.json("diff", "--set=components.kubelet.flags.max-pods=64")["releases"]
    assert (release["machines"], release["effect"], release["restarts"]) == (["boss"], "in-place", ["kubelet"])
    assert "not-ours" in outcome(demo.json("up", "--yes"))


def test_it_refuses_an_account_that_cannot_read_the_bucket(demo, cloud, inject):
    cloud.add("boss", service_account="other@local-project.iam.gserviceaccount.com")
    assert (outcome(inject("master", "boss")), cloud.compute.writes) == ((1, "bucket-unreadable"), [])
    cloud.bucket.denied |= {"storage.buckets.getIamPolicy", "storage.buckets.get"}
    assert outcome(inject("master", "boss", "--dry-run")) == (0, "bucket-unreadable")
    cloud.bucket.denied.clear()
    cloud.bucket.viewers.add("serviceAccount:other@local-project.iam.gserviceaccount.com")
    assert outcome(inject("master", "boss")) == (0, "bucket-unwritable")


def test_a_master_that_cannot_write_backups_is_told_so_and_still_updates(demo, cloud, master, inject):
    master.scopes = (STORAGE_READ_SCOPE,)
    cloud.compute.disabled.add("iam")
    report = inject("master", "boss", NEWER, "--wait")
    assert (outcome(report), report["changed"]) == ((0, "bucket-unwritable"), True)
    assert (
        f"set-service-account boss --zone us-central1-b --service-account {master.service_account}"
        in report["findings"][0]["hint"]
    )
    assert outcome(demo.json("diff", NEWER)) == (0,)
    assert "bucket-unwritable" not in outcome(
        inject("master", "boss", NEWER, "--set=master.backup=false", "--allow-loss")
    )


def test_it_finds_a_missing_bucket(demo, cloud):
    cloud.add("boss")
    report = demo.json("inject", "--role=master", "--instance=boss", "--set=gce.bucket=gs://missing")
    assert (outcome(report), cloud.compute.writes) == ((3, "bucket-not-found"), [])


def test_a_history_of_format_1_still_holds_a_master_to_its_ca(inject, master):
    master.metadata["trustygen-history"] = '{"format": 1, "ca": "0123", "secrets": ""}'
    assert outcome(inject("master", "boss")) == (1, "other-clusters-secrets")
