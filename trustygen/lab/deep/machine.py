"""One group's machine in a sandbox, whose components can be started with any part of the user's settings."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from trustygen.compiler import layout
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.files import machine_files
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.spec.model import Cluster
from trustygen.lab.deep import launches
from trustygen.lab.deep.guest import Files, Launch
from trustygen.lab.deep.launches import Identity, Program
from trustygen.lab.deep.sandbox import ClosedError, Process, Sandbox
from trustygen.lab.deep.settings import Setting, settings_of, with_only

_PLANNING = threading.Lock()  # rendering shares caches
_CONFIGS = {**layout.DAEMON_CONFIGS, "kube-proxy": layout.KUBE_PROXY_CONFIG}
_RUNTIME_STATE = ("/run/containerd", "/run/docker", "/run/docker.pid", "/run/docker.sock")


class Machine:
    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        bundle: Bundle,
        identity: Identity,
        secrets: Mapping[str, bytes],
        programs: Mapping[str, Program],
    ) -> None:
        self.cluster = cluster.as_seen_by(plan.group)
        self.plan, self.identity, self.secrets, self.programs = plan, identity, secrets, programs
        self.settings = {name: settings_of(self.cluster, name) for name in layout.COMPONENTS}
        self.active_settings: dict[str, Sequence[Setting]] = dict(self.settings)
        self._built = plan, bundle.files
        self._image = launches.system_files(identity, secrets["ca.crt"])
        self._running: dict[str, Process] = {}
        self._early: dict[str, tuple[Plan, Sequence[Setting]]] = {}  # started before their trials, and with what
        endpoint = urlsplit(cluster.endpoint.url)
        self.endpoint = str(endpoint.hostname), endpoint.port or layout.API_PORT
        files = {
            **self._image,
            **launches.as_written(bundle.files),
            **{f"{layout.PKI}/{name}": (content, 0o600) for name, content in secrets.items()},
        }
        self.sandbox = Sandbox(identity.name, list(dict.fromkeys((identity.address, self.endpoint[0]))), files)

    def start(self, component: str, *, node_name: str | None = None, extra: Sequence[str] = ()) -> tuple[Process, Plan]:
        """Start a component with the active settings, or adopt its early start. Returns its process and plan."""
        if self.started_early(component):
            return self._running[component], self._early.pop(component)[0]
        self.stop(component)
        plan, files = self._replanned()
        identity, program = replace(self.identity, name=node_name or self.identity.name), self.programs[component]
        own = launches.as_written(
            f for f in files if f.path in (_CONFIGS.get(component), layout.command_path(component))
        )
        if pod := launches.pod_of(plan, component):
            launch = launches.pod_launch(pod, program, identity, own, self._image)
            data = [mount.source for mount in launch.mounts or () if mount.source and not mount.read_only]
            state = data if component == "etcd" else []
        else:
            launch = launches.daemon_launch(component, program, identity, own, extra)
            names = ("KUBELET_ROOT", "KUBELET_CERT_DIR") if component == "kubelet" else ("RUNTIME_ROOT",)
            state = [str(plan.settings[name]) for name in names if name in plan.settings]
            state += _RUNTIME_STATE if component != "kubelet" else ()
        self._running[component] = self.sandbox.start(_without_state(launch, state, files))
        return self._running[component], plan

    def start_early(self, component: str) -> None:
        """Start a component early, beside its dependencies, as on a real machine. The next `start` adopts it."""
        self._early[component] = self.start(component)[1], self.active_settings[component]

    def started_early(self, component: str) -> bool:
        """Whether a component was started early with the active settings, and still runs."""
        ahead, process = self._early.get(component), self._running.get(component)
        return bool(
            ahead and process and process.status() is None and list(ahead[1]) == list(self.active_settings[component])
        )

    def stop(self, *components: str) -> None:
        for component in components:
            self._early.pop(component, None)
            if process := self._running.pop(component, None):
                process.stop()

    def run_tool(self, name: str, arguments: Sequence[str], files: Files | None = None) -> tuple[bool, str]:
        """Run a program to its end, and return whether it succeeded and what it printed."""
        process = self.sandbox.start(launches.tool_launch(name, self.programs[name], arguments, files or {}))
        while (status := process.status(wait=0.5)) is None:
            pass
        if self.sandbox.closed:
            raise ClosedError(shlex.join([name, *arguments]))
        return status == 0, process.log()

    def _replanned(self) -> tuple[Plan, tuple[File, ...]]:
        active_settings = dict(self.active_settings)
        if all(set(active_settings[name]) == set(settings) for name, settings in self.settings.items()):
            return self._built
        cluster = self.cluster
        changed = {name: with_only(cluster.components[name], settings) for name, settings in active_settings.items()}
        pools = {name: replace(pool, components={}) for name, pool in cluster.pools.items()}
        cluster = replace(cluster, components={**cluster.components, **changed}, pools=pools, addons=(), pods=())
        with _PLANNING:
            plan = Planner(cluster).plan(self.plan.group)
            return plan, machine_files(cluster, plan)


def _without_state(launch: Launch, folders: Sequence[str], files: Sequence[File]) -> Launch:
    """Empty the folders in which an earlier run kept state, but for the build's own files there."""
    # A setting may name any folder, such as /etc.
    emptied = tuple(path for path in folders if path.startswith(("/var/lib/", "/mnt/", "/run/")))
    kept = launches.as_written(file for file in files if file.path.startswith(tuple(f"{path}/" for path in emptied)))
    return launch._replace(emptied=emptied, files={**kept, **launch.files})
