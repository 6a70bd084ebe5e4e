"""Runs the checks of each entry under `files`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from trustygen.compiler.checks.user_files.host_settings import check_host_setting
from trustygen.compiler.checks.user_files.json_files import check_json
from trustygen.compiler.checks.user_files.services import check_service_file
from trustygen.compiler.checks.user_files.system_paths import check_system_path
from trustygen.compiler.layout import SCRIPTS
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Finding

_LARGEST_CONFIGURATION = 1 << 18  # a larger file is not searched for the paths of others


def check_user_files(cluster: Cluster, plan: Plan, entries: Iterable[File]) -> Iterator[Finding]:
    small = {file.path: file for file in plan.files if len(file.content) <= _LARGEST_CONFIGURATION}
    for file in entries:
        if refusals := list(check_system_path(file)):
            yield from refusals
            continue
        path = file.path.encode()
        naming = [other for other in small.values() if other is not file and path in other.content]
        yield from check_json(file, bool(naming))
        readers = [other for other in naming if other.origin or not other.path.startswith(SCRIPTS)]
        yield from check_host_setting(file, bool(readers))
        yield from check_service_file(file, small, cluster.os.init)
