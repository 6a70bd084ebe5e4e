from __future__ import annotations

import re
from datetime import timedelta

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cluster.secrets.identity import issue_identity

_MINUTES = {"m": 1, "h": 60, "d": 24 * 60}


def _lifetime(context: click.Context, option: click.Parameter, text: str) -> timedelta:
    if not re.fullmatch(r"([0-9]{1,6}[mhd]){1,3}", text):
        raise click.BadParameter("write minutes, hours or days, such as 30m, 8h or 7d")
    return timedelta(minutes=sum(int(count) * _MINUTES[unit] for count, unit in re.findall(r"(\d+)(.)", text)))


@click.command("kubeconfig")
@click.option("--user", required=True, metavar="NAME", help="The name that RBAC and the audit log will see.")
@click.option("--group", "groups", multiple=True, metavar="GROUP", help="A group of the user's; repeat it for more.")
@click.option("--valid", default="8h", metavar="TIME", callback=_lifetime, help="Up to 30d. Default: 8h.")
@options.SERVER
@common()
def cli(run: Run, user: str, groups: tuple[str, ...], valid: timedelta, server: str | None) -> None:
    """Print a short-lived kubeconfig for a colleague.

    It has a key of its own, and only the rights that RBAC gives to its user and groups.
    """
    cluster = run.cluster()
    secrets = run.secrets(cluster, allow_stale=True)
    identity = issue_identity(secrets, user, groups, valid, server)
    run.note(identity.warnings)
    run.result.update(kubeconfig=identity.kubeconfig, server=identity.server, expires=identity.expires.isoformat())
    run.say(f"# It holds a private key, and expires at {identity.expires:%Y-%m-%d %H:%M} UTC.")
    run.say(identity.kubeconfig.removesuffix("\n"))
