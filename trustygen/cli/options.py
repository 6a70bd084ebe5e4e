"""Options that several commands take, so that each is spelt and checked in one way."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Option = Callable[[Callable[..., Any]], Callable[..., Any]]

# The library says what is wrong with a path, with a code and the right exit status.
PATH = click.Path(path_type=Path, readable=False)


def _https_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is not None and not url.startswith("https://"):
        raise click.BadParameter("write a URL such as https://127.0.0.1:6443")
    return url


def _finite(context: click.Context, option: click.Parameter, seconds: float) -> float:
    if not math.isfinite(seconds):
        raise click.BadParameter("give a number of seconds")
    return seconds


ROLE = click.option("--role", type=click.Choice(["master", "node"]), required=True, help="The machine's role.")
ROLES = click.option(
    "--role",
    type=click.Choice(["master", "node", "all"]),
    default="all",
    show_default=True,
    help="Whose releases; node means every pool.",
)
POOL = click.option("--pool", metavar="NAME", help="The node's pool. Default: `default`, or the only one.")
ANY_POOL = click.option("--pool", metavar="NAME", help="The node's pool. Default: `default`, or else the first.")
INSTANCES = click.option(
    "--instance", "instances", metavar="NAME", multiple=True, help="Only this machine; repeat it for more."
)
KUBECONFIG = click.option(
    "--kubeconfig",
    metavar="FILE",
    type=PATH,
    help="How to reach the API. Default: admin.kubeconfig in the secrets folder.",
)
SERVER = click.option(
    "--server",
    metavar="URL",
    callback=_https_url,
    help="The API's address, such as a tunnel's, in place of the kubeconfig's.",
)
YES = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
ALLOW_LOSS = click.option(
    "--allow-loss", is_flag=True, help="Consent to a change that destroys data or its protection. --yes does not."
)


def out(metavar: str, help: str, default: str | None = None) -> Option:
    return click.option(
        "-o", "--out", "--output", "out", metavar=metavar, type=PATH, default=default, show_default=True, help=help
    )


def timeout(default: int, help: str, least: int = 0) -> Option:
    seconds = click.FloatRange(least)
    return click.option(
        "--timeout", metavar="SECONDS", type=seconds, callback=_finite, default=default, show_default=True, help=help
    )
