"""`trustygen secrets`. Only the subcommands that call Google import its libraries."""

from __future__ import annotations

from pathlib import Path

import click

from trustygen.agent.base.keyring import ENCRYPTION, RENEW
from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cluster.secrets import revisions, rotation
from trustygen.cluster.secrets.fingerprint import fingerprint_path
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.status import certificates_of, check_expiry, check_privacy
from trustygen.cluster.secrets.store import init_secrets, renew_secrets
from trustygen.cluster.secrets.user import (
    BAD_SECRET,
    LARGEST_SECRET_BYTES,
    add_secret,
    groups_with,
    remove_secret,
)
from trustygen.cluster.secrets.value import JOIN_TOKENS
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.errors import InputError

_DELIVER = "Running machines get the change from the next `trustygen up` or `trustygen inject`."


@click.group("secrets")
def cli() -> None:
    """Make and look after the cluster's keys and kubeconfig, and your own secrets."""


@cli.command("init")
@common()
def init(run: Run) -> None:
    """Make the secrets, or add what the spec now needs.

    The CAs, the service-account key and the key for encrypt_secrets are made once and never overwritten. Commit
    the fingerprint file that appears beside the spec, and back up the secrets folder, which git ignores.
    """
    cluster = run.cluster()
    change = init_secrets(cluster, run.secrets_folder(cluster))
    folder, fingerprint_file = change.secrets.folder, fingerprint_path(cluster)
    run.result.update(_summary(change.secrets), created=change.created, written=list(change.written))
    if change.created:
        run.say(f"Made the secrets of {cluster.name} in {folder}. Git ignores that folder: back it up.")
        run.say(f"Commit {fingerprint_file}, which records the CA {change.secrets.fingerprint}.")
        run.say(f"Next: {run.command('up')}; or {run.command('stage')}, then trustygen inject")
    elif change.written:
        run.say(f"Wrote {', '.join(change.written)}. The CAs in {folder} are unchanged.")
        if ENCRYPTION in change.written:
            run.say(f"Back the folder up again: only that key can read the Secrets. {_DELIVER}")
    else:
        run.say(f"The secrets in {folder} are up to date.")


@cli.command("status")
@common()
def status(run: Run) -> None:
    """Show what expires when, and whether the secrets still fit the spec."""
    cluster = run.cluster()
    secrets = run.secrets(cluster, allow_stale=True)
    certificates = certificates_of(secrets)
    earlier_tokens = sum(len(secrets.files.get(name, b"").split()) for name in JOIN_TOKENS)
    imported = {role: list(files) for role in ("master", "node") if (files := secrets.imported(role))}
    run.result.update(_summary(secrets), earlier_join_tokens=earlier_tokens, imported=imported)
    run.result.update(user_secrets=sorted(secrets.user), encryption_key=ENCRYPTION in secrets.files)
    run.result["certificates"] = [
        {**vars(item), "names": [], "expires": item.expires.isoformat(), "days_left": item.days_left}
        for item in certificates
    ]
    if certificates:
        run.say(f"{secrets.folder} holds the CA {secrets.fingerprint}\n")
        run.say(f"{'CERTIFICATE':<26}{'EXPIRES':<12}{'DAYS':>5}  SUBJECT")
        for item in certificates:
            run.say(f"{item.name:<26}{item.expires:%Y-%m-%d}  {item.days_left:>5}  {item.subject}")
        run.say("\nMachines renew their own certificates, and commands that of admin.")
    if secrets.phase:
        run.say(f"Unfinished: {rotation.describe(secrets)}.")
    if earlier_tokens and cluster.kubernetes.has_saltbase:
        run.say(f"Join tokens of trustygen 0.2 that stay valid until `up` has replaced all nodes: {earlier_tokens}")
    for role, names in imported.items():
        run.say(f"Imported for each {role}: {', '.join(names)}")
    for name in secrets.user:
        run.say(f"Your secret {name} goes to: {', '.join(groups_with(cluster, name)) or 'no machine'}")
    if ENCRYPTION in secrets.files:
        run.say("The key for encrypt_secrets does not expire.")
    findings = check_expiry(cluster, secrets) + check_privacy(secrets)
    run.note(findings + secrets.check_complete(cluster, cluster.groups))


