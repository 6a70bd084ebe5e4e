from __future__ import annotations

import re
from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.compiler.flagtables.catalog import LEARNED_FOLDER, Catalog, shipped_folder
from trustygen.lab.learn.tables import learn, save


def _minor(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"v?(1\.[1-9][0-9]?)(\.[0-9]+)?", value.strip())):
        raise click.BadParameter("expected a minor such as 1.34")
    return match[1]


def _names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = [value.lstrip("-") for value in values]
    if not all(re.fullmatch(r"[a-z][A-Za-z0-9_.-]*|[A-Z][A-Za-z0-9]*", name) for name in names):
        raise click.BadParameter("expected the name of a flag or a feature gate")
    return names


@click.command("learn")
@click.argument("folder", metavar="DIR", type=options.PATH)
@options.out("DIR", "Where to write. Default: flag-tables, beside the spec, where builds look.")
@click.option("--kubernetes", metavar="MINOR", callback=_minor, help="The minor of a build that does not state it.")
@click.option(
    "--probe",
    "names",
    metavar="NAME",
    multiple=True,
    callback=_names,
    help="A hidden flag or gate of your own build to try as well; repeatable.",
)
@common()
def cli(run: Run, folder: Path, out: Path | None, kubernetes: str | None, names: list[str]) -> None:
    """Make a Kubernetes version's flag tables from the binaries in DIR.

    Each binary is asked for its flags, the words that they take, the API versions of the files that they name, its
    feature gates and its admission plugins, in ways that cannot start it.
    Commit the tables: builds use them in place of the built-in ones of that minor.
    """
    out = out or (run.spec_files[0].parent if run.spec_files else Path()) / LEARNED_FOLDER
    tables = learn(folder, Catalog(out, shipped_folder()), kubernetes=kubernetes, names=names, progress=run.progress)
    run.result["files"] = [str(path) for path in save(tables, out)]
    run.result["components"] = {
        table.component: {
            "version": table.series,
            "source": table.source,
            "flags": len(table.flags),
            "gates": len(table.gates),
            "admission_plugins": len(table.plugins),
        }
        for table in tables
    }
    for table in tables:
        counts = {"flags": table.flags, "gates": table.gates, "admission plugins": table.plugins}
        run.say(f"{table.component} {table.series}: " + ", ".join(f"{len(v)} {k}" for k, v in counts.items() if v))
    for path in run.result["files"]:
        run.say(f"Wrote {path}")
