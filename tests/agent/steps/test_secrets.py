"""The secrets that a machine stores, and the files that it makes from them."""

import base64

import pytest

from trustygen.agent.base.keyring import digest_of
from trustygen.agent.boot import pki
from trustygen.agent.boot.secrets import adopt
from trustygen.agent.identity.sealing import answer_pull, publish_key
from trustygen.cluster.secrets.sealing import Recipient, key_on_console, seal
from trustygen.cluster.secrets.store import init_secrets
from trustygen.compiler.pipeline import load_cluster

EXTERNAL, KUBELET = "master.external=https://10.0.0.2", {"ca_crt": "ours", "kubelet-token": "token"}


@pytest.fixture
def masters_value(project):
    def make(name):
        cluster = load_cluster([], [f"name={name}"])[0]
        return init_secrets(cluster, project.folder / name).secrets.value_for(cluster, cluster.masters[0])

    return make


def prepare(box):
    return box.call(adopt, pki.unpack, NODE_NAME="demo-master")


def sealed_for(box, value):
    box.put("/dev/console", b"")
    assert box.call(publish_key) == "done -"
    return seal(value, key_on_console(box.path("/dev/console").read_text()))


def secrets(**files):
    lines = (f"{name.replace('_', '.')} {base64.b64encode(text.encode()).decode()}\n" for name, text in files.items())
    return "trustygen-secrets 1\n" + "".join(lines)


def test_stored_secrets_outlast_a_missing_or_wrong_offer(box, masters_value):
    box.install(role="master")
    assert prepare(box).startswith("failed secrets-missing this master waits")
    box.machine.metadata["trustygen-sealed"] = sealed = sealed_for(box, own := masters_value("demo"))
    assert prepare(box) == "done -"
    key = box.path("/etc/kubernetes/pki/ca.key")
    content, other = key.read_bytes(), masters_value("other")
    assert base64.b64encode(content).decode() in own

    for offer in (
        {},
        {"trustygen-sealed": sealed.replace("sha256 ", "sha256 0")},
        {"trustygen-sealed": sealed_for(box, other)},
        {"trustygen-sealed": seal(other, Recipient().certificate)},
        *({"kube-secrets": text} for text in ("nonsense", "trustygen-secrets 1\nca.key x", secrets(ca_crt="a"), other)),
    ):
        box.machine.metadata = offer
        key.unlink()
        assert prepare(box) == "done -"
        assert (key.read_bytes(), key.stat().st_mode & 0o777) == (content, 0o600)


def test_a_master_seals_its_secrets_to_whoever_asks_and_withdraws_them(box, masters_value):
    box.install(role="master")
    box.machine.metadata |= {"kube-secrets": (own := masters_value("demo")), "enable-guest-attributes": "TRUE"}
    assert prepare(box) == "done -"
    caller = Recipient()
    for request, opened in (("nonsense", None), (caller.certificate.decode(), own), ("", None)):
        box.machine.metadata["trustygen-pull"] = request
        assert box.ask(answer_pull)
        assert caller.open(box.machine.guest_attributes.get("trustygen-pull/sealed")) == opened


LOGIN = "files=[{path: /etc/my login, secret: login}]"


def offer_login(box, *overrides, **files):
    box.write_files(box.offer(EXTERNAL, *overrides))
    box.machine.metadata["kube-secrets"] = secrets(**KUBELET, **files)
    assert box.step("kube-release") == "done -"
    return prepare(box)


def test_a_users_secret_goes_to_its_path_alone_and_leaves_with_its_entry(box):
    box.put("/etc/my login", b"the image's")
    assert offer_login(box, LOGIN).startswith("failed secrets-missing its secrets lack login, for /etc/my login")
    assert offer_login(box, LOGIN, user_login="hunter2") == "done -"
    login = box.path("/etc/my login")
    assert (login.read_text(), login.stat().st_mode & 0o777) == ("hunter2", 0o600)
    assert {path.name for path in box.path("/etc/kubernetes/pki").iterdir()} == {"ca.crt", "kubelet-token"}
    assert offer_login(box) == "done -"
    assert login.read_text() == "the image's"


def test_a_rollback_still_has_the_secret_that_the_update_dropped(box):
    offer_login(box, LOGIN, user_login="hunter2")
    box.path("/etc/my login").unlink()
    box.put("/var/lib/trustygen/trial", b"new old\n")
    box.machine.metadata["kube-secrets"] = secrets(**KUBELET)
    assert prepare(box) == "done -"
    assert box.path("/etc/my login").read_text() == "hunter2"


def test_a_changed_secret_is_in_force_only_while_an_update_goes_forward(box):
    def after_preparing(updating):
        marker = box.path("/run/trustygen/updating")
        marker.unlink(missing_ok=True) if updating is None else marker.write_text(updating)
        assert prepare(box) == "done -"
        is_stored = box.path("/run/trustygen/secrets-stored").read_text().strip() == digest_of(offer)
        return box.path("/etc/my login").read_text(), box.path("/etc/kubernetes/pki/own.key").read_text(), is_stored

    offer_login(box, LOGIN, user_login="good", own_key="old")
    for bad in ("bad", "worse"):
        offer = box.machine.metadata["kube-secrets"] = secrets(**KUBELET, user_login=bad, own_key="new")
        assert after_preparing("") == (bad, "new", True)
        assert after_preparing("back") == after_preparing(None) == ("good", "new", False)
    box.path("/var/lib/trustygen/secrets.replaced").unlink()  # as when the gate has passed
    assert after_preparing(None) == ("worse", "new", True)
