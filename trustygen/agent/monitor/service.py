"""The service kube-health-monitor: it judges the machine for as long as it runs, heals it, and reports."""

import json
import os
import signal
import threading

from ..addons.passes import keep_for_ever
from ..backup.worker import Worker
from ..base.machine import BACKUP_LINES, ETCD_LINES, RESTORING, RUN, Machine
from ..base.records import starts
from ..base.system import Failure, log, read_text, remove, run, write_file
from ..boot import cloud_init, disk
from ..boot.first_boot import finish_when_due
from ..clients.containers import runtime_of
from ..clients.init_system import InitSystem, init_system
from ..clients.runtime import Runtime
from ..clients.web import Unreachable
from ..datastore import etcd, seat, snapshots
from ..datastore.space import Keeper
from ..health.etcd_version import VersionWatch
from ..health.gate import Gate, Look
from ..health.verdicts import OK
from ..identity.server import AdmissionServer
from ..nodes import forwarded, registry_login
from . import keys
from .broken_images import broken_images, reload_images
from .certificates import Certificates
from .cluster_watch import ClusterWatch
from .healer import Healer
from .membership import Membership
from .metrics import Metrics
from .notices import Notices
from .publisher import Publisher
from .repair import Repairer
from .report import Report, installed
from .services import Services

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_PASSED = RUN + "/monitor/passed"
_MILESTONES = RUN + "/monitor/milestones.json"
_LOGROTATE = "/etc/logrotate.d/kubernetes"
_UPKEEP_SECONDS = 300
_DISK_SECONDS, _DISK_RETRY_SECONDS = 5, 60


class Monitor:
    def __init__(self, machine: Machine, init: InitSystem, runtime: Runtime) -> None:
        self._machine, self._init, self._runtime = machine, init, runtime
        self._gate = Gate(machine, runtime)
        self.notices = Notices(machine)
        self.certificates = Certificates(machine)
        self.admission = AdmissionServer(machine)
        self._services = Services(machine, init)
        self._repairer = Repairer(machine, init)
        self._etcd_versions = VersionWatch(machine)
        self.healer = Healer(machine, init, runtime, self._services, self.notices)
        self.cluster = ClusterWatch(machine, init, self.healer)
        self.membership = Membership(machine, init, runtime) if machine["MASTERS"] else None
        self._reloaded_images = set()  # type: set[str]
        # The first time that each part was healthy: its name, start and end.
        self._milestones = [
            (str(name), int(began), int(ended))
            for name, began, ended in json.loads(read_text(machine.path(_MILESTONES)) or "[]")
        ]

    def look(self) -> Report:
        """Judge the machine, heal it, and say how it is."""
        machine = self._machine
        judged = installed(machine)  # an update may begin during this look, which says nothing of its release
        if machine.is_updating:
            # The update restarts things and runs the gate itself. What was known will not hold afterwards.
            self._gate = Gate(machine, self._runtime)
            report = Report(machine, "updating")
            report.add_milestones(self._milestones)
            return report
        look = self._gate.look()
        self._heal(look)
        look.others = self.membership.judge(look) if self.membership else []
        look.others += self.cluster.judge(look) + self.certificates.judge(look)
        warnings = self.notices.current(look) + self.certificates.warnings() + self.admission.warnings()
        warnings += [] if look.installing else keys.warnings(machine)
        has_passed = os.path.exists(machine.path(_PASSED))
        if look.passes and not has_passed:
            write_file(machine.path(_PASSED), "")
        self._note_milestones(look)
        report = Report.of_look(machine, look, has_passed)
        report.installed = judged
        report.add_readiness(self.cluster.readiness.judge(look.passes))
        report.add_milestones(self._milestones)
        report.add_warnings(warnings)
        report.add_services(self._services.users())
        report.add_pods(look.pods)
        return report

    def _heal(self, look: Look) -> None:
        machine = self._machine
        try:
            self._etcd_versions.observe(look)
            self.healer.heal(look, self._gate)
        except (OSError, Unreachable) as error:
            log("cannot heal: {}".format(error))
        if look.installing or machine.paused_until or not starts(machine, "kubelet"):
            return
        for name in self._repairer.repair():
            log("put back " + name)
            self.notices.add_event("repaired", "the monitor put back {}, which was deleted or changed".format(name))
        # Once each: an image that is broken at its source stays so, and the gate names it.
        broken = broken_images(machine, look) - self._reloaded_images
        if broken and self.healer.restart(
            "kube-images",
            "an image was broken",
            lambda: reload_images(machine, self._init, self._runtime, broken),
        ):
            self._reloaded_images |= broken

    def _note_milestones(self, look: Look) -> None:
        machine, now = self._machine, int(self._machine.clock.uptime())
        known = {name for name, _, _ in self._milestones}
        reached = [
            (part.step, (starts(machine, part.step) or self.notices.pod_starts(part.step) or [now])[0], now)
            for part in look.parts
            if part.run and part.verdict.state == OK and part.step not in known
        ]
        if look.passes and "gate" not in known:
            reached.append(("gate", now, now))
        if reached:
            self._milestones += reached
            write_file(machine.path(_MILESTONES), json.dumps(self._milestones))


