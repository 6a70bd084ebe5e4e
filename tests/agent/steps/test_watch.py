"""When kube-update begins an update. tests/agent/cases has the update itself."""

import pytest

from tests.agent.steps.test_secrets import secrets
from trustygen.agent.base.system import Failure
from trustygen.agent.update import switch, watch


@pytest.fixture
def tries(box, monkeypatch):
    """Looks at the metadata once, and says whether an update began. Every update is rolled back."""

    def run(update):
        begun.append(update)
        raise update._rejection("update-rolled-back", "was rolled back")

    def look():
        begun.clear()
        assert not box.ask(watch.reconcile)
        return bool(begun)

    begun = []
    monkeypatch.setenv("STEP", "kube-update")
    monkeypatch.setattr(switch.Update, "run", run)
    box.write_files(box.offer())
    assert box.step("kube-release") == "done -"
    box.put("/run/trustygen/steps/kube-prepare", b"done 1 -\n")
    box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours", version="good")
    box.put("/var/lib/trustygen/secrets", box.machine.metadata["kube-secrets"].encode())
    return look


def record_of(box):
    return box.path("/run/trustygen/steps/kube-update").read_text().split(" ")[0:3:2]


def test_a_rejected_release_waits_for_a_request_and_is_forgotten_when_it_is_withdrawn(box, tries):
    assert not tries()
    box.offer("files=[{path: /etc/new, content: x}]")
    assert (tries(), tries(), record_of(box)) == (True, False, ["failed", "update-rolled-back"])
    box.machine.metadata["trustygen-retry"] = "1"
    assert (tries(), tries()) == (True, False)
    box.offer()
    assert (tries(), record_of(box)) == (False, ["done", "-"])


def test_secrets_that_were_rolled_back_stay_failed_until_others_come(box, tries):
    box.machine.metadata["kube-secrets"] = bad = secrets(ca_crt="ours", version="bad")
    assert tries()
    box.put("/var/lib/trustygen/secrets", bad.encode())
    box.put("/var/lib/trustygen/secrets.replaced", b"user.login Z29vZA==\n")
    assert (tries(), record_of(box)[0]) == (False, "failed")
    box.machine.metadata["kube-secrets"] = secrets(ca_crt="ours", version="mended")
    assert tries()


@pytest.mark.parametrize("error", [OSError("no space"), Failure("update-refused", "no space")])
def test_no_error_ends_the_watch(box, tries, monkeypatch, error):
    def run(update):
        raise error

    monkeypatch.setattr(switch.Update, "run", run)
    box.offer("files=[{path: /etc/new, content: x}]")
    assert (tries(), record_of(box)) == (False, ["failed", "update-refused"])
