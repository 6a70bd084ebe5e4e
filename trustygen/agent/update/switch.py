"""Moves the running machine to another release and to the secrets on offer, or leaves it as it was.

Either release may be of another version of trustygen. So this reaches a release only through what every version has:
preload.sh, `job.sh once`, restart-pod.sh and gate.sh.
"""

import contextlib
import glob
import os

from ..backup.saving import send_upgrade_snapshot
from ..base import records
from ..base.keyring import ENCRYPTION
from ..base.machine import MASTER_DISK, PKI, RUN, STATE, UPDATING, Job, Machine
from ..base.records import UPDATE_JOB
from ..base.releases import Release, forget_replaced_secrets, parse_readers
from ..base.system import Failure, flush, log, read_bytes, read_text, remove, run, write_file
from ..boot import install, secrets
from ..clients.containers import runtime_of, stop_pods
from ..clients.init_system import InitSystem
from ..clients.kube import Api
from ..clients.web import Unreachable
from ..datastore import etcd
from ..datastore.updating import Updating
from ..identity.issuing import ADMISSION_CERTIFICATE
from .verdict import WITHOUT_QUORUM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

REJECTED = RUN + "/rejected"  # the offer that is not to be tried again
RENEWAL = "renewal"  # in place of an offer: the machine has new certificates, and nothing else changes
_MONITOR = "kube-health-monitor"
_ETCD_AND_API = ("etcd", "kube-apiserver")
_GRACE_SECONDS = 1  # both would wait for their watchers, and refuse everyone else meanwhile
_FIXED_UNTIL_REBOOT = ("CLUSTER_NAME", "ROLE", "INIT", "RUNTIME")


