"""The bucket, which is made if it is missing. It holds backups and may serve other clusters, so it is never deleted."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields, shell_words
from trustygen.cluster.fleet.model import Comparison, Inputs, Kind, Module, Resource, Session
from trustygen.cluster.gce.bucket_access import BucketPolicy
from trustygen.cluster.gce.compute import location_of, region_of
from trustygen.cluster.gce.storage import Storage, bucket_and_prefix
from trustygen.cluster.gce.transport import ApiError
from trustygen.compiler.spec.accounts import managed_account_id
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code

BUCKET_TAKEN = Code(
    "bucket-taken",
    cause="All projects share one space of bucket names, and this bucket is not shown to be yours: another project "
    "took the name first, or anybody may write to it.",
    cure="Choose another name in gce.bucket. If the bucket is yours, take away the public's right to write.",
)
_PRIVATE = {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"}


class Bucket(Kind):
    collection, title, scope, rank = "buckets", "bucket", "global", -5

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        yield self.of(inputs.cluster)

    def of(self, cluster: Cluster) -> Resource:
        name, region = bucket_and_prefix(cluster.gce.bucket or "")[0], region_of(location_of(cluster)[1])
        return Resource(self, f"buckets/{name}", {"name": name, "location": region, "iamConfiguration": _PRIVATE})

    def creation_details(self, resource: Resource, context: Comparison) -> Iterator[str]:
        cluster = context.cluster
        yield f"in {resource.body['location']}, private, with uniform access; `down` keeps it"
        if not all(managed_account_id(cluster, group) for group in cluster.groups):
            yield "accounts that `up` does not make get no grant on it; if one needs that, `up` stops with the command"

    def permissions(self, resource: Resource, action: str) -> list[str]:
        return ["storage.buckets.create"]

    def create(self, session: Session, resource: Resource) -> None:
        cluster, name = session.cluster, resource.name
        api = BucketPolicy(session.compute, Storage(cluster.gce.bucket or ""))
        try:
            api.call(f"create the bucket gs://{name}", "POST", "b", resource.body, project=api.project)
        except ApiError as error:
            if error.status != 409:
                raise
            # Our own, if a reply was lost or a colleague was faster.
            if not api.is_in_project():
                message = f"the name gs://{name} is taken, and not by {api.project}"
                origin = cluster.origin("gce", "bucket")
                raise InputError(BUCKET_TAKEN.error(message, origin, "choose another name")) from error

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.expect(iamConfiguration=_PRIVATE)
        flags = {"location": body["location"], "uniform-bucket-level-access": True, "public-access-prevention": True}
        yield Command("storage buckets create", f"gs://{body['name']}", flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> list[Block]:
        return []  # releases are staged before the first apply, and backups must outlive a destroy


BUCKET = Bucket()


def create_unless_there(cluster: Cluster) -> str:
    """The shell command that makes a missing bucket, for the exports."""
    bucket = BUCKET.of(cluster)
    (command,) = BUCKET.gcloud(bucket, Fields(bucket.body, set()))
    flags = " ".join(shell_words({**bucket.location(cluster), **command.flags}))
    is_there = f"gcloud storage buckets describe {command.name} >/dev/null 2>&1"
    return f"{is_there} || gcloud {command.verb} {command.name} {flags}"
