"""Where the user's secrets and the encryption key go, and where they never do."""

import base64
import gzip
import json
import shutil
import tarfile

from tests.cluster.fleet.cloud import SPEC, outcome
from trustygen.cluster.secrets.value import parse_value

ENCRYPT = "--set=encrypt_secrets=true"
CANARY = b"sesame-0123456789"
WITH_SECRET = SPEC + "  db: {size: 1}\nfiles: [{path: /etc/login, secret: login, roles: [node], pools: [web]}]\n"
INJECT = ("inject", "--role=master", "--instance=demo-master")


def add(demo, content):
    assert demo.run("secrets", "add", "login", "-", stdin=content).exit_code == 0


def secrets_of(cloud, machine):
    return parse_value(cloud.secrets_of(machine))


def test_a_secret_is_in_no_metadata_and_a_new_value_replaces_only_its_pool(demo, cloud):
    demo.spec(WITH_SECRET)
    assert (outcome(demo.json("up", "--yes")), cloud.compute.writes) == ((1, "secret-missing"), [])
    add(demo, b"first")
    assert outcome(demo.json("up", "--yes")) == (0,)
    cloud.events.clear()
    add(demo, CANARY)
    shown = demo.run("diff").stdout
    assert "secrets: new ones from the masters" in shown
    shown += demo.run("up", "--yes").output + demo.run("export", "gcloud").output
    assert secrets_of(cloud, cloud.master)["user.login"] == CANARY
    shown += json.dumps([[machine.metadata for machine in cloud.machines], cloud.compute.store.resources])
    assert sorted(cloud.seen("boot")) == sorted(node.name for node in cloud.nodes())

    shown += demo.run("build").output + demo.run("export", "terraform").output
    written = [
        path.read_bytes()
        for name in ("dist", "terraform")
        for path in (demo.folder / name).rglob("*")
        if path.is_file()
    ]
    everything = [shown.encode(), *written, *(stored.content for stored in cloud.bucket.objects.values())]
    everything = b"".join(gzip.decompress(item) if item[:2] == b"\x1f\x8b" else item for item in everything)
    assert CANARY not in everything
    assert base64.b64encode(CANARY) not in everything
    module = (demo.folder / "terraform/main.tf").read_text()
    assert 'variable "node_secrets_web"' in module
    assert 'variable "node_secrets"' in module


def test_logs_mask_a_secret_that_a_job_printed(demo, cloud):
    demo.spec(WITH_SECRET)
    content = b'{\n  "pin": "' + CANARY + b'"\n}\n'
    add(demo, content)
    demo.run("up", "--yes")
    node = cloud.nodes()[0]
    node.write_serial(b"before " + content + CANARY + b" " + base64.b64encode(content) + b" after\n")
    cloud.report(node, "ready gate -", f"job ship failed 1 cannot use {CANARY.decode()}")
    demo.run("logs", "-o", "logs.tar.gz", "--instance", node.name, "--kubeconfig=none")
    with tarfile.open("logs.tar.gz") as archive:
        text = b"".join(archive.extractfile(member).read() for member in archive)
    assert b"before [redacted]\n[redacted] [redacted] after" in text
    assert b"cannot use [redacted]" in text
    assert CANARY not in text


def test_encryption_starts_on_a_running_cluster_and_cannot_be_turned_off(demo, running):
    demo.run("secrets", "init", ENCRYPT)
    assert "cannot be undone" in demo.run("diff", ENCRYPT).stdout
    assert outcome(demo.json("up", "--yes", ENCRYPT)) == (0,)
    assert not any("encryption.json" in secrets_of(running, node) for node in running.nodes())
    assert outcome(demo.json("up", "--yes", ENCRYPT)) == (0,)
    assert demo.json("diff", ENCRYPT)["changed"] is False
    assert outcome(demo.json("up", "--yes")) == outcome(demo.json(*INJECT)) == (1, "cannot-change")
    demo.run("down", "--yes")
    assert outcome(demo.json("up", "--yes")) == (1, "cannot-change")


def test_a_key_from_another_copy_of_the_folder_is_refused(demo, running):
    shutil.copytree("secrets", "copy")
    for folder in ("secrets", "copy"):
        demo.run("secrets", "init", ENCRYPT, "--secrets", folder)
    demo.run("up", "--yes", ENCRYPT)
    (stale,) = demo.json(*INJECT, ENCRYPT, "--secrets=copy")["findings"]
    assert stale["code"] == "stale-secrets"
    demo.run("secrets", "supersede", stale["hint"].split()[-1].strip("`"), "--secrets=copy")
    for command in (("up", "--yes"), INJECT):
        assert outcome(demo.json(*command, ENCRYPT, "--secrets=copy")) == (1, "wrong-encryption-key")


def test_a_master_made_from_exported_metadata_is_guarded_before_and_after_its_scrub(demo, cloud):
    demo.run("secrets", "init", ENCRYPT)
    demo.run("stage")
    demo.run("export", "metadata", "--role=master", "-o", "keys", ENCRYPT)
    metadata = {path.name: path.read_text() for path in (demo.folder / "keys").glob("[a-z]*")}
    cloud.boot(cloud.add("demo-master", metadata=metadata))
    assert json.loads(secrets_of(cloud, cloud.master)["encryption.json"])["kind"] == "EncryptionConfiguration"
    assert outcome(demo.json(*INJECT)) == (1, "cannot-change")
    assert demo.json("secrets", "scrub")["changed"] is True
    assert outcome(demo.json(*INJECT)) == (1, "cannot-change")
