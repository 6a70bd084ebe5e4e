"""A pull request's plan: no secrets folder, and no right to write."""

import shutil

from tests.cluster.fleet.cloud import outcome

CHANGE = ["--set=components.kubelet.flags.max-pods=64", "--set=pools.web.machine_type=e2-standard-4"]


def test_the_plan_is_the_one_that_the_owner_sees(demo, running):
    owners = demo.json("diff", *CHANGE)
    shutil.rmtree("secrets")
    running.bucket.denied |= {"storage.objects.create", "storage.objects.delete"}
    running.storage.requests.clear()
    assert demo.json("diff")["changed"] is False
    for command in (["diff"], ["up", "--dry-run"]):
        plan = demo.json(*command, *CHANGE, "--strict")
        assert (plan["status"], plan["secrets_compared"]) == (0, False)
        assert all(plan[part] == owners[part] for part in ("resources", "rollouts", "releases"))
    assert not running.compute.writes
    assert {request.method for request in running.storage.requests} == {"GET"}
    assert not (demo.folder / "secrets").exists()


def test_new_pools_secrets_and_encryption_show_without_the_folder(demo, running):
    shutil.rmtree("secrets")
    new = ["--set=pools.db.size=1", "--set=encrypt_secrets=true", "--set=files=[{path: /etc/a, secret: a}]"]
    result = demo.run("diff", *new)
    assert "+ create group demo-pool-db" in result.stdout
    assert "its Secrets will be encrypted" in result.stdout
    assert "there is no secrets folder" in result.stderr


def test_a_change_and_a_named_folder_still_need_the_secrets(demo, cloud):
    shutil.rmtree("secrets")
    assert demo.json("up", "--dry-run")["changed"]
    assert outcome(demo.json("up", "--yes")) == (1, "no-secrets")
    assert outcome(demo.json("diff", "--secrets", "mistyped")) == (1, "no-secrets")
