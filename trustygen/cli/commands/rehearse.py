from __future__ import annotations

import functools
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import click

from trustygen.cli import options
from trustygen.cli.report import print_report
from trustygen.cli.run import Run, common
from trustygen.cluster.status.display import pod_lines, timeline
from trustygen.cluster.verify.output import as_lines
from trustygen.compiler.layout import KUBE_ENV_KEY
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import DeadlineError, MachineError, TrustygenError
from trustygen.lab.rehearse.observer import Observer
from trustygen.lab.rehearse.prepare import prepare, require_whole_cluster
from trustygen.lab.rehearse.rehearsal import Rehearsal, build_for, start, wait_until_ready
from trustygen.lab.rehearse.sandbox import SandboxClient, end_sandbox, require_sandbox

_binaries = click.option(
    "--binaries", metavar="DIR", type=options.PATH, help="Kubernetes binaries to use. Default: conda-forge's."
)
_timeout = options.timeout(420, "How long the machines may take. Emulation multiplies the default.", least=1)
_no_wait = click.option("--no-wait", is_flag=True, help="Do not wait until the machine is ready.")


def _unless_subcommand(action: Callable[..., None]) -> Callable[..., None]:
    """Click runs a group's callback before a subcommand too."""

    @functools.wraps(action)
    def invoke(**given: Any) -> None:
        context = click.get_current_context()
        if context.invoked_subcommand is None:
            action(**given)
        elif any(context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE for name in given):
            raise click.UsageError(f"give options after {context.invoked_subcommand}")

    return invoke


@click.group("rehearse", invoke_without_command=True, subcommand_metavar="[COMMAND ...]")
@click.option("--keep", is_flag=True, help="Leave the machines running, whether they pass or fail.")
@click.option("--rootfs", metavar="PATH", type=options.PATH, help="The root filesystem: a folder or a tarball.")
@_binaries
@options.ANY_POOL
@click.option("--fleet", is_flag=True, help="Make the spec's own masters and pools with `up`, under their real names.")
@click.option(
    "--max-machines",
    metavar="N",
    type=click.IntRange(min=2),
    help="With --fleet, scale the pools down to this many machines in all. Default: what the host can run.",
)
@click.option(
    "--vm",
    "virtual",
    metavar="MACHINE",
    multiple=True,
    help="Boot master, node or all as virtual machines; with --fleet also a pool. Repeat it for more.",
)
@click.option(
    "--image",
    metavar="FILE",
    type=options.PATH,
    help="The virtual machines' disk: raw, qcow2 or .tar.gz. It is only read. Alone, it implies --vm all.",
)
@_timeout
@_unless_subcommand
@common()
def cli(run: Run, keep: bool, timeout: float, **choices: Any) -> None:
    """Boot the build on a master and a node in a local sandbox with no route out, and test the cluster.

    Needs root. The subcommands act on the kept rehearsal of the current folder.
    """
    if choices["fleet"] and choices["pool"] is not None:
        raise click.UsageError("--fleet boots every pool; leave out --pool")
    if choices["max_machines"] is not None and not choices["fleet"]:
        raise click.UsageError("--max-machines goes with --fleet")
    cluster = run.build().cluster
    require_whole_cluster(cluster, fleet=choices["fleet"])
    prepared = prepare(cluster, Path.cwd(), binaries=run.binaries, progress=run.progress, **choices)
    settings = replace(prepared.settings, spec_files=list(map(str, run.spec_files)), overrides=list(run.overrides))
    prepared = replace(prepared, settings=settings)
    version = prepared.build.cluster.kubernetes
    run.result |= {"os": cluster.os.name, "kubernetes": str(version), "differences": list(prepared.differences)}
    if settings.virtual:
        run.result["accelerator"] = "kvm" if settings.kvm else "emulation"
    observer = Observer(run.progress)
    with start(prepared, run.progress) as rehearsal:
        run.result["differences"] += rehearsal.disk_notes
        run.say("\n  - ".join(["The sandbox differs from the real machines:", *run.result["differences"]]))
        try:
            _boot_and_verify(run, rehearsal, observer, _allowing_for_emulation(timeout, rehearsal.sandbox))
            run.say(f"Passed in {observer.milestones['verified']:.0f} s: Kubernetes {version} on {cluster.os.name}")
        except TrustygenError:
            _finish(run, rehearsal.sandbox, observer, keep)
            raise
        _finish(run, rehearsal.sandbox, observer, keep)


