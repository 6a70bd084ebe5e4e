"""Gives kubelet the machine's own token as its login to Google's registries, and to no other."""

import json
import os
import sys

from ..base.machine import RUN, Machine
from ..base.system import log, read_text, remove, write_file
from ..clients import metadata
from ..clients.web import Unreachable

_LOGIN_FILE = RUN + "/registry-login"  # in memory, so that no token reaches a disk
_REFRESH_SECONDS = 20
_CACHE_SECONDS = 60  # the metadata server gives out no token that has under five minutes left


def answer_kubelet(machine: Machine) -> None:
    """Act as kubelet's credential provider. kubelet matches each image against the hosts of the answer."""
    request = json.load(sys.stdin)
    response = {"kind": "CredentialProviderResponse", "cacheKeyType": "Global", "auth": _logins(machine)}
    print(json.dumps(dict(response, apiVersion=request["apiVersion"], cacheDuration="{}s".format(_CACHE_SECONDS))))


def keep_login_file(machine: Machine) -> None:
    """For a kubelet that has no provider for Artifact Registry."""
    while machine["REGISTRY_LOGIN_FILE"]:
        try:
            write_login_file(machine)
        except (OSError, Unreachable) as error:
            log("cannot renew the login to Artifact Registry: {}".format(error))
        machine.clock.sleep(_REFRESH_SECONDS)
    remove(machine.path(_LOGIN_FILE))


def write_login_file(machine: Machine) -> None:
    """A login file of the user's, in either of Docker's formats, takes the place of ours."""
    path, link = machine.path(_LOGIN_FILE), machine.path(machine["KUBELET_ROOT"], ".dockercfg")
    content = json.dumps(_logins(machine), sort_keys=True)
    if content != read_text(path):
        write_file(path, content, 0o600)
    if not os.path.lexists(link):
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(path, link)


def _logins(machine: Machine) -> "dict[str, dict[str, str]]":
    """Empty on a machine with no account, which then pulls anonymously."""
    token = metadata.access_token(machine)
    hosts = machine["REGISTRY_HOSTS"].split() if token else []
    return {host: {"username": "oauth2accesstoken", "password": token} for host in hosts}
