"""A master's sandbox whose etcd keeps its data while one release follows another."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from trustygen.compiler import layout
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.lab.deep import launches
from trustygen.lab.deep.explain import is_sandbox_limit
from trustygen.lab.deep.failure import Failure, tidy
from trustygen.lab.deep.guest import Files
from trustygen.lab.deep.launches import Identity, Program
from trustygen.lab.deep.sandbox import ClosedError, Process, Sandbox
from trustygen.lab.deep.stored.setup import API_SERVER, COMPONENTS, CONTROLLERS, ETCD, Setup
from trustygen.lab.deep.verdict import Notes
from trustygen.lab.deep.waiting import LIMIT, Clock, wait_for
from trustygen.lab.deep.web import Client
from trustygen.waiting import polls

CANNOT_READ = re.compile(r"unable to transform|no matching (prefix|key)|corrupt object|failed to decrypt")

_ETCD_URL = "https://127.0.0.1:2379"  # where the agent reaches it
_COPY = "/var/original"
_KEYS_AT_ONCE = 10_000
_WALL_LIMIT = 300.0
_UNKNOWN_FLAG = re.compile(r"(?:provided but not defined|unknown flag): --?([\w-]+)")
_SYSTEM = "namespaces/kube-system"


class NotJudgedError(Exception):
    """The sandbox cannot tell. The message says why."""


class ControlPlane:
    """Runs etcd, the API server and the controllers. No kubelet or runtime runs, so no container can start."""

    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        identity: Identity,
        pki: Mapping[str, bytes],
        addresses: Iterable[str],
        notes: Notes,
    ) -> None:
        self.cluster, self.plan, self.identity, self.notes, self._pki = cluster, plan, identity, notes, pki
        self.limit = LIMIT  # for a component's start
        self.left_out: set[tuple[str, str]] = set()  # the component and name of each flag that cannot be tried here
        self._image = launches.system_files(identity, pki["ca.crt"])
        self._running: dict[str, Process] = {}
        self._written: set[str] = set()
        files = {**self._image, **{f"{layout.PKI}/{name}": (content, 0o600) for name, content in pki.items()}}
        self.sandbox = Sandbox(identity.name, list(dict.fromkeys((identity.address, *addresses))), files)
        self.api = self.client("addon-manager")
        self.etcd = Client(self.sandbox, _ETCD_URL, self._credentials("apiserver-etcd-client"))

    def client(self, certificate: str | None = None) -> Client:
        credentials = self._credentials(certificate) if certificate else b""
        return Client(self.sandbox, str(self.plan.settings["LOCAL_API"]), credentials)

    def start_etcd(self, setup: Setup) -> Failure | None:
        """Stop what runs, and start the setup's etcd on the data that is there. It must accept a write."""
        self.stop()

        def refuses() -> str | None:
            reply = self.etcd.request("/v3/kv/put", "POST", {"key": _encoded(b"trustygen-trial")})
            if reply.status == 404:
                raise NotJudgedError("etcd does not answer requests in JSON")
            if reply.status and re.search("space exceeded|corrupt", reply.text):
                raise _RefusedError(f"it accepts no write: {reply.message}")
            return None if reply.ok else f"it accepts no write: {reply.message}"

        return self._start(setup, ETCD, refuses)

    def start_api_server(self, setup: Setup) -> Failure | None:
        def not_ready() -> str | None:
            reply = self.api.request("/readyz")
            if reply.status and not reply.ok:
                # It would go on trying for ever.
                lines = (line for line in self._running[API_SERVER].log().splitlines() if CANNOT_READ.search(line))
                if line := next(lines, None):
                    raise _RefusedError(line.partition("] ")[2] or line)
            return None if reply.ok else f"/readyz answers: {reply.message}"

        return self._start(setup, API_SERVER, not_ready)

    def try_controllers(self, setup: Setup) -> Failure | None:
        """Have them make a service account, which they do only once they lead and have all started."""
        self.api.request(f"/apis/coordination.k8s.io/v1/{_SYSTEM}/leases/{CONTROLLERS}", "DELETE")
        self.api.request(f"/api/v1/{_SYSTEM}/endpoints/{CONTROLLERS}", "DELETE")
        made = self.api.request("/api/v1/namespaces", "POST", {"metadata": {"generateName": "trustygen-trial-"}})
        if not made.ok:
            self.notes.skip(f"{CONTROLLERS} on the stored data", tidy(made.message))
            return None
        account = f"/api/v1/namespaces/{made.data['metadata']['name']}/serviceaccounts/default"
        problem = "a new namespace gets no service account"
        failure = self._start(setup, CONTROLLERS, lambda: None if self.api.request(account).ok else problem)
        self.stop(CONTROLLERS)
        return failure

    def stop(self, *components: str) -> None:
        for name in components or reversed(COMPONENTS):
            if process := self._running.pop(name, None):
                process.stop()

    def keys(self) -> dict[str, str]:
        """Every key in etcd, with the revision of its last write, which is its object's resourceVersion."""
        keys, start = {}, b"\0"
        while True:
            query = {"key": _encoded(start), "range_end": _encoded(b"\0"), "keys_only": True, "limit": _KEYS_AT_ONCE}
            reply = self.etcd.request("/v3/kv/range", "POST", query)
            if not reply.ok:
                raise NotJudgedError(f"etcd does not list its keys: {tidy(reply.message)}")
            page = reply.data
            for item in page.get("kvs", ()):
                start = base64.b64decode(item["key"])
                keys[start.decode(errors="replace")] = item["mod_revision"]
            if not page.get("more"):
                return keys
            start += b"\0"

    def keep_copy(self) -> None:
        """Stop everything, and copy the data for `go_back`."""
        self.stop()
        self._shell(f"cp -a {layout.MASTER_DISK_MOUNT} {_COPY}")

    def go_back(self) -> None:
        self.stop()
        self._shell(f"rm -rf {layout.MASTER_DISK_MOUNT} && cp -a {_COPY} {layout.MASTER_DISK_MOUNT}")

    def write(self, files: Files) -> None:
        """Give the machine files that stay, whichever release runs."""
        self._shell("true", files)

    def run(self, name: str, program: Program, arguments: Iterable[str], files: Files | None = None) -> str | None:
        """Run a program to its end. Returns what it printed if it failed."""
        process = self.sandbox.start(launches.tool_launch(name, program, tuple(arguments), files or {}))
        while (status := process.status(wait=0.5)) is None:
            pass
        if self.sandbox.closed:
            raise ClosedError
        return (process.log() or f"it ends with status {status}") if status else None

    def polls(self, seconds: float) -> Iterator[None]:
        """Yield for that long, not counting the time in which a component waits for a processor."""
        clock = Clock([self.sandbox])
        for _ in polls(_WALL_LIMIT, 0.1):
            yield
            if clock.seconds() >= seconds:
                return

    def _shell(self, script: str, files: Files | None = None) -> None:
        if problem := self.run("sh", launches.SHELL, ("-c", script), files):
            raise NotJudgedError(tidy(problem))

    def _credentials(self, name: str) -> bytes:
        return self._pki[f"{name}.crt"] + self._pki[f"{name}.key"]

    def _start(self, setup: Setup, component: str, complaint: Callable[[], str | None]) -> Failure | None:
        """Start a component, if need be without flags that cannot be tried here. Raises if the sandbox is at fault."""
        if component not in setup.launches:
            raise NotJudgedError(f"the manifest tree has no pod {component}")
        while True:
            for name in (name for owner, name in self.left_out if owner == component):
                setup = setup.with_flag(component, name, ())
            self.stop(component)
            gone, self._written = tuple(self._written - setup.files.keys()), set(setup.files)
            launch = setup.launches[component]._replace(files=setup.files, image=self._image, emptied=gone)
            self._running[component] = process = self.sandbox.start(launch)
            try:
                failure = wait_for(process, complaint, [self.sandbox], self.limit)
            except _RefusedError as refusal:
                return Failure("answer", tidy(str(refusal)))
            if failure is None:
                return None
            is_limit = is_sandbox_limit(self.cluster, failure)
            if flag := _untriable_flag(setup.flags(component), failure.message, is_limit):
                self.left_out.add((component, flag))
                self.notes.skip(f"{component}'s --{flag} on the stored data", failure.message)
            elif is_limit:
                raise NotJudgedError(f"{component} cannot run here: {failure.message}")
            else:
                return failure


class _RefusedError(Exception):
    """A component's answer that no waiting will change."""


def _untriable_flag(flags: Mapping[str, tuple[str, ...]], words: str, is_limit: bool) -> str | None:
    """The flag that this binary lacks, or whose value the sandbox does, by a failure's message."""
    if unknown := _UNKNOWN_FLAG.search(words):
        return unknown[1] if unknown[1] in flags else None
    if not (is_limit or "no such file" in words):
        return None
    named = (name for name, values in flags.items() for value in values if "/" in value and value in words)
    return next((name for name in named if not name.endswith("-dir")), None)


def _encoded(key: bytes) -> str:
    return base64.b64encode(key).decode()
