"""Importing this gives rehearsals a hub whose servers can misbehave, through a sandbox's `fail` and `heal`."""

from tests import faults
from trustygen.lab.rehearse import hub, sandbox
from trustygen.lab.rehearse.sandbox import SandboxClient


class FaultyHub(hub.Hub):
    def _actions(self):
        return super()._actions() | {"fail": self._fail, "heal": lambda server: faults.heal(self._servers[server])}

    def _fail(self, server, kind, machine, options):
        address = self._machine(machine).address if machine else None
        faults.fail(self._servers[server], kind, when=lambda request: address in (None, request.caller), **options)


def fail(kept, server, kind, *, machine=None, **options):
    """With `machine`, only that machine's requests are spoilt."""
    kept._call("fail", server=server, kind=kind, machine=machine, options=options)


def heal(kept, server):
    kept._call("heal", server=server)


def main():
    hub.main(FaultyHub)


sandbox.HUB_MODULE, SandboxClient.fail, SandboxClient.heal = __name__, fail, heal
