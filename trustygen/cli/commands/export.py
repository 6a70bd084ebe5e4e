from __future__ import annotations

import shlex
from pathlib import Path

import click

from trustygen.atomic import write_file
from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cluster.deploy.export import write_metadata
from trustygen.cluster.deploy.master import group_of
from trustygen.cluster.deploy.needs import needs_of
from trustygen.cluster.fleet.export import BUCKET_CHECK, gcloud_script, secrets_variables, write_terraform
from trustygen.cluster.fleet.kinds.bucket import create_unless_there
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.spec.accounts import account_of


@click.group("export")
def cli() -> None:
    """For people who create machines their own way. Every export works offline."""


@cli.command("metadata")
@options.ROLE
@options.POOL
@click.option("--master", metavar="N", type=click.IntRange(1, 3), help="Which of three masters. Default: 1.")
@options.out("DIR", "Default: export/ROLE in the secrets folder.")
@common()
def metadata(run: Run, role: str, pool: str | None, master: int | None, out: Path | None) -> None:
    """Write a private file per metadata key, secrets included, and say what the instance needs."""
    build = run.build_of(role, pool, master)
    cluster, bundle = build.cluster, build.bundles[0]
    folder, keys = write_metadata(cluster, bundle, run.secrets_folder(cluster), out)
    group = group_of(cluster, bundle)
    files, needs = {key: str(folder / key) for key in keys}, needs_of(cluster, group)
    run.result.update(files=list(files.values()), needs=[need.what for need in needs], release_url=bundle.release_url)
    # gcloud splits at commas, unless the value starts by naming another separator.
    prefix, separator = ("^;;^", ";;") if "," in str(folder) else ("", ",")
    safe = {key: path for key, path in files.items() if not (group.is_master and key == SECRETS_KEY)}
    pairs = prefix + separator.join(f"{key}={path}" for key, path in safe.items())
    advice = "kube-secrets holds no key: the node proves who it is to a master."
    if role == "master" and cluster.uses_secret_manager:
        advice = "They hold no secret: run `inject` when the master has booted."
    elif role == "master":
        advice = (
            "kube-secrets opens the whole cluster, so the flag below leaves it out: run `inject` when the master has "
            "booted. If you do put it in the metadata, run `secrets scrub` afterwards."
        )
    elif cluster.master.external:
        advice = "kube-secrets is secret: delete it once it is used."
    run.say(f"Wrote {', '.join(files)} to {folder}. {advice}")
    run.say(f"  --metadata-from-file {shlex.quote(pairs)}\n\nThe instance needs:")
    run.say(f"  - an image of {cluster.os.name} that runs cloud-init")
    if group.pool and not cluster.master.external:
        name, account = f"{group.resource_name}-XXXX", account_of(cluster, group)
        run.say(f"  - a name like {name} and the account {account}, or else to be enrolled with `inject`")
    for need in needs:
        run.say(f"  - {need.what} ({need.create_flag})")
    run.say(f"\nRun `{run.command('stage')}` before it boots.")


@cli.command("gcloud")
@options.out("DIR", "Write DIR/create-NAME.sh, and do not print it.")
@common()
def gcloud(run: Run, out: Path | None) -> None:
    """Print the gcloud commands that create what up would. They hold no secret."""
    build = run.build()
    spec_options = [
        *(f"--config={path}" for path in run.spec_files),
        *(f"--set={override}" for override in run.overrides),
        *([f"--secrets={run.secrets_option}"] if run.secrets_option else []),
    ]
    run.result["script"] = script = gcloud_script(build, spec_options)
    if out is None:
        run.say(script.removesuffix("\n"))
        return
    path = out / f"create-{build.cluster.name}.sh"
    write_file(path, script.encode(), 0o755)
    run.result["files"] = [str(path)]
    run.say(f"Wrote {path}")


@cli.command("terraform")
@options.out("DIR", "The module.", "terraform")
@common()
def terraform(run: Run, out: Path) -> None:
    """Write a Terraform module of what up would create. It holds no secret."""
    build = run.build()
    run.result["files"] = [str(out / name) for name in write_terraform(out, build)]
    run.say(f"Wrote a module to {out}. It leaves out the bucket, whose backups must outlive a destroy. Next:")
    run.say(f"  {create_unless_there(build.cluster)}")
    run.say(f"  {run.command(*BUCKET_CHECK)}  # can machines read the bucket?\n  {run.command('stage')}")
    for variable, group in secrets_variables(build.cluster).items():
        export = run.command("export", "metadata", "--role", "node", "--pool", str(group.pool), "-o", "DIR")
        run.say(f"  {export}  # DIR/kube-secrets is var.{variable}")
    *others, last = (("inject", "--role", "master", "--instance", m.resource_name) for m in build.cluster.masters)
    # None of three is ready until all have their secrets.
    injects = [*(run.command(*words) for words in others), run.command(*last, "--wait")]
    terraform_in = shlex.join(["terraform", f"-chdir={out}"])
    run.say("\n  ".join([f"  {terraform_in} init", f"{terraform_in} apply", *injects]))
