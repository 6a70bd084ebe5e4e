from __future__ import annotations

from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cluster.secrets.kube_up import write_import
from trustygen.compiler.kubeenv.importer import convert_kube_envs
from trustygen.compiler.spec.load import DEFAULT_SPEC


@click.group("import")
def cli() -> None:
    """Turn another tool's description of a cluster into a spec."""


@cli.command("kube-env")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@click.option("--force", is_flag=True, help="Replace the spec, and credentials imported earlier.")
@common()
def kube_env(run: Run, files: tuple[Path, ...], force: bool) -> None:
    """Turn a kube-up cluster's kube-env into a spec that builds nodes for its master.

    Each FILE is the kube-env of a node or of the master, or what `gcloud compute instances describe` prints.
    It writes cluster.yaml, or the file that -c names, and puts the credentials in the secrets folder.
    Each --set goes into the spec, as in: --set kubernetes=1.9
    """
    if len(run.spec_files) > 1:
        raise click.UsageError("import writes one file; give -c once")
    if bad := [override for override in run.overrides if "=" not in override]:
        raise click.UsageError(f"--set takes KEY=VALUE, not {bad[0]}")
    spec = run.spec_files[0] if run.spec_files else DEFAULT_SPEC
    if spec.exists() and any(file.exists() and file.samefile(spec) for file in files):
        raise click.UsageError(f"-c names the spec to write, and {spec} is a kube-env to read")
    secrets = run.secrets_option or spec.parent / "secrets"
    imported = convert_kube_envs(files, run.overrides)
    run.note(imported.warnings)
    write_import(imported, spec, secrets, force=force)

    names = {role: sorted(named) for role, named in imported.credentials.items()}
    run.result.update(path=str(spec), secrets_folder=str(secrets), credentials=names)
    run.result["not_carried"] = [{"key": key, "reason": reason} for key, reason in imported.not_carried.items()]
    by_reason: dict[str, list[str]] = {}
    for key, reason in imported.not_carried.items():
        by_reason.setdefault(reason, []).append(key)
    run.say("Not carried over:")
    for reason, keys in by_reason.items():
        run.say(f"  {reason}:\n{click.wrap_text(', '.join(keys), 100, '    ', '    ')}")
    run.say(f"Wrote {spec}, and {sum(map(len, names.values()))} credentials to {secrets}.")
    run.say("Next: trustygen build" + ("" if spec == DEFAULT_SPEC else f" -c {spec}") + " --role node")