def _allowing_for_emulation(timeout: float, sandbox: SandboxClient) -> float:
    is_default = click.get_current_context().get_parameter_source("timeout") == click.core.ParameterSource.DEFAULT
    return timeout * sandbox.settings.slowdown if is_default else timeout


def _boot_and_verify(run: Run, rehearsal: Rehearsal, observer: Observer, timeout: float) -> None:
    with _reporting_machines(run, rehearsal.sandbox, observer):
        rehearsal.boot(observer, timeout, run.progress)
    for name, status in observer.statuses.items():
        run.say("\n  ".join([f"{name}:", *(timeline(status.report) if status.report else ())]))
    verification = rehearsal.verify_booted(observer, timeout, run.progress)
    if verification is None:
        run.say("Every node is Ready. Services and DNS were not tested: this cluster is rehearsed without its add-ons")
    else:
        run.result["verify"] = verification.as_json()
        for line in as_lines(verification):
            run.say(line)
        if not verification.ok:
            raise MachineError(*verification.findings)
        run.findings += verification.findings
    observer.passed("verified")


def _finish(run: Run, sandbox: SandboxClient, observer: Observer, keep: bool) -> None:
    run.result |= {"milestones": observer.milestones, "kept": keep}
    if not keep:
        return
    sandbox.stay()
    masters = (name for name, status in observer.statuses.items() if status.report and status.report.role == "master")
    look_inside = f"trustygen rehearse exec {next(masters, 'MACHINE')} -- bash"
    run.say(f"Kept. Look inside with `{look_inside}`; end it with `trustygen rehearse down`")
    if sandbox.settings.is_fleet:
        run.say("To practise a change, edit the spec and run `trustygen rehearse run -- up`")


@contextmanager
def _reporting_machines(run: Run, sandbox: SandboxClient, observer: Observer) -> Iterator[None]:
    """Put what the observer saw into the result, and show the logs of machines that fail or run out of time."""
    try:
        yield
    except (MachineError, DeadlineError):
        logs = list(observer.logs(sandbox))
        run.result["logs"] = [asdict(log) for log in logs]
        for log in logs:
            run.say("\n  | ".join([f"{log.machine} got as far as {log.job}. The end of {log.source}:", *log.lines]))
            report = observer.statuses[log.machine].report
            for pod in report.pods if report else ():
                run.say("\n".join(f"  {line}" for line in pod_lines(pod)))
        raise
    finally:
        run.result["milestones"] = observer.milestones
        run.result["machines"] = [status.as_json() for status in observer.statuses.values()]


@cli.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("machine")
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def exec_(machine: str, command: tuple[str, ...]) -> None:
    """Run a command as root on a machine, and exit with its status."""
    command = command[1:] if command[0] == "--" else command
    if not command:
        raise click.UsageError("give a command after --")
    try:
        host_command = require_sandbox(Path.cwd()).command(machine, command)
    except TrustygenError as error:
        print_report("text", False, error.findings, {})
        raise SystemExit(error.exit_status) from error
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(host_command[0], host_command)


@dataclass(kw_only=True)
class RehearsedRun(Run):
    """A command's Run under `rehearse run`: its spec, secrets and cloud are the kept rehearsal's."""

    sandbox: SandboxClient
    in_sandbox: ExitStack  # holds `sandbox.entered()`

    def __post_init__(self) -> None:
        if self.secrets_option:
            raise click.UsageError("a rehearsal has its own secrets; leave out --secrets")
        self._typed = self.spec_files, self.overrides
        if not self.spec_files:
            settings = self.sandbox.settings
            self.spec_files = tuple(map(Path, settings.spec_files))
            self.overrides = (*settings.overrides, *self.overrides)

    def cluster(self) -> Cluster:
        return self.located(super().cluster())

    def located(self, cluster: Cluster) -> Cluster:
        return self.sandbox.localize(cluster)

    def build(self, role: str = "all") -> Build:
        with self._outside():
            return build_for(self.sandbox, super().build(role).cluster, role=role, progress=self.progress)

    def build_from(self, cluster: Cluster) -> Build:
        with self._outside():
            return build_for(self.sandbox, super().build_from(cluster).cluster, progress=self.progress)

    @contextmanager
    def _outside(self) -> Iterator[None]:
        # Another version's binaries may have to be fetched, and the sandbox has no route out.
        self.in_sandbox.close()
        try:
            yield
        finally:
            self.in_sandbox.enter_context(self.sandbox.entered())

    def secrets_folder(self, cluster: Cluster) -> Path:
        return self.sandbox.secrets

    def command(self, *words: str) -> str:
        as_typed = Run(*self._typed, None, self.format, self.strict, self.dry_run)
        return as_typed.command("rehearse", "run", "--", *words)


