"""The `trustygen` command. A command's module loads only when that command runs."""

from __future__ import annotations

from importlib import import_module

import click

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
        "learn": "Make a Kubernetes version's flag tables from its binaries.",
        "rehearse": "Boot the build in a local sandbox.",
    },
    "Deploy": {
        "secrets": "Make and look after keys, certificates and the join token.",
        "stage": "Upload releases and local artifacts to Cloud Storage.",
        "inject": "Merge a role's metadata into an existing instance.",
        "up": "Make Compute Engine match the spec.",
        "diff": "Show what up would change, or how two builds differ.",
        "down": "Remove what up made.",
        "export": "Write metadata, gcloud commands or a Terraform module.",
    },
    "Watch": {
        "status": "Show how far each machine has come, and why it stopped.",
        "logs": "Collect a machine's evidence into one redacted archive.",
        "verify": "Test the running cluster.",
    },
}
SUMMARIES = {name: summary for commands in SECTIONS.values() for name, summary in commands.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = import_module(f"trustygen.cli.commands.{cmd_name.replace('import', 'import_')}").cli
        command.short_help = SUMMARIES[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(list(commands.items()))


@click.group("trustygen", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trustygen")
def main() -> None:
    """Build, check and boot-test the cloud-config of your own Kubernetes on Google Compute Engine."""
