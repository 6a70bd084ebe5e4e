"""A managed account's role on folders of the bucket: one binding, whose condition carries the mark."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from trustygen.agent.backup.history import folder_of
from trustygen.cluster.fleet.forms import Block, Command, Fields, free_text
from trustygen.cluster.fleet.kinds.account import ACCOUNT, managed_accounts, users_accounts
from trustygen.cluster.fleet.model import Comparison, Inputs, Module, OptionalKind, Resource, Session
from trustygen.cluster.gce.bucket_access import BucketPolicy
from trustygen.cluster.gce.storage import VIEWER_ROLE, WRITER_ROLE, Storage, bucket_and_prefix
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.accounts import account_address
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster


class FolderGrant(NamedTuple):
    purpose: str
    role: str
    prefixes: tuple[str, ...]  # of objects' names, under the bucket's own
    may_list: bool = False  # IAM can allow that only for the whole bucket


def folder_grants(cluster: Cluster, group: Group) -> Iterator[FolderGrant]:
    """All that a group's managed account may do in the bucket."""
    yield FolderGrant("releases", VIEWER_ROLE, ("releases/", "artifacts/"))
    if group.is_master and cluster.backup:
        shared = folder_of(cluster.name)
        # A master that still runs trustygen 0.2 backs up into the shared folder, under names that begin with a year.
        own = folder_of(cluster.name, cluster.gce.project or ""), f"{shared}20"
        yield FolderGrant("backups", WRITER_ROLE, own, may_list=True)
        yield FolderGrant("restores", VIEWER_ROLE, (shared,))


class Grant(OptionalKind):
    collection, title, rank = "bucketGrants", "grant", -3
    terraform_type = "google_storage_bucket_iam_member"
    update_method = "PUT"

    def is_in_spec(self, cluster: Cluster) -> bool:
        return ACCOUNT.is_in_spec(cluster)

    def is_used_by(self, cluster: Cluster, machine: Json) -> bool:
        return ACCOUNT.is_used_by(cluster, machine)

    def path(self, cluster: Cluster, *name: str, group: Group | None = None) -> str:
        return "/".join(("buckets", bucket_and_prefix(cluster.gce.bucket or "")[0], self.collection, *name))

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        for account, group in managed_accounts(cluster).items():
            member = f"serviceAccount:{account_address(cluster, account)}"
            for grant in folder_grants(cluster, group):
                expression = _expression(cluster, grant)
                # Another folder is another grant, so machines keep the old one until they are replaced.
                digest = hashlib.sha256(f"{member} {grant.role} {expression}".encode()).hexdigest()[:6]
                name = f"{account}-{grant.purpose}-{digest}"
                yield self.new(cluster, name, role=grant.role, members=[member], expression=expression)

    def find_live(self, session: Session) -> Iterator[Resource]:
        cluster = session.cluster
        # A cluster of the same name in another project may share the bucket, and has the same mark.
        domain, adopted = account_address(cluster, ""), users_accounts(cluster)
        for binding in policy_of(session).bindings():
            condition = binding.get("condition", {})
            accounts = {member.partition(":")[2] for member in binding["members"] if domain in member}
            if (name := condition.get("title")) and accounts - adopted:
                yield Resource(self, self.path(cluster, name), {**binding, **condition, "name": name})

    def creation_details(self, resource: Resource, context: Comparison) -> Iterator[str]:
        yield f"{resource.body['role']} on folders of {context.cluster.gce.bucket}"

    def permissions(self, resource: Resource, action: str) -> list[str]:
        return []  # they are on the bucket, not on the project

    def create(self, session: Session, resource: Resource) -> None:
        policy_of(session).edit(lambda bindings: _with(resource, _without(resource, bindings)))

    update = create

    def delete(self, session: Session, resource: Resource) -> None:
        policy_of(session).edit(lambda bindings: _without(resource, bindings))

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        condition = {"title": resource.name, "description": body["description"], "expression": body["expression"]}
        flags = {
            "description": None,
            "member": body["members"],
            "role": body["role"],
            "condition": free_text(condition),
        }
        yield Command("storage buckets add-iam-policy-binding", f"gs://{resource.path.split('/')[1]}", flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        (member,) = body["members"]
        yield module.block(
            resource,
            Block("condition", title=resource.name, expression=body["expression"]),
            name=None,
            project=None,
            bucket=resource.path.split("/")[1],
            role=body["role"],
            member=module.account(member.removeprefix("serviceAccount:"), "member"),
        )


GRANT = Grant()


def policy_of(session: Session) -> BucketPolicy:
    return BucketPolicy(session.compute, Storage(session.cluster.gce.bucket or ""))


def _expression(cluster: Cluster, grant: FolderGrant) -> str:
    bucket, prefix = bucket_and_prefix(cluster.gce.bucket or "")
    root = f"projects/_/buckets/{bucket}"
    terms = [f"resource.name.startsWith({json.dumps(f'{root}/objects/{prefix}{start}')})" for start in grant.prefixes]
    return " || ".join([*terms, *([f"resource.name == {json.dumps(root)}"] if grant.may_list else [])])


def _with(grant: Resource, bindings: list[Json]) -> list[Json]:
    body = grant.body
    condition = {"title": grant.name, "description": body["description"], "expression": body["expression"]}
    return [*bindings, {"role": body["role"], "members": body["members"], "condition": condition}]


def _without(grant: Resource, bindings: list[Json]) -> list[Json]:
    return [item for item in bindings if item.get("condition", {}).get("title") != grant.name]
