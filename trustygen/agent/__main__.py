"""The agent's commands. lib.sh runs them, as `agent COMMAND`."""

import contextlib
import os
import sys

from .base import records
from .base.machine import RUN, Machine
from .base.processes import state_of
from .base.redact import redact
from .base.redactor import Redactor
from .base.system import Failure, log, read_text, write_file
from .base.verdicts import EXCUSED, FAILED, WAITING, Deadlines, Part, Verdict
from .boot import cloud_init
from .clients.init_system import init_system
from .clients.web import Unreachable
from .datastore import encryption, etcd
from .health.gate import Gate, Look, runtime_of
from .health.monitor import PID_FILE, serve
from .health.pods import stop_pods
from .health.publisher import Publisher
from .health.report import Report
from .nodes.shutdown import end_pods
from .update.switch import WITHOUT_QUORUM, Update

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable  # noqa: F401 (a type comment uses it)

_EXPLAINED = 90  # as in lib.sh: the step has recorded why it failed
_GOOD_LOOKS = 3  # a daemon may answer once before it exits, and kubelet needs a moment to refuse a pod


def gate(machine: Machine) -> int:
    """Wait for the gate's verdict. A failure is printed as `CODE MESSAGE`."""
    judge, etcd_versions, good_looks = Gate(machine, runtime_of(machine)), etcd.VersionWatch(machine), 0
    deadlines = Deadlines(machine.clock)
    while True:
        look = judge.look()
        api = look.pod("kube-apiserver")
        # An update must not cost this master the quorum that it had.
        is_owed = machine["MASTERS"] and machine.is_updating and not os.environ.get(WITHOUT_QUORUM)
        if is_owed and api and api.verdict.state == EXCUSED:
            lack = deadlines.wait("quorum", machine.number("DEADLINE_PODS"), "etcd-no-quorum", "etcd has no quorum")
            look.others.append(Part("pod/etcd", lack))
        deadlines.end_look()
        etcd_versions.observe(look)
        if machine.is_master and machine.is_updating and not machine.is_legacy:
            _lift_quota_alarm(machine)
        failure = look.first(FAILED)
        if failure:
            print(redact(failure.verdict.code + " " + failure.verdict.message))
            return 1
        good_looks = good_looks + 1 if look.passes else 0
        if good_looks == _GOOD_LOOKS:
            return 0
        machine.clock.sleep(1)


def _lift_quota_alarm(machine: Machine) -> None:
    """An update that raises the quota must be able to write before it ends, and the monitor rests until then."""
    from .datastore.member import Member
    from .datastore.space import Keeper

    with contextlib.suppress(Unreachable):  # the gate names an etcd that is down
        Keeper(machine).lift_alarms(Member(machine).status())


def report(machine: Machine) -> None:
    """Publish the report once, for a task that fails before the monitor runs."""
    if state_of(int(read_text(machine.path(PID_FILE)) or 0)):
        return  # the monitor knows more, and is about to say it
    cloud_init.erase_secrets(machine)
    look = Look(installing=True)
    look.others = [Part("kube-release", Verdict(WAITING, "the monitor has not started"))]
    composed, path, now = (
        Report.of_look(machine, look, False),
        machine.path(RUN, "monitor/told"),
        machine.clock.uptime(),
    )
    # A task is retried often, and its repeats must not use up the rate limit.
    moment, _, news = read_text(path).partition(" ")
    if news != composed.news or now - float(moment) >= machine.number("MONITOR_HEARTBEAT"):  # noqa: SIM102
        if Publisher(machine).publish(composed):
            write_file(path, "{} {}".format(now, composed.news))


def restart_pods(machine: Machine, *names: str) -> None:
    """kubelet starts new containers for the static pods that this stops."""
    pods = [pod for pod in machine.pods if pod.name in names]
    stop_pods(machine, runtime_of(machine), pods, machine.number("MONITOR_KILL_AFTER"))


def remove_images(machine: Machine, *images: str) -> None:
    runtime = runtime_of(machine)
    machine.clock.wait_until(30, lambda: Gate(machine, runtime).look().daemons[0].verdict.state != WAITING)
    if machine["PAUSE_IMAGE"] in images:
        runtime.remove_dead_sandboxes()
    for image in images:
        runtime.remove_image(image)


def redact_folder(machine: Machine, folder: str) -> None:
    redactor = Redactor(machine)
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            write_file(path, redactor(read_text(path)))


def require_blank(machine: Machine, device: str) -> None:
    from .boot import disk  # nodes do not get it

    disk.require_blank(device)


def prepare_etcd(machine: Machine) -> None:
    encryption.check_still_on(machine)
    if machine["BACKUP_EVERY"] and not os.path.exists(machine.path(etcd.DATABASE)):
        from .backup import request

        request.note_restore(machine, request.pending(machine))
    etcd.prepare(machine)


def update(machine: Machine, release_id: str, offer: str) -> None:
    with etcd.locked(machine):
        Update(machine, init_system(machine), release_id, offer).run()


def addons(machine: Machine) -> None:
    from .addons.applier import Applier  # nodes do not get it

    Applier(machine).run()


_COMMANDS = {
    "addons": addons,
    "end-pods": end_pods,
    "gate": gate,
    "monitor": serve,
    "prepare-etcd": prepare_etcd,
    "redact": redact_folder,
    "remove-images": remove_images,
    "report": report,
    "require-blank": require_blank,
    "restart-pods": restart_pods,
    "update": update,
}  # type: dict[str, Callable[..., int | None]]


def main(command: str, *arguments: str) -> int:
    machine = Machine(os.environ.get("TRUSTYGEN_ROOT", ""))
    try:
        return _COMMANDS[command](machine, *arguments) or 0
    except Failure as failure:
        log("failed [{}]: {}".format(failure.code, redact(failure.message)))
        records.record(machine, os.environ["STEP"], "failed", failure.code, failure.message)
        return _EXPLAINED
    except Unreachable as error:
        log(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