def serve(machine: Machine) -> None:
    """Run until SIGTERM."""
    monitor, publisher = Monitor(machine, init_system(machine), runtime_of(machine)), Publisher(machine)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    for path in (RESTORING, BACKUP_LINES, ETCD_LINES):  # an earlier run's
        remove(machine.path(path))
    for chore in _background_chores(machine, monitor):
        threading.Thread(target=chore, daemon=True).start()
    try:
        while True:
            report = monitor.look()
            for _ in range(machine.number("MONITOR_INTERVAL") if report.is_settled else 1):
                publisher.publish(report)
                monitor.healer.kill_stopped_daemons()
                machine.clock.sleep(1)
    except KeyboardInterrupt:
        if not machine.is_updating:
            publisher.publish(Report(machine, "stopping"))


def _background_chores(machine: Machine, monitor: Monitor) -> "Iterator[Callable[[], None]]":
    """Each gets a thread, so that none delays the gate or the heartbeat."""
    yield monitor.cluster.run
    yield lambda: finish_when_due(machine)
    yield lambda: _upkeep(machine)
    yield lambda: registry_login.keep_login_file(machine)
    if machine["MONITOR_METRICS"] == "true":
        yield Metrics(machine, monitor.notices, monitor.certificates).run
    if not machine.is_master:
        return
    yield monitor.admission.run
    yield lambda: _accept_forwarded(machine)
    yield lambda: keep_for_ever(machine, lambda: seat.leads(machine))
    yield lambda: _follow_disk_size(machine, monitor.notices)
    if machine.is_legacy:
        return
    yield monitor.membership.run if monitor.membership else Keeper(machine).run_alone
    if machine["BACKUP_EVERY"]:
        yield Worker(machine, init_system(machine), runtime_of(machine)).run
    else:
        yield lambda: _keep_snapshots(machine, monitor.notices)


def _follow_disk_size(machine: Machine, notices: Notices) -> None:
    """Compute Engine enlarges a disk while it is attached, and tells only the kernel."""
    filled = ""
    while True:
        try:
            filled = disk.grow(machine, filled)
        except Failure as failure:
            notices.add_event(failure.code, failure.message)
            machine.clock.sleep(_DISK_RETRY_SECONDS)
        machine.clock.sleep(_DISK_SECONDS)


def _accept_forwarded(machine: Machine) -> None:
    """Also on a master that is alone again, which nodes reach through the balancer until they are replaced."""
    while not (machine["MASTERS"] or os.path.exists(machine.path(seat.NOTE))):
        machine.clock.sleep(5)
    forwarded.keep_routes(machine)


def _keep_snapshots(machine: Machine, notices: Notices) -> None:
    while True:
        machine.clock.sleep(_UPKEEP_SECONDS)
        try:
            if os.path.exists(machine.path(_PASSED)):
                with etcd.locked(machine):
                    snapshots.take_if_due(machine)
        except (Failure, OSError, Unreachable) as error:
            notices.add_event("backup-failed", "no snapshot of etcd: {}".format(error))


def _upkeep(machine: Machine) -> None:
    while True:
        try:
            cloud_init.erase_secrets(machine)
        except OSError as error:
            log("cannot erase cloud-init's copy of the secrets: {}".format(error))
        if starts(machine, "kubelet"):
            run(["logrotate", machine.path(_LOGROTATE)], _UPKEEP_SECONDS, capture=False)
        # More often in the first minutes, while cloud-init's later stages may still write.
        machine.clock.sleep(_UPKEEP_SECONDS if os.path.exists(machine.path(_PASSED)) else 10)
