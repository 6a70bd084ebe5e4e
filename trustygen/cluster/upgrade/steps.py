"""Carries out an upgrade: for each step a look at the cluster, a backup, a trial on it, and `up`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from trustygen.cluster.backup.requests import back_up_now
from trustygen.cluster.fleet.proposal import Proposal
from trustygen.cluster.fleet.up import Options, up
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.upgrade.builds import BuiltStep, without
from trustygen.cluster.upgrade.plan import Target, UpgradePlan, live_obstacles
from trustygen.cluster.upgrade.protections import check_protections
from trustygen.cluster.upgrade.rollback import Rollback
from trustygen.cluster.upgrade.running import Running, look_at_cluster
from trustygen.cluster.upgrade.variants import blamed_by
from trustygen.compiler.checks.waivers import is_waived
from trustygen.compiler.pipeline import Build
from trustygen.errors import DeadlineError, InputError, MachineError, TrustygenError
from trustygen.findings import Code, Finding, has_errors
from trustygen.progress import Progress

UPGRADE_STOPPED = Code(
    "upgrade-stopped",
    cause="A step of an upgrade has failed. The steps before it are done, and no later one has begun.",
    cure="Mend what the other findings name, and run `trustygen upgrade` again. It goes on from what runs.",
)

# Judges a build, on the backup with this id if there is one. None: it could not, as without that version's binaries.
Trial = Callable[[Build, str | None], Sequence[Finding] | None]


@dataclass(frozen=True)
class Done:
    built: BuiltStep
    backup: str | None
    was_tried: bool


@dataclass(frozen=True)
class Upgrade:
    target: Target
    trial: Trial
    approve: Callable[[Proposal], None]  # sees each step's proposal before it changes anything, and raises to refuse
    options: Options
    progress: Progress

    def carry_out(self, plan: UpgradePlan) -> Iterator[Done]:
        """Take the steps of a plan without errors, and yield each once it is done."""
        for number, built in enumerate(plan.steps, 1):
            title = f"step {number} of {len(plan.steps)}, to {built.step.version}"
            self.progress.note(title)
            try:
                yield self._take(built, plan.running if number == 1 else self._look_again(built))
            except TrustygenError as error:
                stopped = UPGRADE_STOPPED.error(f"the upgrade stopped at {title}", hint=UPGRADE_STOPPED.cure)
                error.findings = (*error.findings, stopped)
                raise

    def _look_again(self, built: BuiltStep) -> Running:
        """Hours may have passed since the plan was made."""
        running = look_at_cluster(self.target.compute, self.target.cluster)
        (findings,) = live_obstacles(self.target, running, [built.step])
        if has_errors(findings):
            raise InputError(*findings)
        return running

    def _take(self, built: BuiltStep, running: Running) -> Done:
        backup = self._back_up(running)
        built, was_tried = self._try(built, backup)
        assert built.build
        target, applied = self.target, []

        def approve(proposal: Proposal) -> None:
            gaps = check_protections(running.api_flags, built, proposal)  # the trial may have postponed more
            if errors := [gap for gap in gaps if not is_waived(target.spec, gap)]:
                raise InputError(*errors)
            self.approve(proposal)
            applied.append(proposal)

        options = replace(self.options, selection=built.step.selection)
        try:
            up(
                built.build,
                target.secrets,
                approve=approve,
                options=options,
                compute=target.compute,
                progress=self.progress,
            )
        except (MachineError, DeadlineError) as error:
            if applied and running.is_settled:
                self._restore_masters(built.build, applied[0], error)
            raise
        return Done(built, backup, was_tried)

    def _back_up(self, running: Running) -> str | None:
        cluster = self.target.cluster
        if not cluster.backup:
            return None
        if not running.is_serving:
            self.progress.note("no master serves, so this step has no backup of its own")
            return None
        storage, timeout = Storage(cluster.gce.bucket or ""), self.options.timeout
        with self.progress.task("taking a backup"):
            return back_up_now(
                cluster, self.target.compute, storage, timeout=timeout, dry_run=False, progress=self.progress
            )

    def _try(self, built: BuiltStep, backup: str | None) -> tuple[BuiltStep, bool]:
        """Raise if the trial refuses the step. An add-on that it refuses on the way may suit a later version."""
        while True:
            assert built.build
            findings = self.trial(built.build, backup)
            errors = [finding for finding in findings or () if finding.severity == "error"]
            if not errors:
                return built, findings is not None and backup is not None
            addons = [setting for setting in blamed_by(built.variant, errors) if setting.is_addon]
            if built.step.is_last or not addons:
                raise InputError(*errors)
            for addon in addons:
                self.progress.note(f"{addon.name} is left out of this step, whose API server refuses it")
            built = without(built, addons, self.target.builder)

    def _restore_masters(self, build: Build, applied: Proposal, error: TrustygenError) -> None:
        if not any(change.action == "replace" for change in applied.changes):
            return
        target, options = self.target, self.options
        rollback = Rollback(build, target.secrets, target.compute, options.timeout, options.server, self.progress)
        try:
            for name in rollback.restore_masters(applied):
                self.progress.note(f"{name} serves again, with its former image and release")
        except TrustygenError as second:
            error.findings = (*error.findings, *second.findings)
