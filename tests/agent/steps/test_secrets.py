"""The secrets that a machine stores, and the files that it makes from them."""

import base64

import pytest

from trustygen.agent.boot.secrets import adopt, unpack
from trustygen.cluster.secrets.value import value_digest


def install(box, version):
    box.install("os=noble", f"kubernetes={version}", role="master")


def secrets(**files):
    lines = (f"{name.replace('_', '.')} {base64.b64encode(text.encode()).decode()}\n" for name, text in files.items())
    return "trustygen-secrets 1\n" + "".join(lines)


@pytest.mark.parametrize(
    "later",
    [
        None,
        "nonsense",
        "trustygen-secrets 1\nca.key x",
        secrets(ca_crt="ours"),
        secrets(ca_crt="other", ca_key="other"),
    ],
)
def test_stored_secrets_outlast_a_missing_or_wrong_offer(box, later):
    install(box, "1.34")
    assert box.call(adopt, unpack).startswith("failed secrets-missing ")
    box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours", ca_key="key")
    assert box.call(adopt, unpack) == "done -"

    del box.machine.metadata["kube-secrets"]
    box.machine.metadata.update({"kube-secrets": later} if later else {})
    key = box.path("/etc/kubernetes/pki/ca.key")
    key.unlink()
    assert box.call(adopt, unpack) == "done -"
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("key", 0o600)


LOGIN = "files=[{path: /etc/my login, secret: login}]"


def offer_login(box, *overrides, **files):
    box.write_files(box.offer(*overrides))
    box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours", **files)
    assert box.step("kube-release") == "done -"
    return box.call(adopt, unpack)


def test_a_users_secret_goes_to_its_path_alone_and_leaves_with_its_entry(box):
    box.put("/etc/my login", b"the image's")
    assert offer_login(box, LOGIN).startswith("failed secrets-missing kube-secrets lacks login, for /etc/my login")
    assert offer_login(box, LOGIN, user_login="hunter2") == "done -"
    login = box.path("/etc/my login")
    assert (login.read_text(), login.stat().st_mode & 0o777) == ("hunter2", 0o600)
    assert [path.name for path in box.path("/etc/kubernetes/pki").iterdir()] == ["ca.crt"]
    assert offer_login(box) == "done -"
    assert login.read_text() == "the image's"


def test_a_rollback_still_has_the_secret_that_the_update_dropped(box):
    offer_login(box, LOGIN, user_login="hunter2")
    box.path("/etc/my login").unlink()
    box.put("/var/lib/trustygen/trial", b"new old\n")
    box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours")
    assert box.call(adopt, unpack) == "done -"
    assert box.path("/etc/my login").read_text() == "hunter2"


def test_a_changed_secret_is_in_force_only_while_an_update_goes_forward(box):
    def after_preparing(updating):
        marker = box.path("/run/trustygen/updating")
        marker.unlink(missing_ok=True) if updating is None else marker.write_text(updating)
        assert box.call(adopt, unpack) == "done -"
        is_stored = box.path("/run/trustygen/secrets-stored").read_text().strip() == value_digest(offer)
        return box.path("/etc/my login").read_text(), box.path("/etc/kubernetes/pki/own.key").read_text(), is_stored

    offer_login(box, LOGIN, user_login="good", own_key="old")
    for bad in ("bad", "worse"):
        offer = box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours", user_login=bad, own_key="new")
        assert after_preparing("") == (bad, "new", True)
        assert after_preparing("back") == after_preparing(None) == ("good", "new", False)
    box.path("/var/lib/trustygen/secrets.replaced").unlink()  # as when the gate has passed
    assert after_preparing(None) == ("worse", "new", True)