@cli.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", metavar="-- ARGUMENT...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def run_(context: click.Context, arguments: tuple[str, ...]) -> None:
    """Run a trustygen command against the rehearsal's cloud, with its secrets, and exit with that command's status.

    Unless it has -c, the command also gets the -c and --set options with which the rehearsal was started.
    """
    if arguments[0] == "rehearse":
        raise click.UsageError("rehearse and its subcommands need no `rehearse run`")
    root = context.find_root()
    with ExitStack() as in_sandbox:
        try:
            sandbox = require_sandbox(Path.cwd())
            in_sandbox.enter_context(sandbox.entered())
        except TrustygenError as error:
            print_report("json" if root.meta["wants_json"] else "text", False, error.findings, {})
            raise SystemExit(error.exit_status) from error
        make_run = functools.partial(RehearsedRun, sandbox=sandbox, in_sandbox=in_sandbox)
        root.command.main(arguments, f"{context.command_path} --", obj=make_run)


@cli.command("destroy")
@click.argument("machine")
@click.option("--disks", is_flag=True, help="Also delete the disks that would outlive it, such as a master's.")
@common()
def destroy(run: Run, machine: str, disks: bool) -> None:
    """Delete an instance as an accident would, with no drain and no shutdown.

    A pool's group makes its machine again. For a master, use `rehearse run -- up`.
    """
    deleted = require_sandbox(Path.cwd()).destroy(machine, disks=disks)
    run.result |= {"machine": machine, "deleted_disks": deleted}
    run.say("\n".join([f"Deleted the instance {machine}", *(f"Deleted the disk {name}" for name in deleted)]))


@cli.command("reboot")
@click.argument("machine")
@click.option("--power-cut", is_flag=True, help="Cut the power at once, with no shutdown.")
@_no_wait
@_timeout
@common()
def reboot(run: Run, machine: str, power_cut: bool, no_wait: bool, timeout: float) -> None:
    """Restart a machine, and wait until it is ready again."""
    sandbox, observer = require_sandbox(Path.cwd()), Observer(run.progress)
    timeout = _allowing_for_emulation(timeout, sandbox)
    sandbox.reboot(machine, power_cut=power_cut, timeout=timeout)
    observer.passed(f"{machine}/restarted")
    if no_wait or KUBE_ENV_KEY not in sandbox.edit_metadata(machine, {}):
        run.say(f"{machine} is starting")
        return
    with _reporting_machines(run, sandbox, observer):
        wait_until_ready(sandbox, [machine], timeout=timeout, on_change=observer)
    run.say(f"{machine} is ready again")


@cli.command("inject")
@click.argument("machines", metavar="MACHINE...", nargs=-1, required=True)
@_binaries
@_no_wait
@_timeout
@common()
def inject(run: Run, machines: tuple[str, ...], no_wait: bool, timeout: float) -> None:
    """Build the spec as it is now, stage it, and update the machines in place, one after another."""
    sandbox = require_sandbox(Path.cwd())
    for machine in machines:
        sandbox.look(machine)
    cluster = run.build().cluster
    require_whole_cluster(cluster, fleet=sandbox.settings.is_fleet)
    rehearsal, observer = Rehearsal.of(sandbox, cluster, run.binaries, run.progress), Observer(run.progress)
    rehearsal.stage(machines)
    run.result["release_ids"] = {machine: rehearsal.bundle_for(machine).release_id for machine in machines}
    for machine, release in run.result["release_ids"].items():
        if rehearsal.inject(machine).awaits_key:
            rehearsal.deliver(machine, _allowing_for_emulation(timeout, sandbox))
        if not no_wait:
            with _reporting_machines(run, sandbox, observer):
                wait_until_ready(
                    sandbox, [machine], timeout=_allowing_for_emulation(timeout, sandbox), on_change=observer
                )
        run.say(f"{machine} {'is given' if no_wait else 'runs'} release {release}")


@cli.command("down")
@common()
def down(run: Run) -> None:
    """End this folder's rehearsal, and remove what killed ones have left."""
    run.result["changed"] = end_sandbox(Path.cwd())
    run.say("The rehearsal is gone" if run.result["changed"] else "This folder has no rehearsal")
