"""When the kube-proxy job takes its pod for up."""

import pytest

from trustygen.agent.boot import kube_proxy
from trustygen.agent.clients.web import Unreachable


@pytest.mark.parametrize("has_run", [True, False])
@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("answers", [True, False])
def test_a_joined_machine_goes_by_the_probe_and_another_by_the_runtime(box, monkeypatch, has_run, joined, answers):
    def request(*arguments, **options):
        if not answers:
            raise Unreachable("refused")
        return 503, b""

    box.install()
    box.put("/run/trustygen/steps/kube-join", b"done 1 -\n" if joined else b"running 1 -\n")
    monkeypatch.setattr(kube_proxy.Client, "request", request)
    monkeypatch.setattr(kube_proxy, "containers_of", lambda *arguments: ["a container"] * has_run)
    outcome = box.call(kube_proxy.await_pod, DEADLINE_PODS="0")
    assert outcome.startswith("done" if (answers if joined else has_run) else "failed kube-proxy-down")