class Update:
    def __init__(self, machine: Machine, init: InitSystem, release_id: str, offer: str) -> None:
        """`offer` names the release and the secrets together. Once rejected, it waits for a request or a boot."""
        self._machine, self._init, self._offer = machine, init, offer
        self._new, self._old = Release(machine, release_id), Release.named_in(machine, "current")
        # The scripts that this agent came with, which stay whatever is installed meanwhile.
        self._own = self._old.as_machine()
        self._user_jobs = {job.name for job in machine.jobs if job.is_users}
        self._among_three = None  # type: Updating | None
        trial = read_text(machine.path(STATE, "trial")).split()
        if trial[:1] == [self._old.id]:  # an update was killed half way
            self._old = Release(machine, trial[1])

    def run(self) -> None:
        """Raises Failure, with update-refused or update-rolled-back."""
        machine = self._machine
        # A failure stays on record while the same release is tried again.
        if not records.Record(machine, UPDATE_JOB).message.startswith(self._new.id):
            records.record(machine, UPDATE_JOB, "running")
        self._fetch()
        with self._turn():
            records.record(machine, UPDATE_JOB, "running")
            write_file(machine.path(UPDATING), "")
            try:
                self._switch()
            finally:
                remove(machine.path(UPDATING))
        install.prune(machine)
        log("release {} is running".format(self._new.id))

    @contextlib.contextmanager
    def _turn(self) -> "Iterator[None]":
        """Save etcd's data. One master of three first waits until the others can spare it."""
        if not self._own["MASTERS"]:
            self._save_etcd()
            yield
            return
        among = self._among_three = Updating(self._own, self._new.as_machine(), self._new.id)
        with among.in_turn():
            self._save_etcd()
            among.prepare_etcd()
            yield

    def _failure(self, code: str, message: str) -> Failure:
        """One that may pass, and is tried again."""
        return Failure(code, "{} {}".format(self._new.id, message))

    def _rejection(self, code: str, message: str) -> Failure:
        write_file(self._machine.path(REJECTED), self._offer + "\n")
        return self._failure(code, message)

    def _fetch(self) -> None:
        fetched = run(self._own.script("fetch-release.sh", self._new.id), None, self._own.script_environment)
        if not fetched.ok:
            raise self._failure("update-refused", "cannot be fetched: " + fetched.output.partition(" ")[2])
        new = self._new.as_machine()
        self._check_in_place(new)
        if run(new.script("preload.sh"), None, dict(new.script_environment, STEP="preload"), capture=False).ok:
            return
        problem = self._why("preload")
        records.forget(self._machine, "preload")
        refusal = self._rejection if problem.startswith("digest-mismatch") else self._failure
        raise refusal("update-refused", "cannot be installed: " + problem)

    def _check_in_place(self, new: Machine) -> None:
        machine, old = self._machine, self._old.as_machine()
        for name in (name for name in _FIXED_UNTIL_REBOOT if new[name] != old[name]):
            raise self._rejection("update-refused", "changes {}, so it takes effect at the next boot".format(name))
        if not new.jobs:
            raise self._rejection("update-refused", "is of trustygen 0.1, so it takes effect at the next boot")
        if self._new.id != self._old.id:  # while this record stands, a boot installs the old release
            write_file(machine.path(STATE, "trial"), "{} {}\n".format(self._new.id, self._old.id))
        skew = etcd.version_skew(machine, new["KUBERNETES_VERSION"]) if machine.is_master else ""
        if skew:
            raise self._rejection("update-refused", skew)
        if old["ENCRYPT_SECRETS"] == "true" and new["ENCRYPT_SECRETS"] != "true" and machine.is_master:
            raise self._rejection("update-refused", "turns encrypt_secrets off, and could not read the Secrets")
        try:
            with contextlib.suppress(Unreachable):
                if self._offer != RENEWAL:
                    secrets.checked_offer(self._own)
        except Failure as failure:
            raise self._rejection("update-refused", "comes with bad secrets: " + failure.message) from failure

    def _has_master_disk(self) -> bool:
        return self._machine.is_master and os.path.exists(self._machine.path(MASTER_DISK, "format"))

    def _save_etcd(self) -> None:
        try:
            if self._has_master_disk():
                etcd.snapshot_before(self._machine, self._new.as_machine()["KUBERNETES_VERSION"])
                self._send_snapshot()
        except Failure as failure:
            etcd.note_version(self._machine, self._old.as_machine()["KUBERNETES_VERSION"])
            raise self._failure("update-refused", "changes the version of Kubernetes: " + failure.message) from failure

    def _send_snapshot(self) -> None:
        old, new = self._old.as_machine(), self._new.as_machine()
        is_upgrade = old["KUBERNETES_VERSION"] != new["KUBERNETES_VERSION"]
        if is_upgrade and self._among_three and not self._among_three.is_first_to_upgrade():
            remove(self._machine.path(etcd.UNSENT_SNAPSHOT))  # the first one's is from before the upgrade
        elif is_upgrade and self._machine["BACKUP_EVERY"] and new["BACKUP_EVERY"]:
            send_upgrade_snapshot(self._machine)

    def _switch(self) -> None:
        machine, changed = self._machine, changed_readers(self._old, self._new)
        if machine.is_master and not self._api_is_ready():
            changed.add("kubelet")  # one that started while the API was down is slow to take up a changed manifest
        problem = self._converge(self._new, changed)
        if problem:
            raise self._roll_back(problem, changed | {"kubelet"})
        forget_replaced_secrets(machine)
        remove(machine.path(STATE, "trial"))
        flush(machine.path(STATE))
        remove(machine.path(REJECTED))
        records.record(machine, UPDATE_JOB, "done")
        if _MONITOR in changed:
            self._init.restart(_MONITOR)

    def _roll_back(self, cause: str, changed: "set[str]") -> Failure:
        log("returning to {}: {}".format(self._old.id, cause))
        write_file(self._machine.path(UPDATING), "back")  # kube-prepare then prefers the user's former secrets
        if self._has_master_disk():
            etcd.note_version(self._machine, self._old.as_machine()["KUBERNETES_VERSION"])
        problem = self._converge(self._old, changed)
        if problem:
            cause += "; {} is not well either: {}".format(self._old.id, problem)
        former = "its former secrets" if self._old.id == self._new.id else self._old.id
        failure = self._rejection("update-rolled-back", "was rolled back to {}: {}".format(former, cause))
        records.record(self._machine, UPDATE_JOB, "failed", failure.code, failure.message)  # before `updating` ends
        return failure

    def _converge(self, release: Release, changed: "set[str]") -> str:
        """Install it, repeat the boot's tasks, restart what has changed, and run the gate. Returns what failed."""
        machine, target = self._machine, release.as_machine()
        before = self._contents(target)
        if self._replaces_etcd(changed):
            self._init.stop("kubelet")
            changed = changed | {"kubelet"}
        try:
            install.install(machine, release)
        except Failure as failure:
            return failure.code + " " + failure.message
        except OSError as error:
            return "file-unwritable {}".format(error)
        self._remove_jobs(target.jobs)
        for job in target.jobs:
            if job.name == "kubelet":
                problem = self._run_task("kube-proxy", "--no-wait")
                if problem:
                    return problem
                if self._replaces_etcd(changed):
                    self._init.stop("kubelet")
                    self._stop_changed_pods(target, changed)
                else:
                    self._restart_pods(target, changed, before)
            problem = self._bring_up(job, changed)
            if problem:
                return problem
            if job.name == "kube-prepare":
                changed = changed | self._readers_of_new_secrets(target, before)
        among = self._among_three
        gate = run(machine.script("gate.sh"), None, {WITHOUT_QUORUM: "true" if among and not among.had_quorum else ""})
        if not gate.ok:
            return gate.output.strip() or "step-failed the gate ended with: " + gate.errors.strip()[-400:]
        return self._run_task("kube-addons") if machine.is_master and (not among or among.takes_writes()) else ""

    def _replaces_etcd(self, changed: "set[str]") -> bool:
        """An API server without etcd lets kubelet's calls hang, which can hold the new etcd up for minutes.

        So both serve on until all else is done, and then a new kubelet starts them together.
        """
        return self._machine.is_master and "etcd" in changed and not self._machine.is_legacy

    def _bring_up(self, job: Job, changed: "set[str]") -> str:
        if job.is_service:
            is_due = job.name in changed or not records.starts(self._machine, job.name)
            if is_due and job.name not in (_MONITOR, UPDATE_JOB):
                log("restarting " + job.name)
                records.plan_restart(self._machine, job.name)
                self._init.restart(job.name)
        elif job.is_users:
            if job.name in changed or records.Record(self._machine, job.name).state != "done":
                return self._run_task(job.name, timeout=self._machine.number("DEADLINE_PODS"))
        elif job.installs and job.name != "kube-release":
            return self._run_task(job.name)
        return ""

    def _remove_jobs(self, jobs: "list[Job]") -> None:
        """After the install: until then systemd would stop whatever required them, too."""
        wanted = {job.name for job in jobs if job.is_users}
        for name in sorted(self._user_jobs - wanted):
            log("removing " + name)
            self._init.stop(name)
            records.forget(self._machine, name)
        self._user_jobs = wanted

    def _contents(self, target: Machine) -> "dict[str, bytes | None]":
        """The content of each manifest and secret, by its path."""
        machine = self._machine
        paths = [PKI + "/" + os.path.basename(path) for path in glob.glob(machine.path(PKI, "*"))]
        paths += [row[3] for row in target.table("secret-files", 4)] + [row[3] for row in target.table("pods", 4)]
        return {path: read_bytes(machine.path(path)) for path in paths}

    def _differs(self, path: str, before: "dict[str, bytes | None]") -> bool:
        return read_bytes(self._machine.path(path)) != before[path]

    def _readers_of_new_secrets(self, target: Machine, before: "dict[str, bytes | None]") -> "set[str]":
        rows = target.table("secret-files", 4)
        readers = {name for _, _, names, path in rows if self._differs(path, before) for name in parse_readers(names)}
        renewed = {os.path.basename(path) for path in before if path.startswith(PKI) and self._differs(path, before)}
        renewed.discard(ADMISSION_CERTIFICATE)  # the monitor reads it for each request
        if renewed == {ENCRYPTION}:
            readers.add("kube-apiserver")
        elif renewed:  # old servers and clients read their certificates only when they start
            readers |= {name for _, name, probe, _ in target.table("pods", 4) if probe != "-"} | {"kubelet"}
        return readers

    def _restart_pods(self, target: Machine, changed: "set[str]", before: "dict[str, bytes | None]") -> None:
        """kubelet itself restarts a pod whose manifest has changed."""
        rows = target.table("pods", 4)
        names = [name for _, name, _, manifest in rows if name in changed and not self._differs(manifest, before)]
        self._run_restart_pod(names)

    def _stop_changed_pods(self, target: Machine, changed: "set[str]") -> None:
        """A new kubelet would end their containers only once the API answers."""
        names = [name for _, name, _, _ in target.table("pods", 4) if name in changed and name not in _ETCD_AND_API]
        self._run_restart_pod(names)
        log("restarting " + " and ".join(_ETCD_AND_API))
        with contextlib.suppress(Unreachable):  # the gate names a runtime that is down
            pods = [pod for pod in self._own.pods if pod.component in _ETCD_AND_API]
            stop_pods(self._machine, runtime_of(self._machine), pods, _GRACE_SECONDS)

    def _run_restart_pod(self, names: "list[str]") -> None:
        if names:
            log("restarting " + ", ".join(names))
            run(self._machine.script("restart-pod.sh", *names), capture=False)

    def _run_task(self, name: str, *arguments: str, timeout: "int | None" = None) -> str:
        result = run(self._machine.script("job.sh", "once", name, *arguments), timeout, capture=False)
        if result.errors:
            records.record(self._machine, name, "failed", "job-failed", "{} did not end in {} s".format(name, timeout))
        return "" if result.ok else self._why(name)

    def _why(self, name: str) -> str:
        step = records.Record(self._machine, name)
        return step.code + " " + step.message if step.state == "failed" else "step-failed see /var/log/kube-update.log"

    def _api_is_ready(self) -> bool:
        try:
            return Api.as_admin(self._machine).answers("/healthz")
        except Unreachable:
            return False


def changed_readers(old: Release, new: Release) -> "set[str]":
    """The jobs and pods that read a file which differs between two releases."""
    before, after = ({(file.path, file.sha256, file.mode): file for file in release.files()} for release in (old, new))
    return {name for key in set(before) ^ set(after) for name in (before.get(key) or after[key]).readers}