@cli.command("add")
@click.argument("name")
@click.argument("file", type=options.PATH)
@common()
def add(run: Run, name: str, file: Path) -> None:
    """Store FILE, or with - standard input, as your own secret NAME.

    An entry of `files` with `secret: NAME` puts it on machines. Adding a name again replaces its content.
    """
    cluster = run.cluster()
    try:
        with click.open_file(file, "rb") as stream:
            content = stream.read(LARGEST_SECRET_BYTES + 1)
    except OSError as error:
        # The path is not echoed: it may be the secret itself, given in place of a file.
        hint = "give the path of a file that holds the secret, or - for standard input"
        raise InputError(BAD_SECRET.error(f"cannot read the secret's file: {error.strerror}", hint=hint)) from error
    folder, groups = run.secrets_folder(cluster), groups_with(cluster, name)
    replaced = add_secret(cluster, folder, name, content)
    run.result.update(secrets_folder=str(folder), name=name, replaced=replaced, groups=groups)
    run.say(f"{'Replaced' if replaced else 'Stored'} the secret {name} in {folder}.")
    if groups:
        run.say(f"It goes to: {', '.join(groups)}. {_DELIVER}")
    else:
        run.say(f"To put it on machines, add to the spec:\n  files:\n    - {{path: /etc/{name}, secret: {name}}}")


@cli.command("remove")
@click.argument("name")
@common()
def remove(run: Run, name: str) -> None:
    """Delete your own secret NAME from the secrets folder.

    The spec must no longer name it. Machines lose it at the next up or inject.
    """
    cluster = run.cluster()
    folder = run.secrets_folder(cluster)
    remove_secret(cluster, folder, name)
    run.result.update(secrets_folder=str(folder), name=name)
    run.say(f"Removed the secret {name} from {folder}.")


@cli.command("renew")
@click.option("--forget-tokens", is_flag=True, help="Drop any join tokens that the folder still holds.")
@common()
def renew(run: Run, forget_tokens: bool) -> None:
    """Replace every certificate now, without waiting for the machines to renew them.

    The CAs stay, so the earlier certificates work until they expire. After a leak, use `secrets rotate`.
    """
    cluster = run.cluster()
    change = renew_secrets(cluster, run.secrets_folder(cluster), forget_tokens=forget_tokens)
    expires = min(item.expires for item in certificates_of(change.secrets))
    run.result.update(_summary(change.secrets), written=list(change.written), expires=expires.isoformat())
    run.say(f"Renewed {change.secrets.kubeconfig_path} until {expires:%Y-%m-%d}.")
    run.say(f"{_DELIVER} Inject the master first.")
    run.note(check_expiry(cluster, change.secrets))


@cli.command("rotate")
@common()
def rotate(run: Run) -> None:
    """Begin to replace every key. The next up carries that to the end, while the cluster serves.

    With inject, run this again after each step that it names. It goes on only when the machines are ready.
    """
    cluster = run.cluster()
    secrets = run.secrets(cluster, allow_stale=True)
    if secrets.phase:
        from trustygen.cluster.deploy.rotation import advance_if_ready
        from trustygen.cluster.gce.compute import compute_for

        secrets = advance_if_ready(compute_for(cluster), cluster, secrets)
    else:
        secrets = rotation.begin_rotation(cluster, secrets.folder)
    run.result.update(_summary(secrets), user_secrets=list(secrets.user))
    if not secrets.phase:
        run.say("\n".join(rotation.rotation_advice(cluster, secrets)))
        return
    whom = "each master and then each node" if secrets.phase == RENEW else "each master"
    run.say(f"In {secrets.folder} {rotation.describe(secrets)}.")
    run.say(f"Next: {run.command('up')}, which goes on to the end.")
    run.say(f"With machines of your own: `inject --wait` for {whom}, then {run.command('secrets', 'rotate')}")
    if secrets.user:
        run.say(f"It cannot replace your own secrets, which you change with `secrets add`: {', '.join(secrets.user)}.")


