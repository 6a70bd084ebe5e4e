"""Makes a plan's bundle, whose cloud-config and release tarball carry one list of files, and reads one back."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
import zlib
from functools import partial

from trustygen.compiler.emit.archive import tar_gz
from trustygen.compiler.emit.autoscaler import autoscaler_env_vars
from trustygen.compiler.emit.bundle import Bundle, Deferred
from trustygen.compiler.emit.cloud_config import cloud_config
from trustygen.compiler.emit.files import machine_files
from trustygen.compiler.emit.jobs import restarts_column
from trustygen.compiler.layout import JOB_TABLE, MASTER_GROUP, node_group_name, unit_path, user_command_path
from trustygen.compiler.plan.model import Artifact, File, Plan
from trustygen.compiler.quoting import json_file
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, require_format
from trustygen.findings import Code, Origin

DAMAGED_BUILD = Code(
    "damaged-build",
    cause="An earlier build is incomplete, or was changed afterwards.",
    cure="Build again.",
)

RELEASE_FORMAT = 1
_ID_LENGTH = 16  # machine/releases.sh checks ids the same way


def make_bundle(cluster: Cluster, plan: Plan) -> Bundle:
    files = machine_files(cluster, plan)
    file_list = _file_list(files)
    release_id = hashlib.sha256(file_list).hexdigest()[:_ID_LENGTH]
    title = f"For {plan.name} of {cluster.name}, Kubernetes {cluster.kubernetes} on {cluster.os.name}"
    replacing = {file.path for file in cluster.files if plan.group.gets(file) and not file.secret}
    jobs = [job.name for job in plan.jobs if job.user]
    of_jobs = {path for job in jobs for path in (unit_path(cluster.os.init, job), user_command_path(job), JOB_TABLE)}
    user_data, release_only = cloud_config(title, cluster.os.init, release_id, files, replacing, of_jobs)
    description = {
        "format": RELEASE_FORMAT,
        "id": release_id,
        "cluster": cluster.name,
        "project": cluster.gce.project,  # clusters of one name may share a bucket, and must not share a release
        "role": plan.role,
        "group": plan.name,
        "pool": plan.pool,
        "release_only": release_only,
        "kubernetes": str(cluster.kubernetes),
        "artifacts": [{"kind": item.kind, "digest": item.digest, "urls": item.urls} for item in plan.artifacts],
    }
    return Bundle(
        cluster=cluster.name,
        project=cluster.gce.project,
        role=plan.role,
        name=plan.name,
        pool=plan.pool,
        kubernetes=str(cluster.kubernetes),
        bucket=cluster.gce.bucket,
        autoscaler_env_vars=autoscaler_env_vars(plan),
        release_id=release_id,
        files=files,
        artifacts=plan.artifacts,
        deferred_cloud_config=user_data,
        release_only=release_only,
        deferred_release=Deferred(partial(_release, json_file(description), file_list, user_data, files)),
    )


def _release(description: bytes, file_list: bytes, user_data: Deferred, files: tuple[File, ...]) -> bytes:
    return tar_gz(
        [
            ("release.json", description, 0o644),
            ("files.list", file_list, 0o644),
            ("cloud-config.yaml", bytes(user_data), 0o644),
            *((f"files{file.path}", file.content, file.mode) for file in files),
        ]
    )


def _file_list(files: tuple[File, ...]) -> bytes:
    """A line per file: its digest, its mode, what restarts when it changes, and its path."""
    lines = (
        f"{hashlib.sha256(f.content).hexdigest()} {f.mode:04o} {restarts_column(f.restarts)} {f.path}\n" for f in files
    )
    return f"# trustygen-files {RELEASE_FORMAT}\n{''.join(lines)}".encode()


def read_release(release: bytes, bucket: str | None, name: str = "release.tar.gz") -> Bundle:
    """The bundle that a release tarball came from. `name` is what errors call it."""
    try:
        with tarfile.open(fileobj=io.BytesIO(release), mode="r:gz") as archive:
            members = {m.name: (stream.read(), m.mode) for m in archive if (stream := archive.extractfile(m))}
        description = json.loads(members["release.json"][0])
        require_format("this release", description["format"], RELEASE_FORMAT, Origin(name))
        pool = description["pool"]
        rows = (line.split(" ", 3) for line in members["files.list"][0].decode().split("\n")[1:-1])
        restarts = {path: () if names == "-" else tuple(names.split(",")) for _, _, names, path in rows}
        files = {name.removeprefix("files"): member for name, member in members.items() if name.startswith("files/")}
        return Bundle(
            cluster=description["cluster"],
            project=description.get("project"),
            # The first releases record only the pool.
            role=description.get("role", "node" if pool else "master"),
            name=description.get("group", node_group_name(pool) if pool else MASTER_GROUP),
            pool=pool,
            release_only=tuple(description.get("release_only", ())),
            kubernetes=description["kubernetes"],
            bucket=bucket,
            release_id=description["id"],
            files=tuple(File(path, *member, restarts=restarts.get(path, ())) for path, member in files.items()),
            artifacts=tuple(Artifact(a["kind"], a["digest"], tuple(a["urls"])) for a in description["artifacts"]),
            deferred_cloud_config=Deferred.joining(members["cloud-config.yaml"][0]),
            deferred_release=Deferred.joining(release),
        )
    except (tarfile.TarError, zlib.error, EOFError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(DAMAGED_BUILD.error("this is not a release of trustygen's", Origin(name))) from error
