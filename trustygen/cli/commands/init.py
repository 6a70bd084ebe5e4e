from __future__ import annotations

import json
import os
import shlex
from pathlib import Path

import click

from trustygen.cli.run import Run, common
from trustygen.cluster.gce.gcloud_settings import gcloud_settings
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.spec.gitignore import ignore_dist
from trustygen.compiler.spec.load import DEFAULT_SPEC
from trustygen.compiler.spec.starter import keys_that_up_needs, starter_spec, usable_settings, write_starter


@click.command("init")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@common()
def cli(run: Run, force: bool) -> None:
    """Write a short, commented cluster.yaml, and have git ignore dist/.

    It takes the project and the zone from gcloud's settings, and names a new bucket. -c names another file, and each
    --set goes into it, as in: init --set name=demo --set os=noble
    """
    if len(run.spec_files) > 1:
        raise click.UsageError("init writes one file; give -c once")
    path = run.spec_files[0] if run.spec_files else DEFAULT_SPEC
    empty = [Path(os.devnull)]  # not the spec that is there
    run.note(load_cluster(empty, run.overrides)[1])
    inherited = usable_settings(gcloud_settings(), run.overrides)
    overrides = [*run.overrides, *(f"gce.{key}={json.dumps(value)}" for key, value in inherited.items())]
    cluster = load_cluster(empty, overrides)[0]
    write_starter(path, starter_spec(cluster, overrides, path.parent), force=force)
    run.result["path"] = str(path)
    run.say(f"Wrote {path}. `trustygen explain` lists every key.")
    if inherited:
        run.say(f"From gcloud's settings it has {' and '.join(f'the {k} {v}' for k, v in inherited.items())}.")
    # `build` writes dist/ where it is run, which for a spec outside this folder is not known.
    if ignoring := ignore_dist(Path() if path.resolve().is_relative_to(Path.cwd().resolve()) else path.parent):
        run.say(f"Added dist/, where `build` writes, to {ignoring}.")
    option = "" if path == DEFAULT_SPEC else f" -c {shlex.quote(str(path))}"
    if cluster.master.external or cluster.network.mode == "routes":  # `up` makes neither
        run.say(f"Next: trustygen build{option} --role all")
        return
    if missing := keys_that_up_needs(cluster):
        run.say(f"Before `up`, set {', '.join(missing)} in it.")
    run.say(f"Next: trustygen secrets init{option} && trustygen up{option}")
