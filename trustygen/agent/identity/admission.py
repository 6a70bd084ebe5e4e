"""Decides whether a machine that Google vouches for is one of the cluster's, and issues its credentials."""

import calendar
import json
import re
import time

from ..base.keyring import FORMER, RETIRED, Keyring, format_secrets
from ..base.machine import Machine
from ..base.releases import keyring_of
from ..base.system import read_text
from ..clients import metadata
from ..clients.kube import Api
from ..clients.web import Unreachable
from ..nodes import node
from . import issuing, protocol
from .google_tokens import Instance, Refused, Verifier

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STALE_ACCOUNT_KEYS = RETIRED + "sa.pub"
_IMPORTED = "imported.node."


class Admission:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._verifier = machine, Verifier(machine)
        self._project = ""
        self._has_served = False

    def grant(self, message: "Any", nonce: str, address: str, holder: str) -> "dict[str, object]":
        """The answer to a message from `address`, whose sender has shown a certificate of the user `holder`, if any.

        Raises Refused, or Unreachable if it cannot be decided now.
        """
        machine, request = self._machine, message["request"]
        instance = self._verifier.verify(message["token"], protocol.audience(nonce, request))
        keyring = keyring_of(machine)
        try:
            pool = self._pool_of(instance, keyring, request["enrolment"])
            self._check_names(instance, request, address)
            # An old saltbase tree gives all nodes one identity.
            if not machine.is_legacy and holder != "system:node:" + instance.name and self._is_serving(instance):
                raise Refused("its Node is Ready, and the request does not come from that Node's key")
        except Refused as refusal:
            raise Refused("{}: {}".format(instance.name, refusal)) from None
        now, seconds = machine.clock.time(), machine.number("CERTIFICATE_LIFETIME")
        files = keyring.users(pool["secrets"])
        files.update((key[len(_IMPORTED) :], keyring.files[key]) for key in keyring.files if key.startswith(_IMPORTED))
        for name, profile in issuing.machine_profiles(instance.name, address, machine.is_legacy).items():
            files[name + ".crt"] = issuing.sign(keyring, profile, request[name].encode(), now, seconds)
        if FORMER + "ca.crt" in keyring.files:  # in a rotation
            files[FORMER + "ca.crt"] = keyring.files[FORMER + "ca.crt"]
            files[STALE_ACCOUNT_KEYS] = b"".join(keyring.versions("sa.pub", FORMER, RETIRED))
        return {"files": format_secrets(files), "seconds": seconds}

    def _pool_of(self, instance: Instance, keyring: Keyring, enrolment: str) -> "Any":
        """Nothing in an instance's own metadata counts, but for an enrolment that the CA's key has signed."""
        self._project = self._project or metadata.get(self._machine, "project/project-id") or ""
        if instance.project != self._project:
            raise Refused("it is an instance of another project, " + instance.project)
        pools = json.loads(read_text(self._machine.settings_file("pools.json")))["pools"]
        enrolled = keyring.enrolled_pool(instance.id, enrolment)
        if enrolled:
            for pool in (pool for pool in pools if pool["name"] == enrolled):
                return pool
            raise Refused("the master knows no pool {}: update the master first".format(enrolled))
        # The longest first: the pool web-b also looks like a group of the pool web.
        for pool in sorted(pools, key=lambda pool: -len(pool["group"])):
            # A pool has a managed group in each zone, or several, and a group adds four characters.
            shard = r"(-{}\d*)?".format(re.escape(instance.zone.rpartition("-")[2]))
            if not re.match(re.escape(pool["group"]) + shard + r"-[a-z0-9]{4}\Z", instance.name):
                continue
            if instance.account != _address_of(pool["account"], instance):
                raise Refused("its account {} is not that of the pool {}".format(instance.account, pool["name"]))
            return pool
        raise Refused("it is in none of this cluster's pools, and `trustygen inject` has not enrolled it")

    def _check_names(self, instance: Instance, request: "Any", address: str) -> None:
        if request["name"] != instance.name or not re.match(r"[a-z][-a-z0-9]*\Z", instance.name):
            raise Refused("it asks for another machine's name")
        if request["address"] != address:
            raise Refused("it asks for another machine's address")
        # Clients trust the same CA for the API server.
        if {instance.name, address} & set(self._machine["API_NAMES"].split() + [self._machine["NODE_NAME"]]):
            raise Refused("its name or address is the API server's")

    def _is_serving(self, instance: Instance) -> bool:
        """Whether a kubelet of that name is at work.

        One that was last heard of before the instance was made is not, nor one that has since missed a renewal.
        """
        api = Api.as_admin(self._machine)
        self._has_served = self._has_served or api.answers("/readyz")
        if not self._has_served:
            raise Unreachable("the API server is not ready")
        ready = node.ready_condition(api.attempt("GET", node.NODES + "/" + instance.name) or {})
        if ready.get("status") != "True":
            return False
        lease = api.attempt("GET", node.LEASES + "/" + instance.name) or {"spec": {}}
        heard = max(ready["lastHeartbeatTime"], lease["spec"].get("renewTime") or "")
        renewal = self._machine.clock.time() - self._machine.number("CERTIFICATE_LIFETIME") / 2
        return calendar.timegm(time.strptime(heard[:19], "%Y-%m-%dT%H:%M:%S")) > max(instance.created, renewal)


def _address_of(account: str, instance: Instance) -> str:
    """A release names no project, so the default account and those that `up` makes stand there by their ids."""
    if account == "default":
        return instance.project_number + "-compute@developer.gserviceaccount.com"
    project = ".".join(reversed(instance.project.split(":")))  # an old project's id starts with a domain
    return account.lower() if "@" in account else "{}@{}.iam.gserviceaccount.com".format(account, project)
