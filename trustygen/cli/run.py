"""What every command shares: the common options, the report and the exit status."""

from __future__ import annotations

import functools
import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trustygen.artifacts.renderer import RealRenderer
from trustygen.cli.options import PATH
from trustygen.cli.report import Terminal, print_report
from trustygen.compiler.pipeline import Build, build_cluster, build_spec, choose_pool, load_cluster
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, OperationError, TrustygenError
from trustygen.findings import Code, Finding, has_errors, in_reading_order

if TYPE_CHECKING:
    from trustygen.cluster.secrets.model import Secrets

STRICT = Code("strict", cause="There are warnings, and --strict was given.", cure="Mend or waive each warning.")
SYSTEM_ERROR = Code(
    "system-error",
    cause="The operating system refused an operation.",
    cure="The message gives the path and the reason.",
)
INTERRUPTED_STATUS = 130


@dataclass
class Run:
    """One run of a command. It takes the options that are named as its fields, and the command gets the rest."""

    spec_files: tuple[Path, ...]
    overrides: tuple[str, ...]
    secrets_option: Path | None
    format: str
    strict: bool
    dry_run: bool = False
    yes: bool = False
    allow_loss: bool = False
    deep: bool | None = False  # None: only if the binaries are at hand
    binaries: Path | None = None
    progress: Terminal = field(default_factory=Terminal)
    findings: list[Finding] = field(default_factory=list)
    result: dict[str, Any] = field(default_factory=dict)  # joins `ok` and `findings` in the JSON

    @functools.cached_property
    def renderer(self) -> RealRenderer:
        return RealRenderer(self.binaries, self.progress)

    def say(self, text: str) -> None:
        """Print a line of the result, unless the result is wanted as JSON."""
        if self.format != "json":
            click.echo(text)

    def note(self, findings: Iterable[Finding]) -> None:
        """Add findings to the report. Stop the command on an error, or on a warning under --strict."""
        self.findings += findings
        if has_errors(self.findings):
            raise InputError
        if self.strict and self.findings:
            raise InputError(STRICT.error("--strict makes the warnings above fail"))

    def cluster(self) -> Cluster:
        """The spec, validated but not built."""
        cluster, warnings = load_cluster(self.spec_files, self.overrides, self.renderer)
        self.note(warnings)
        return cluster

    def located(self, cluster: Cluster) -> Cluster:
        """The cluster in the cloud that this run aims at."""
        return cluster

    def build(self, role: str = "all") -> Build:
        """The spec, checked and compiled for master, node or all."""
        build = build_spec(self.spec_files, self.overrides, role, self.secrets_option, self.renderer)
        self.note(build.warnings)
        return build

    def build_from(self, cluster: Cluster) -> Build:
        """A variant of the spec, checked and compiled. Its warnings are left to the caller."""
        return build_cluster(cluster, secrets=self.secrets_option)

    def build_of(self, role: str, pool: str | None, master: int | None = None) -> Build:
        """The build of the one kind of machine that --role, --pool and --master name."""
        if role == "master" and pool is not None:
            raise click.UsageError("--pool goes with --role node")
        if role != "master" and master is not None:
            raise click.UsageError("--master goes with --role master")
        build = self.build(role)
        cluster = build.cluster
        if master and master > len(cluster.masters):
            raise click.UsageError(f"--master {master} needs master.count: 3")
        is_node = role != "master"
        group = cluster.node_groups[str(choose_pool(cluster, pool))] if is_node else cluster.masters[(master or 1) - 1]
        index = [bundle.name for bundle in build.bundles].index(group.name)
        return replace(build, plans=(build.plans[index],), bundles=(build.bundles[index],))

    def command(self, *words: str) -> str:
        """A command line to suggest, with this run's -c, --set and --secrets so that it builds the same release."""
        options = [word for path in self.spec_files for word in ("-c", str(path))]
        options += [word for override in self.overrides for word in ("--set", override)]
        options += ["--secrets", str(self.secrets_option)] if self.secrets_option else []
        return shlex.join(["trustygen", *words, *options])

    def secrets_folder(self, cluster: Cluster) -> Path:
        return self.secrets_option or cluster.secrets_folder

    def secrets(self, cluster: Cluster, *, allow_stale: bool = False) -> Secrets:
        from trustygen.cluster.secrets.store import open_secrets  # loads cryptography

        return open_secrets(cluster, self.secrets_folder(cluster), allow_stale=allow_stale)


_COMMON_OPTIONS = (
    click.option(
        "-c",
        "--config",
        "spec_files",
        metavar="FILE",
        multiple=True,
        type=PATH,
        help="The spec; repeat it to layer files. Default: cluster.yaml, where present.",
    ),
    click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Set a dotted key of the spec."),
    click.option(
        "--secrets",
        "secrets_option",
        metavar="DIR",
        type=PATH,
        help="The secrets folder. Default: secrets, beside the spec.",
    ),
    click.option("--format", type=click.Choice(["text", "json", "github"]), default="text", help="How to report."),
    click.option("--strict", is_flag=True, help="Fail on warnings too."),
)
_DRY_RUN = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")

Action = Callable[..., int | None]


def common(*, remote: bool = False) -> Callable[[Action], Callable[..., None]]:
    """Give a command the common options, and call it with a Run. Put it below the command's own options.

    `remote` adds --dry-run, and `dry_run` to the JSON. An action that returns a number exits with it.
    """

    def decorate(action: Action) -> Callable[..., None]:
        @functools.wraps(action)
        def invoke(**options: Any) -> None:
            make_run: Callable[..., Run] = click.get_current_context().obj or Run  # `rehearse run` passes its own
            run = make_run(**{each.name: options.pop(each.name) for each in fields(Run) if each.name in options})
            if remote:
                run.result["dry_run"] = run.dry_run
            status = _attempt(run, lambda: action(run, **options))
            print_report(run.format, status == 0, in_reading_order(run.findings), run.result)
            if status:
                sys.exit(status)

        decorated: Callable[..., None] = _DRY_RUN(invoke) if remote else invoke
        for option in reversed(_COMMON_OPTIONS):
            decorated = option(decorated)
        return decorated

    return decorate


def _attempt(run: Run, action: Callable[[], int | None]) -> int:
    try:
        return action() or 0
    except TrustygenError as error:
        run.findings += error.findings
        return error.exit_status
    except BrokenPipeError:
        raise  # click ends quietly when the reader has gone
    except OSError as error:
        run.findings.append(SYSTEM_ERROR.error(str(error)))
        return OperationError.exit_status
    except KeyboardInterrupt:
        run.progress.note("interrupted")
        return INTERRUPTED_STATUS
