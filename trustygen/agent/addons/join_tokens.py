"""Publishes the bootstrap tokens with which machines join, and withdraws those that have been replaced."""

import glob
from urllib.parse import urlencode

from ..base.machine import PKI, Machine
from ..base.system import read_text
from ..clients.kube import Api

_SECRETS = "/api/v1/namespaces/kube-system/secrets"
_LABEL = "trustygen.io/join-token"
_MADE_BY_A_CONTROLLER = "/api/v1/namespaces/default/serviceaccounts/default"
_SIGNER_SECONDS = 5


def await_signer(machine: Machine, api: Api) -> None:
    """Give a new cluster's controllers time to start. A kubelet that must wait for its certificate backs off."""
    machine.clock.wait_until(_SIGNER_SECONDS, lambda: api.answers(_MADE_BY_A_CONTROLLER))


def publish(machine: Machine, api: Api) -> None:
    """A token never expires: a group may make a machine years later."""
    paths = sorted(glob.glob(machine.path(PKI, "join-token*")))
    tokens = [line.split(".") for path in paths for line in read_text(path).split()]
    for token_id, secret in tokens:
        body = {
            "metadata": {"name": "bootstrap-token-" + token_id, "labels": {_LABEL: token_id}},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {"token-id": token_id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
        }
        if api.attempt("POST", _SECRETS, body) is None:
            api.send("GET", "{}/bootstrap-token-{}".format(_SECRETS, token_id))  # it exists, or the namespace does not
    selector = "{0},{0} notin ({1})".format(_LABEL, ",".join(token_id for token_id, _ in tokens))
    api.send("DELETE", _SECRETS + "?" + urlencode({"labelSelector": selector}))
