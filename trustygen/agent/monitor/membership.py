"""The monitor's thread for three masters: it keeps this one a member of etcd, and reports on the quorum."""

import os
import threading
import traceback

from ..base import records
from ..base.machine import ETCD_LINES, Machine
from ..base.system import Failure, changed_at, log, read_text, remove, try_lock, write_file
from ..clients.containers import containers_of, stop_pods
from ..clients.init_system import InitSystem
from ..clients.runtime import Container, Runtime
from ..clients.web import Unreachable
from ..datastore import etcd, fence, joining, peers, seat, space
from ..datastore.member import Member, Status, peer_url
from ..datastore.seat import Seat
from ..health.gate import Look
from ..health.verdicts import EXCUSED, Deadlines, Part, failed

NO_QUORUM, CANNOT_JOIN = "etcd-no-quorum", "etcd-cannot-join"
_STEP = "pod/etcd"
_SETTLED_SECONDS = 5
_ELECTION_SECONDS = 20  # far longer than an election takes
_GRACE_SECONDS = 2
_REPLACEMENT_SECONDS = 15
_FIRST_START_SECONDS = 120  # the image may have to be pulled


class Membership:
    def __init__(self, machine: Machine, init: InitSystem, runtime: Runtime) -> None:
        self._machine, self._init, self._runtime = machine, init, runtime
        self._local, self._deadlines = Member(machine), Deadlines(machine.clock)
        self._space = space.Keeper(machine)
        self._wait = (CANNOT_JOIN, "etcd has not been asked yet")  # empty while this master serves
        self._failure = None  # type: Failure | None
        self._has_served = self._was_serving = False
        self._last_error = ""

    def judge(self, look: Look) -> "list[Part]":
        """What the report says beside the gate, which excuses whatever a lack of quorum explains."""
        api, (code, message) = look.pod("kube-apiserver"), self._wait
        if not code and api and api.verdict.state == EXCUSED:
            code, message = NO_QUORUM, "etcd has no quorum"
        is_lost = code == NO_QUORUM and self._has_served
        seconds = _ELECTION_SECONDS if is_lost else self._machine.number("DEADLINE_PODS")
        parts = [Part(_STEP, self._deadlines.wait(code, seconds, code, message))] if code else []
        self._deadlines.end_look(restart_all=look.installing)
        return [Part(_STEP, failed(self._failure.code, self._failure.message))] if self._failure else parts

    def run(self) -> None:
        machine = self._machine
        while records.Record(machine, "kube-prepare").state != "done":
            machine.clock.sleep(1)
        threading.Thread(target=peers.serve, args=(machine,), daemon=True).start()
        while True:
            error = ""
            try:
                self.work()
            except Unreachable as problem:
                error = str(problem)
                self._wait = (self._wait[0], "etcd answers: " + error)
            except Exception:
                error = traceback.format_exc()
            if error and error != self._last_error:
                log("etcd's membership: " + error)
            self._last_error = error
            machine.clock.sleep(1 if self._wait[0] else _SETTLED_SECONDS)

    def work(self) -> None:
        machine = self._machine
        if not (records.starts(machine, "kubelet") and machine["MASTERS"]):
            return
        lock = try_lock(machine.path(etcd.LOCK))
        if not lock:  # an update, a backup or a restore is under way
            self._publish(self._local.serving())
            return
        with lock:
            try:
                serving = self._reconcile()
                self._failure = None
            except Failure as failure:
                serving, self._failure = None, failure
            self._publish(serving)
            if serving and not self._was_serving:
                self._end_backoff()
            self._was_serving = bool(serving)
            if serving:
                self._space.tend(serving)

    def _reconcile(self) -> "Status | None":
        """One step towards being a voter. Returns the status of a member that serves."""
        machine, others = self._machine, peers.ask_all(self._machine)
        note = Seat.read(machine)
        if note.state == seat.DISCARDING or (note.state == seat.SETTLED and not seat.has_data(machine)):
            self._discard(note)
        elif self._obey_fence(note, others):
            return None
        if not seat.has_data(machine):
            self._wait = (CANNOT_JOIN, self._wait[1])
            self._wait = (CANNOT_JOIN, joining.find_seat(machine, others))
            self._end_stale_pod()
            return None
        status = self._local.status()
        is_alone = bool(status and self._settle(note, status, others) == 1)
        reason = joining.why_outdated(machine, note, is_alone, others)
        if reason:
            log("giving up this master's data: " + reason)
            self._discard(note)
            return None
        if status and status.is_learner:
            self._wait = (CANNOT_JOIN, "etcd is catching up as a learner")
            for peer in [peer for peer in others if peer.cluster == status.cluster and peer.member.serving()][:1]:
                joining.promote(machine, status, peer.member)
            return None
        serving = self._local.serving() if status else None
        if not serving and note.state == seat.STARTING:
            self._wait = (CANNOT_JOIN, "etcd is starting")
        elif not serving:
            self._wait = (NO_QUORUM, "etcd has no quorum: " + _why_no_quorum(others))
        for peer in (peer for peer in others if serving and peer.cluster not in ("", note.cluster)):
            if peer.era == note.era and peer.member.serving():
                raise Failure("etcd-split", peer.name + " serves another cluster than this master")
        return serving

    def _obey_fence(self, note: Seat, others: "list[peers.Peer]") -> bool:
        """Keep etcd stopped while another master restores a backup. False if none does."""
        machine, holder = self._machine, fence.holder(note, others)
        if not holder or note.state not in (seat.STARTING, seat.SETTLED):
            if note.fenced_by:
                log("{} has restored nothing: starting etcd again".format(note.fenced_by))
                remove(machine.path(peers.FENCED))
                note.fenced_by = ""
                note.write(machine)
                etcd.install_manifest(machine)
                self._init.restart("kubelet")  # one without the API is slow to take up a manifest
            return False
        silence = "" if holder.answers else ", which does not answer: bring it back with `trustygen up`"
        self._wait = (CANNOT_JOIN, "etcd is stopped for a restore on " + holder.name + silence)
        note.fenced_by = holder.name
        note.write(machine)
        etcd.install_manifest(machine)
        self._stop(("etcd",))
        if "running" in self._states_of("etcd"):
            raise Unreachable("etcd still runs")
        write_file(machine.path(peers.FENCED), holder.fence)
        reason = joining.why_outdated(machine, note, False, others)
        if reason:
            log("giving up this master's data: " + reason)
            self._discard(note)
        return True

    def _settle(self, note: Seat, status: Status, others: "list[peers.Peer]") -> int:
        """Note what etcd says of itself. Returns the number of members; 0 for a learner, which is not told."""
        entries = [] if status.is_learner else self._local.entries()
        own_url = peer_url(self._machine["MASTER_ADDRESS"])
        if len(entries) == 1 and entries[0].url != own_url:  # a master that was alone listened on loopback
            self._local.call("cluster/member/update", ID=status.id, peerURLs=[own_url])
        if not note.cluster and len(entries) > 1:  # the note was damaged
            note.era = max([note.era] + [peer.era for peer in others if peer.cluster == status.cluster])
        note.state, note.cluster, note.member = seat.SETTLED, status.cluster, status.id
        note.voters = sum(not entry.is_learner for entry in entries) or 2
        note.write(self._machine)
        return len(entries)

    def _discard(self, note: Seat) -> None:
        """Stop the control plane, whose caches are of the old data too, and move that data away."""
        machine = self._machine
        self._wait, self._was_serving = (CANNOT_JOIN, "it is giving up its former data"), False
        self._publish(None)
        note.state = seat.DISCARDING
        note.write(machine)
        etcd.install_manifest(machine)
        self._stop(("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"))
        if "running" in self._states_of("etcd"):
            raise Unreachable("the former etcd still runs")
        seat.set_data_aside(machine)
        Seat(state=seat.VACANT).write(machine)

    def _end_stale_pod(self) -> None:
        """A kubelet that has never reached the API ends no pod, and so never starts one from a changed manifest."""
        machine = self._machine
        offered = changed_at(machine.path(etcd.MANIFEST))
        if machine.paused_until or offered <= records.started_at(machine, "kubelet"):
            return
        runs = self._runs_of("etcd")
        seconds = _REPLACEMENT_SECONDS if runs else _FIRST_START_SECONDS
        if machine.clock.time() > offered + seconds and all(run.created < offered for run in runs):
            log("restarting kubelet, which has not taken up etcd's manifest")
            self._stop(("etcd",))
            self._init.restart("kubelet")

    def _stop(self, components: "tuple[str, ...]") -> None:
        pods = [pod for pod in self._machine.pods if pod.component in components]
        stop_pods(self._machine, self._runtime, pods, _GRACE_SECONDS)

    def _runs_of(self, component: str) -> "list[Container]":
        pods = (pod for pod in self._machine.pods if pod.component == component)
        return [run for pod in pods for run in containers_of(self._machine, self._runtime, pod)]

    def _states_of(self, component: str) -> "list[str]":
        return [run.state for run in self._runs_of(component)]

    def _end_backoff(self) -> None:
        """An API server exits while it has no etcd, and kubelet then waits up to five minutes. A new one does not."""
        if self._states_of("kube-apiserver")[:1] == ["exited"] and not self._machine.paused_until:
            log("restarting kubelet, so that the API server starts at once")
            self._init.restart("kubelet")

    def _publish(self, serving: "Status | None") -> None:
        machine, lines = self._machine, []
        if serving:
            self._wait, self._has_served = ("", ""), True
            entries = self._local.entries()
            leader = next((entry.name for entry in entries if entry.id == serving.leader), "-")
            voters, learners = (
                ",".join(sorted(entry.name for entry in entries if entry.is_learner == kind)) or "-"
                for kind in (False, True)
            )
            fields = [machine["ETCD_NAME"], serving.cluster, leader, voters, learners]
            lines = [" ".join(["etcd"] + fields + space.size_fields(machine, serving))]
        if read_text(machine.path(ETCD_LINES)).splitlines() != lines:
            write_file(machine.path(ETCD_LINES), "\n".join(lines))
        if not (serving and serving.leader == serving.id):
            remove(machine.path(seat.LEADING))
        elif not os.path.exists(machine.path(seat.LEADING)):
            write_file(machine.path(seat.LEADING), "")


def _why_no_quorum(others: "list[peers.Peer]") -> str:
    blank = [peer for peer in others if peer.answers and not peer.has_data]
    reasons = [joining.silence_of(others), "there is no data on " + joining.names_of(blank) if blank else ""]
    return "; ".join(filter(None, reasons)) or "the other masters answer, and their etcd does not"
