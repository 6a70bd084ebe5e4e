"""The machines' service accounts, with gce.iam: managed."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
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
from trustygen.cluster.gce.iam import Iam
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.accounts import account_address, account_id_for, account_of, managed_account_id
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

_MACHINES = "compute.instanceAdmin.v1"
# What needs roles on the project, the roles of the machines that it runs on, and the roles in IAM.
_NEEDS = (
    (
        "load balancers",
        ("master",),
        ("compute.viewer", "compute.loadBalancerAdmin", "compute.securityAdmin", _MACHINES),
    ),
    ("volumes", ("master",), ("compute.storageAdmin", _MACHINES)),
    ("autoscaling", ("master",), (_MACHINES,)),
    ("Cloud Logging and Monitoring", ("master", "node"), ("logging.logWriter", "monitoring.metricWriter")),
)


class Account(OptionalKind):
    collection, title, rank = "serviceAccounts", "account", -4
    terraform_type = "google_service_account"

    def is_in_spec(self, cluster: Cluster) -> bool:
        return bool(managed_accounts(cluster))

    def is_used_by(self, cluster: Cluster, machine: Json) -> bool:
        ours = role_accounts(cluster).values()
        return any(account.get("email") in ours for account in machine.get("serviceAccounts", ()))

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        for name in managed_accounts(inputs.cluster):
            yield self.new(inputs.cluster, name, email=account_address(inputs.cluster, name))

    def find_live(self, session: Session) -> list[Resource]:
        cluster, found = session.cluster, []
        wanted, adopted = managed_accounts(cluster), users_accounts(cluster)
        for body in Iam(session.compute).accounts():
            name = body["email"].partition("@")[0]
            body |= {"name": name}
            if name in wanted or body["email"] not in adopted:
                found.append(Resource(self, self.path(cluster, name), body))
        return found

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        body.ignore("email")  # it follows from the name
        if found.get("disabled"):
            text = f"it is disabled; run `gcloud iam service-accounts enable {found['email']}`"
            yield Difference(text, "refuse", ("gce", "iam"))

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        yield from (f"iam.serviceAccounts.{verb}" for verb in ("list", "get", action))

    def create(self, session: Session, resource: Resource) -> None:
        iam = Iam(session.compute)
        iam.create_account(resource.name, mark(session.cluster))
        if iam.account(resource.body["email"]).get("description") != mark(session.cluster):
            message = f"the {resource} exists, and `up` did not make it"
            raise InputError(NOT_OURS.error(message, hint="choose another name for the cluster"))

    def delete(self, session: Session, resource: Resource) -> None:
        Iam(session.compute).delete_account(resource.body["email"])

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.ignore("email")
        yield Command("iam service-accounts create", resource.name, {})

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        body.ignore("email")
        yield module.block(resource, name=None, account_id=resource.name)


ACCOUNT = Account()


def managed_accounts(cluster: Cluster) -> dict[str, Group]:
    """The ids of the accounts that `up` makes, each with one of the groups that use it."""
    return {name: group for group in cluster.groups if (name := managed_account_id(cluster, group))}


def role_accounts(cluster: Cluster) -> dict[str, str]:
    """The address of each role's account by its id, whether the spec asks for it or not."""
    ids = (account_id_for(cluster, role) for role in ("master", "node"))
    return {name: account_address(cluster, name) for name in ids}


def users_accounts(cluster: Cluster) -> set[str]:
    """The addresses that the spec names itself. `up` deletes none of them, even one that it once made."""
    named = {account_of(cluster, group) for group in cluster.groups if not managed_account_id(cluster, group)}
    return named - {account_address(cluster, name) for name in managed_accounts(cluster)}


def project_role_lines(cluster: Cluster) -> Iterator[str]:
    """The roles on the project that add-ons need. trustygen never writes the project's policy."""
    yield "The machines' accounts have no role on the project. For an add-on that needs one, run"
    yield f"  gcloud projects add-iam-policy-binding {cluster.gce.project} --member serviceAccount:ACCOUNT --role ROLE"
    for purpose, machine_roles, roles in _NEEDS:
        groups = (g for g in cluster.groups if g.role in machine_roles and managed_account_id(cluster, g))
        if accounts := dict.fromkeys(account_of(cluster, group) for group in groups):
            yield f"  {purpose}: {', '.join(f'roles/{role}' for role in roles)} for {', '.join(accounts)}"
    yield "Volumes and autoscaling also need roles/iam.serviceAccountUser on the nodes' accounts."
