"""Importing this gives rehearsals a hub whose servers can misbehave, and that remembers what they have shown."""

import dataclasses
import time

from tests import faults
from trustygen.cluster.gce.compute import metadata_of
from trustygen.lab.localcloud.identity import identity_token
from trustygen.lab.rehearse import hub, sandbox
from trustygen.lab.rehearse.sandbox import SandboxClient


class FaultyHub(hub.Hub):
    def __init__(self, state):
        super().__init__(state)
        self._published, handle = set(), self._hypervisor.handle

        def handle_and_remember(request):
            try:
                return handle(request)
            finally:
                self._remember()

        self._hypervisor.handle = handle_and_remember

    def _actions(self):
        return super()._actions() | {
            "fail": self._fail,
            "heal": lambda server: faults.heal(self._servers[server]),
            "published": lambda: [*self._published.copy(), *(machine.read_serial()[1] for machine in self._machines)],
            "identity_token": self._identity_token,
        }

    def _remember(self):
        with self._hypervisor._lock:
            for template in self._hypervisor.store.of_kind("instanceTemplates"):
                self._published.update(metadata_of(template["properties"]).values())
            for machine in self._machines:
                self._published.update([*machine.metadata.values(), *machine.guest_attributes.copy().values()])

    def _identity_token(self, instance, audience, age):
        machine = dataclasses.replace(self._machine(instance.pop("like")), **instance)
        return identity_token(machine, audience, full=True, now=time.time() - age)

    def _fail(self, server, kind, machine, options):
        address = self._machine(machine).address if machine else None
        faults.fail(self._servers[server], kind, when=lambda request: address in (None, request.caller), **options)


def fail(kept, server, kind, *, machine=None, **options):
    """With `machine`, only that machine's requests are spoilt."""
    kept._call("fail", server=server, kind=kind, machine=machine, options=options)


def heal(kept, server):
    kept._call("heal", server=server)


def published(kept):
    """Every value that metadata, a template or a guest attribute has had after any API call; and the consoles."""
    return kept._call("published")


def token_of(kept, instance, audience, age=0):
    """Google's token for an instance that is `like` a machine, but for the other fields given."""
    return kept._call("identity_token", instance=instance, audience=audience, age=age)


def main():
    hub.main(FaultyHub)


sandbox.HUB_MODULE, SandboxClient.fail, SandboxClient.heal = __name__, fail, heal
SandboxClient.published, SandboxClient.identity_token = published, token_of
