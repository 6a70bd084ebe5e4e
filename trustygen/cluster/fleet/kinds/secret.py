"""The secret of gce.secrets: secret-manager, which holds the team's copy of the secrets folder."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trustygen.cluster.deploy.publish import push_team_copy, revision_in, team_secret_name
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
    mark,
)
from trustygen.cluster.gce.compute import last_part, metadata_of
from trustygen.cluster.gce.machine_metadata import History, is_reference
from trustygen.cluster.gce.secret_manager import SecretManager
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

_MARK = "trustygen"  # the annotation that holds it, as a secret has no description


class Secret(OptionalKind):
    collection, title, rank = "secrets", "secret", -2  # first: a folder that loses a race must not reach a master
    terraform_type = "google_secret_manager_secret"

    def is_in_spec(self, cluster: Cluster) -> bool:
        return cluster.uses_secret_manager

    def is_used_by(self, cluster: Cluster, machine: Json) -> bool:
        return History.read(metadata_of(machine)).team_copy or is_reference(metadata_of(machine))

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        if self.is_in_spec(inputs.cluster):
            yield self.new(inputs.cluster, team_secret_name(inputs.cluster), revision=inputs.secrets_revision)

    def find_live(self, session: Session) -> Iterator[Resource]:
        """Also those from which machines of trustygen 0.2 read their keys, so that `up` deletes them."""
        names = re.compile(re.escape(session.cluster.name) + "-(team|master|node|pool-.+)")
        for body in SecretManager(session.compute).secrets():
            if names.fullmatch(name := last_part(body["name"])):
                described = {**body, "name": name, "description": body.get("annotations", {}).get(_MARK, "")}
                yield Resource(self, self.path(session.cluster, name), described)

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        if body["revision"] not in (None, revision_in(found)):
            yield Difference("the team's copy of the secrets folder", self.update)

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
        self.update(session, resource)

    def update(self, session: Session, resource: Resource) -> None:
        assert session.secrets
        push_team_copy(session.compute, session.cluster, session.secrets)

    def delete(self, session: Session, resource: Resource) -> None:
        SecretManager(session.compute).delete(resource.name)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.ignore("revision")
        annotations = {_MARK: body["description"]}
        flags: Flags = {"description": None, "replication-policy": "automatic", "set-annotations": annotations}
        yield Command("secrets create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        """Declare an empty secret. `inject` fills it, so that no value is in the state."""
        body.ignore("revision")
        pushed = Block("lifecycle", ignore_changes=[Expression("version_aliases"), Expression("annotations")])
        yield module.block(resource, Block("replication", Block("auto")), pushed, name=None, secret_id=resource.name)


SECRET = Secret()


def is_team_copy(resource: Resource, cluster: Cluster) -> bool:
    return resource.kind == SECRET and resource.name == team_secret_name(cluster)
