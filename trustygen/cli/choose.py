"""--role and --pool, for commands that work on one kind of machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from trustygen.cli.run import Run
from trustygen.errors import InputError
from trustygen.findings import Code, nearest
from trustygen.layout import DEFAULT_POOL

if TYPE_CHECKING:
    from trustygen.emit.bundle import Bundle
    from trustygen.spec.model import Cluster

WHICH_POOL = Code(
    "which-pool",
    cause="--pool names no pool of the spec, or is missing where the spec has several.",
    cure="Name one of the spec's pools.",
)

role_option = click.option("--role", type=click.Choice(["master", "node"]), required=True, help="The machine's role.")
pool_option = click.option("--pool", metavar="NAME", help="The node's pool. Default: the only one, or `default`.")


def chosen_bundle(run: Run, role: str, pool: str | None) -> tuple[Cluster, Bundle]:
    if role == "master" and pool is not None:
        raise click.UsageError("--pool goes with --role node")
    build = run.build(role)
    if pool is None and len(build.bundles) == 1:
        return build.cluster, build.bundles[0]
    for bundle in build.bundles:
        if bundle.pool == (DEFAULT_POOL if pool is None else pool):
            return build.cluster, bundle
    raise no_such_pool(build.cluster, pool)


def no_such_pool(cluster: Cluster, pool: str | None) -> InputError:
    message = "the spec has several pools" if pool is None else f"the spec has no pool {pool!r}"
    guess = nearest(pool or "", cluster.pools)
    hint = f"did you mean {guess}?" if guess else f"choose with --pool: {', '.join(cluster.pools)}"
    return InputError(WHICH_POOL.error(message, cluster.origin("pools"), hint))
