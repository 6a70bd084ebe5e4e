"""The secrets of gce.secrets: secret-manager. Machines read their audience's, and people read the team's copy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from trustygen.cluster.deploy.publish import push_team_copy, revision_in
from trustygen.cluster.fleet.forms import Block, Command, Expression, Fields, Flags
from trustygen.cluster.fleet.model import (
    NOT_OURS,
    Comparison,
    Difference,
    Inputs,
    Module,
    OptionalKind,
    Resource,
    Session,
    difference,
    mark,
)
from trustygen.cluster.gce.compute import last_part, metadata_of
from trustygen.cluster.gce.secret_manager import ACCESSOR_ROLE, SecretManager, parts_of
from trustygen.cluster.gce.transport import Json
from trustygen.cluster.secrets.reference import TEAM, referenced_digest, secret_id
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.spec.accounts import account_of, audience_of
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

_MARK = "trustygen"  # the annotation that holds it, as a secret has no description


class _Secret(OptionalKind):
    collection, title = "secrets", "secret"
    terraform_type = "google_secret_manager_secret"

    def is_in_spec(self, cluster: Cluster) -> bool:
        return cluster.uses_secret_manager

    def is_used_by(self, cluster: Cluster, machine: Json) -> bool:
        return referenced_digest(metadata_of(machine).get(SECRETS_KEY)) is not None

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        yield from (f"secretmanager.secrets.{verb}" for verb in ("list", "get", action))
        if action != "delete":
            yield "secretmanager.secrets.update"
            yield from (f"secretmanager.versions.{verb}" for verb in ("add", "list", "destroy"))

    def create(self, session: Session, resource: Resource) -> None:
        client, annotations = SecretManager(session.compute), {_MARK: mark(session.cluster)}
        is_new = client.create(resource.name, {"replication": {"automatic": {}}, "annotations": annotations})
        if not is_new and (client.find(resource.name) or {}).get("annotations", {}).get(_MARK) != annotations[_MARK]:
            message = f"the {resource} exists, and `up` did not make it"
            raise InputError(NOT_OURS.error(message, hint="choose another name for the cluster"))

    def delete(self, session: Session, resource: Resource) -> None:
        SecretManager(session.compute).delete(resource.name)

    def _found(self, cluster: Cluster, body: Json, **more: object) -> Resource:
        name, description = last_part(body["name"]), body.get("annotations", {}).get(_MARK, "")
        return Resource(self, self.path(cluster, name), {**body, "name": name, "description": description, **more})

    def _gcloud_creation(self, resource: Resource, body: Fields) -> Command:
        annotations = {_MARK: body["description"]}
        flags: Flags = {"description": None, "replication-policy": "automatic", "set-annotations": annotations}
        return Command("secrets create", resource.name, flags)

    def _terraform_secret(self, resource: Resource, module: Module) -> Block:
        """Declare an empty secret. `secrets push` fills it, so that no value is in the state."""
        pushed = Block("lifecycle", ignore_changes=[Expression("version_aliases"), Expression("annotations")])
        return module.block(resource, Block("replication", Block("auto")), pushed, name=None, secret_id=resource.name)


class TeamSecret(_Secret):
    rank = -2  # before any machine's: a folder that loses a race with a colleague's must not reach one

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        if self.is_in_spec(inputs.cluster):
            yield self.new(inputs.cluster, secret_id(inputs.cluster, TEAM), revision=inputs.secrets_revision)

    def find_live(self, session: Session) -> list[Resource]:
        body = SecretManager(session.compute).find(secret_id(session.cluster, TEAM))
        return [self._found(session.cluster, body)] if body else []

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        if body["revision"] not in (None, revision_in(found)):
            yield Difference("the team's copy of the secrets folder", _push)

    def create(self, session: Session, resource: Resource) -> None:
        super().create(session, resource)
        _push(session, resource)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.ignore("revision")
        yield self._gcloud_creation(resource, body)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        body.ignore("revision")
        yield self._terraform_secret(resource, module)


class MachineSecret(_Secret):
    rank = -1

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        for name, groups in _groups_by_secret(cluster).items() if self.is_in_spec(cluster) else ():
            readers = sorted({f"serviceAccount:{account_of(cluster, group)}" for group in groups})
            digest = referenced_digest(inputs.metadata[groups[0].name].get(SECRETS_KEY))
            yield self.new(cluster, name, readers=readers, digest=digest)

    def find_live(self, session: Session) -> list[Resource]:
        client, cluster = SecretManager(session.compute), session.cluster
        names = re.compile(re.escape(cluster.name) + "-(master|node|pool-.+)")
        return [
            self._found(cluster, body, readers=client.readers(name) if _MARK in body.get("annotations", {}) else [])
            for body in client.secrets()
            if names.fullmatch(name := last_part(body["name"]))
        ]

    def creation_details(self, resource: Resource, context: Comparison) -> Iterator[str]:
        yield f"read by {', '.join(member.partition(':')[2] for member in resource.body['readers'])}"

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        yield from difference("readers", found.get("readers"), body["readers"], _set_readers)
        if body["digest"] and not parts_of(found, body["digest"]):
            yield Difference("a new value (masked)", _store)

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        yield from super().permissions(resource, action)
        yield "secretmanager.secrets.getIamPolicy"
        if action == "create":
            yield "secretmanager.secrets.setIamPolicy"

    def create(self, session: Session, resource: Resource) -> None:
        super().create(session, resource)
        _set_readers(session, resource)
        _store(session, resource)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.ignore("digest")
        yield self._gcloud_creation(resource, body)
        for member in body["readers"]:
            yield Command("secrets add-iam-policy-binding", resource.name, {"member": member, "role": ACCESSOR_ROLE})

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        body.ignore("digest")
        yield self._terraform_secret(resource, module)
        yield Block(
            f'resource "google_secret_manager_secret_iam_binding" "{module.label(resource)}"',
            secret_id=module.link(resource.path, "id"),
            role=ACCESSOR_ROLE,
            members=[module.account(member.partition(":")[2], "member") for member in body["readers"]],
        )


TEAM_SECRET, MACHINE_SECRET = TeamSecret(), MachineSecret()


def _groups_by_secret(cluster: Cluster) -> Mapping[str, list[Group]]:
    groups: dict[str, list[Group]] = {}
    for group in cluster.groups:
        groups.setdefault(secret_id(cluster, audience_of(cluster, group)), []).append(group)
    return groups


def _push(session: Session, secret: Resource) -> None:
    assert session.secrets
    push_team_copy(SecretManager(session.compute), session.cluster, session.secrets)


def _set_readers(session: Session, secret: Resource) -> None:
    is_managed = session.cluster.gce.iam == "managed"
    SecretManager(session.compute).set_readers(secret.name, secret.body["readers"], expects_new_accounts=is_managed)


def _store(session: Session, secret: Resource) -> None:
    assert session.secrets
    group = _groups_by_secret(session.cluster)[secret.name][0]
    SecretManager(session.compute).store(secret.name, session.secrets.value_for(session.cluster, group).encode())
