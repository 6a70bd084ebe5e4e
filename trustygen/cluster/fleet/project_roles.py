"""The roles on the project that add-ons need of managed accounts. trustygen never writes the project's policy."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.spec.accounts import account_of, managed_account_id
from trustygen.compiler.spec.model import Cluster

_MACHINES = "compute.instanceAdmin.v1"
# What needs them, the roles of the machines that it runs on, and the roles in IAM.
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


def project_role_lines(cluster: Cluster) -> Iterator[str]:
    yield "The machines' accounts have no role on the project. For an add-on that needs one, run"
    yield f"  gcloud projects add-iam-policy-binding {cluster.gce.project} --member serviceAccount:ACCOUNT --role ROLE"
    for purpose, machine_roles, roles in _NEEDS:
        groups = (g for g in cluster.groups if g.role in machine_roles and managed_account_id(cluster, g))
        if accounts := dict.fromkeys(account_of(cluster, group) for group in groups):
            yield f"  {purpose}: {', '.join(f'roles/{role}' for role in roles)} for {', '.join(accounts)}"
    yield "Volumes and autoscaling also need roles/iam.serviceAccountUser on the nodes' accounts."
