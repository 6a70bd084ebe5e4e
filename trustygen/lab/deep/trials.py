"""For each component: start it, and ask it what the rest of the cluster will ask."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

from trustygen.compiler.plan.model import Plan
from trustygen.lab.deep import kubectl
from trustygen.lab.deep.failure import Failure, tidy
from trustygen.lab.deep.launches import pod_of
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.sandbox import Process, Sandbox
from trustygen.lab.deep.waiting import LIMIT, survives, wait_for
from trustygen.lab.deep.web import Client

# A sandbox can make no cgroups and run no pods. Only the trial of joining adds these.
_WITHOUT_CGROUPS = (
    *("--cgroups-per-qos=false", "--enforce-node-allocatable=", "--kubelet-cgroups=", "--runtime-cgroups="),
    "--pod-manifest-path=/var/empty",
)
_KUBELET_STARTED = re.compile("Started kubelet|Failed to start ContainerManager")
# Without a pod network or cgroups, a sound kubelet logs other errors all the time.
_ABOUT_JOINING = "(?i)register node|certificate|healthz"
_SHORT_LIMIT = 3.0
_SETTLING = 0.3
_SYSTEM = "namespaces/kube-system"


class Trials:
    """The trial of each component. A trial leaves its component running, for those that depend on it."""

    def __init__(self, master: Machine, sandboxes: Sequence[Sandbox]) -> None:
        self.master, self._sandboxes = master, sandboxes
        credentials = master.secrets["addon-manager.crt"] + master.secrets["addon-manager.key"]
        self._local_api = str(master.plan.settings["LOCAL_API"])
        self.api = Client(master.sandbox, self._local_api, credentials)
        self._etcd_is_used = self._etcd_has_run = self._api_has_run = False
        self._numbers = itertools.count(1)

    def etcd(self, machine: Machine) -> Failure | None:
        self._etcd_is_used = False
        if self._etcd_has_run:
            machine.stop("kube-apiserver")
        self._etcd_has_run = True
        return self._start_healthy(machine, "etcd")[1]

    def api_server(self, machine: Machine) -> Failure | None:
        if self._etcd_is_used and (failure := self.etcd(machine)):
            return failure
        if self._api_has_run:  # those that started ahead would remember the former one
            machine.stop(*filter(machine.started_early, ("kube-controller-manager", "kube-scheduler")))
        self._api_has_run = True
        process, plan = machine.start("kube-apiserver")

        def not_ready() -> str | None:
            reply = self.api.request("/readyz")
            self._etcd_is_used |= bool(reply.status)
            return None if reply.ok else f"/readyz answers: {reply.message}"

        return (
            self._wait(process, not_ready)
            or self._expect(process, _probe(machine, _health_url(plan, "kube-apiserver")))
            or self._apply_our_addons()
        )

    def controller_manager(self, machine: Machine) -> Failure | None:
        """Have it make a service account, which it does only once it leads and has started every controller."""
        if not machine.started_early("kube-controller-manager"):
            machine.stop("kube-controller-manager")
            self._delete_lease("kube-controller-manager")
        process, failure = self._start_healthy(machine, "kube-controller-manager", settle=False)
        name = f"trustygen-trial-{next(self._numbers)}"

        def idle() -> str | None:
            self.api.request("/api/v1/namespaces", "POST", {"metadata": {"name": name}})
            has_account = self.api.request(f"/api/v1/namespaces/{name}/serviceaccounts/default").ok
            return None if has_account else "a new namespace gets no service account, so no pod can start in it"

        return failure or self._wait(process, idle)

    def scheduler(self, machine: Machine) -> Failure | None:
        return self._start_healthy(machine, "kube-scheduler")[1]

    def proxy(self, machine: Machine) -> Failure | None:
        """Start kube-proxy with a Node of its own, so that it need not wait for kubelet."""
        name = f"{machine.identity.name}-proxy"
        pods = str(next(machine.cluster.network.pods.subnets(new_prefix=machine.cluster.network.pod_prefix)))
        status = {"addresses": [{"type": "InternalIP", "address": machine.identity.address}]}
        self.api.request(
            "/api/v1/nodes", "POST", {"metadata": {"name": name}, "spec": {"podCIDR": pods}, "status": status}
        )
        return self._start_healthy(machine, "kube-proxy", node_name=name)[1]

    def containerd(self, machine: Machine) -> Failure | None:
        process, plan = machine.start("containerd")
        address, listing = str(plan.settings["RUNTIME_SOCKET"]), ""

        def silent() -> str | None:
            nonlocal listing
            try:
                machine.sandbox.connect(address, 5).close()
            except OSError:
                return f"nothing listens at {address}"
            ok, listing = machine.run_tool("ctr", ("--address", address, "plugins", "ls", "--detailed"))
            return None if ok else listing

        return self._wait(process, silent) or _cri_failure(listing)

    def docker(self, machine: Machine) -> Failure | None:
        process, plan = machine.start("docker")
        client, address = Client(machine.sandbox, "http://docker"), str(plan.settings["RUNTIME_SOCKET"])
        problem = f"nothing answers at {address}"
        return self._wait(process, lambda: None if client.request("/info", unix_socket=address).ok else problem)

    def kubelet(self, machine: Machine) -> Failure | None:
        """Run kubelet with its command line unchanged, up to where it would make cgroups."""
        process, _ = machine.start("kubelet")
        limit = LIMIT if machine.cluster.runtime in machine.programs else _SHORT_LIMIT
        failure = self._wait(process, lambda: None if _KUBELET_STARTED.search(process.log()) else "it hangs", limit)
        machine.stop("kubelet")
        return None if _KUBELET_STARTED.search(process.log()) else failure

    def join(self, machine: Machine) -> Failure | None:
        # Repeating this flag would add to the user's list.
        machine.active_settings["kubelet"] = [
            s for s in machine.active_settings["kubelet"] if s.path != ("enforce-node-allocatable",)
        ]
        machine.stop("kubelet")
        node = f"/api/v1/nodes/{machine.identity.name}"
        self.api.request(node, "DELETE")
        process, plan = machine.start("kubelet", extra=_WITHOUT_CGROUPS)
        url = next(job.probe for job in plan.jobs if job.name == "kubelet")
        healthy = _probe(machine, url)

        def not_joined() -> str | None:
            return healthy() or (None if self.api.request(node).ok else "it does not register its Node")

        failure = wait_for(process, not_joined, self._sandboxes, about=_ABOUT_JOINING)
        machine.stop("kubelet")
        return failure

    def _start_healthy(
        self, machine: Machine, component: str, *, node_name: str | None = None, settle: bool = True
    ) -> tuple[Process, Failure | None]:
        process, plan = machine.start(component, node_name=node_name)
        failure = self._wait(process, _probe(machine, _health_url(plan, component)))
        if not failure and settle and machine.active_settings[component]:
            failure = survives(process, _SETTLING, self._sandboxes)
        return process, failure

    def _wait(self, process: Process, complaint: Callable[[], str | None], limit: float = LIMIT) -> Failure | None:
        return wait_for(process, complaint, self._sandboxes, limit)

    def _expect(self, process: Process, complaint: Callable[[], str | None]) -> Failure | None:
        """Wait briefly for something that a ready component must do at once."""
        failure = self._wait(process, complaint, _SHORT_LIMIT)
        if failure and failure.kind in ("stall", "silence"):
            return Failure("answer", tidy(problem)) if (problem := complaint()) else None
        return failure

    def _apply_our_addons(self) -> Failure | None:
        ours = [document for addon in self.master.plan.addon_files if not addon.user for document in addon.documents]
        if self.master.cluster.manifests:  # a user's tree is judged with the user's add-ons
            kubectl.apply(self.master, kubectl.manifest_of(ours), validate=False)
            return None
        for document in ours:
            reply = kubectl.apply_built_in(self.api, document, self.master.cluster.kubernetes)
            if not reply.ok and reply.status != 409:
                is_overload = kubectl.is_timeout(reply.message) or not reply.status
                return Failure("overload" if is_overload else "answer", tidy(f"our add-ons fail: {reply.message}"))
        return None

    def _delete_lease(self, name: str) -> None:
        """Delete a leader lease, or a restarted component would wait for its predecessor's to expire."""
        self.api.request(f"/apis/coordination.k8s.io/v1/{_SYSTEM}/leases/{name}", "DELETE")
        self.api.request(f"/api/v1/{_SYSTEM}/endpoints/{name}", "DELETE")


def _health_url(plan: Plan, component: str) -> str | None:
    pod = pod_of(plan, component)
    return pod.probe if pod else None


def _probe(machine: Machine, url: str | None) -> Callable[[], str | None]:
    """A function that makes the health request of the machine's gate, and returns its problem or None."""
    client = Client(machine.sandbox)

    def complaint() -> str | None:
        if url is None or (reply := client.request(url)).ok:
            return None
        answer = f"{reply.status} {reply.message}" if reply.status else f"no answer ({reply.text})"
        return f"the machine's anonymous request for {url} gets {answer}"

    return complaint


def _cri_failure(listing: str) -> Failure | None:
    """The failure of any CRI plugin in a listing of `ctr`. containerd keeps running when one does not load."""
    plugins = [entry for entry in re.split(r"(?m)^(?=Type:)", listing) if re.search(r"\.cri\.|ID:\s+cri\s", entry)]
    for plugin in plugins:
        if error := re.search(r"Message:\s*(.*)", plugin):
            return Failure("answer", tidy(f"its CRI plugin does not load: {error[1]}"))
    return None if plugins else Failure("answer", "its CRI plugin is disabled")
