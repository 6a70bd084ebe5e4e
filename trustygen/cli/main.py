"""The `trustygen` command. A command's module loads only when that command runs."""

from __future__ import annotations

from importlib import import_module
from itertools import pairwise
from typing import Any

import click
from click.shell_completion import CompletionItem

from trustygen.findings import Code, nearest
from trustygen.version import __version__

# Each lives in trustygen.cli.commands.NAME, as `cli`. The summaries are here so that --help imports none of them.
SECTIONS = {
    "Describe and build": {
        "init": "Write a short, commented cluster.yaml.",
        "build": "Check, render and pack a role's cloud-config.",
        "check": "Run every check of build, for all roles, writing nothing.",
        "render": "Render a role's static pod manifests alone.",
        "explain": "Show a spec key's meaning, type and default.",
        "import": "Turn a kube-up kube-env into a spec.",
        "pack": "Turn a folder of Kubernetes binaries into a release tarball.",
        "mirror": "Fetch and prepare all that machines would download.",
        "learn": "Make a Kubernetes version's flag tables from its binaries.",
        "rehearse": "Boot the build in a local sandbox.",
    },
    "Deploy": {
        "secrets": "Make and look after the cluster's keys and your own secrets.",
        "kubeconfig": "Print a short-lived kubeconfig for a colleague.",
        "stage": "Upload releases and local artifacts to Cloud Storage.",
        "inject": "Merge a role's metadata into an existing instance.",
        "up": "Make Compute Engine match the spec.",
        "upgrade": "Take the cluster to the spec's system and version, step by step.",
        "replace": "Drain and recreate one node or master.",
        "diff": "Show what up would change, or how two builds differ.",
        "down": "Remove what up made.",
        "backup": "Take, list and restore backups of etcd.",
        "export": "Write metadata, gcloud commands or a Terraform module.",
    },
    "Watch": {
        "status": "Show how far each machine has come, and why it stopped.",
        "logs": "Collect a machine's evidence into one redacted archive.",
        "verify": "Test the running cluster.",
        "acceptance": "Take a throwaway cluster through its whole life, and report.",
    },
}
SUMMARIES = {name: summary for commands in SECTIONS.values() for name, summary in commands.items()}
_COMMON_OPTIONS = ("-c", "--config", "--set", "--secrets", "--format", "--strict")

USAGE = Code(
    "usage",
    cause="The command line is wrong. Only --format json reports this as a finding.",
    cure="See the command's --help.",
)


class _LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["wants_json"] = "--format=json" in args or ("--format", "json") in pairwise(args)
        if args and (option := args[0].partition("=")[0]) in _COMMON_OPTIONS and not ctx.resilient_parsing:
            raise _reported(ctx, click.UsageError(f"{option} goes after the command's name", ctx))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise _reported(ctx, error) from None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in SUMMARIES and not ctx.resilient_parsing and (guess := nearest(args[0], SUMMARIES)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {guess!r}?")
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = import_module(f"trustygen.cli.commands.{cmd_name.replace('import', 'import_')}").cli
        command.short_help = SUMMARIES[cmd_name]
        command.help = command.help or command.short_help  # python -OO drops docstrings
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Complete a command's name from the summaries. Click would load every command."""
        names = [CompletionItem(name, help=text) for name, text in SUMMARIES.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(list(commands.items()))


def _reported(ctx: click.Context, error: click.UsageError) -> click.UsageError:
    """Under --format json, also print a usage error as the JSON report. Returns the error."""
    if ctx.meta["wants_json"]:
        from trustygen.cli.report import print_report  # --help does without it

        print_report("json", False, [USAGE.error(error.format_message())], {})
    return error


@click.group("trustygen", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trustygen")
def main() -> None:
    """Build, check and boot-test the cloud-config of your own Kubernetes on Google Compute Engine."""