@cli.command("pull")
@common()
def pull(run: Run) -> None:
    """Make the secrets folder, or bring it up to date, from a running master or from Secret Manager.

    A master seals its copy to the caller, who must be allowed to set its metadata. It never overwrites a change of
    yours that the copy lacks.
    """
    from trustygen.cluster.fleet.pull import pull_secrets

    cluster = run.cluster()
    folder = run.secrets_folder(cluster)
    secrets, outcome = pull_secrets(cluster, folder, run.progress)
    run.result.update(_summary(secrets), outcome=outcome, changed=outcome in ("created", "updated"))
    sentences = {
        "created": f"Made {folder} from the cluster's copy.",
        "updated": f"Brought {folder} up to date.",
        "current": f"{folder} is up to date.",
        "ahead": f"{folder} has a change that the cluster's copy lacks. `up` shares it.",
    }
    run.say(sentences[outcome])


@cli.command("push")
@common(remote=True)
def push(run: Run) -> None:
    """Store the team's copy in Secret Manager, as up does.

    It is refused if a colleague's change came first. No machine changes until up or inject.
    """
    from trustygen.cluster.deploy.publish import push_team_copy, team_secret_name
    from trustygen.cluster.gce.compute import compute_for

    cluster = run.cluster()
    secrets = run.secrets(cluster)
    names = [team_secret_name(cluster)] * push_team_copy(compute_for(cluster), cluster, secrets, dry_run=run.dry_run)
    run.result.update(changed=bool(names), secrets=names)
    verb = "Would update" if run.dry_run else "Updated"
    run.say(f"{verb} {', '.join(names)} in Secret Manager." if names else "Secret Manager is up to date.")


@cli.command("supersede")
@click.argument("revision")
@common()
def supersede(run: Run, revision: str) -> None:
    """Let this folder replace REVISION, a change that it lacks, as when the newest copy is lost.

    The next up, inject or push then discards that change.
    """
    cluster = run.cluster()
    folder = run.secrets_folder(cluster)
    revisions.supersede(cluster, folder, revision)
    run.result.update(secrets_folder=str(folder), superseded=revision)
    run.say(f"{folder} now counts as newer than {revision}. {_DELIVER}")


@cli.command("scrub")
@click.option("--instance", metavar="NAME", help="The master's instance. Default: each master, by its usual name.")
@common(remote=True)
def scrub(run: Run, instance: str | None) -> None:
    """Remove the secrets of `export metadata` from the master's metadata.

    It refuses unless the master reports that its disk holds exactly those secrets.
    """
    from trustygen.cluster.deploy import scrub as scrubbing
    from trustygen.cluster.gce.compute import compute_for

    cluster = run.cluster()
    secrets = run.secrets(cluster, allow_stale=True)
    further = [] if instance else [master.resource_name for master in cluster.masters[1:]]
    names, compute = [instance or scrubbing.default_master_name(cluster), *further], compute_for(cluster)
    changed = False
    for name in names:
        removed = scrubbing.scrub(compute, cluster, secrets, name, dry_run=run.dry_run, progress=run.progress)
        changed |= removed
        run.result.update(instance=names[0], changed=changed)
        if removed:
            verb = "Would remove" if run.dry_run else "Removed"
            run.say(f"{verb} {SECRETS_KEY} from the metadata of {name}; its disk holds the secrets.")
        else:
            run.say(f"The metadata of {name} holds no {SECRETS_KEY}.")


def _summary(secrets: Secrets) -> dict[str, str | None]:
    kubeconfig = str(secrets.kubeconfig_path) if secrets.fingerprint else None
    summary = {"secrets_folder": str(secrets.folder), "fingerprint": secrets.fingerprint, "kubeconfig": kubeconfig}
    return summary | {"rotation": secrets.phase or None}
