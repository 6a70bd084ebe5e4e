from __future__ import annotations

import os
from pathlib import Path

import click

from trustygen.cli.run import Run, common
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.spec.gitignore import ignore_dist
from trustygen.compiler.spec.load import DEFAULT_SPEC
from trustygen.compiler.spec.starter import starter_spec, write_starter


@click.command("init")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@common()
def cli(run: Run, force: bool) -> None:
    """Write a short, commented cluster.yaml, and have git ignore dist/.

    -c names another file, and each --set goes into it, as in: init --set name=demo --set os=noble
    """
    if len(run.spec_files) > 1:
        raise click.UsageError("init writes one file; give -c once")
    path = run.spec_files[0] if run.spec_files else DEFAULT_SPEC
    cluster, warnings = load_cluster([Path(os.devnull)], run.overrides)  # an empty spec, not the one that is there
    run.note(warnings)
    write_starter(path, starter_spec(cluster, run.overrides, path.parent), force=force)
    run.result["path"] = str(path)
    run.say(f"Wrote {path}. `trustygen explain` lists every key.")
    # `build` writes dist/ where it is run, which for a spec outside this folder is not known.
    if ignoring := ignore_dist(Path() if path.resolve().is_relative_to(Path.cwd().resolve()) else path.parent):
        run.say(f"Added dist/, where `build` writes, to {ignoring}.")
    run.say("Next: trustygen build" + ("" if path == DEFAULT_SPEC else f" -c {path}") + " --role all")
