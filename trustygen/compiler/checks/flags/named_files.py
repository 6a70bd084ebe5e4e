"""Checks that a component can reach and parse the files that its flags name, and knows their API version."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.compiler import layout
from trustygen.compiler.checks.flags.programs import Program, flag_origin
from trustygen.compiler.flagtables.named_files import FILE_KINDS
from trustygen.compiler.layout import is_within
from trustygen.compiler.plan.document import read_documents
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

FILE_OUT_OF_REACH = Code(
    "file-out-of-reach",
    cause="A flag names a file that the component's pod does not mount, or that nothing puts on the machine.",
    cure="Add it with `files`, under /etc/kubernetes for the control plane. If the image holds it, waive the finding.",
)
UNREADABLE_CONFIG = Code(
    "unreadable-config",
    cause="A flag names a file that is not YAML, or whose apiVersion this version of the component does not have.",
    cure="Mend the file. The hint lists the versions that the component reads.",
)

_NAMES_A_FILE = re.compile(r"(.*-)?(file|cafile|certfile|keyfile|config|kubeconfig)")
_WRITTEN_OR_OPTIONAL = ("log-file", "boot-id-file", "machine-id-file", "lock-file")


def check_named_files(program: Program, plan: Plan) -> Iterator[Finding]:
    known = program.table.flags if program.table else {}
    for name, values in program.cluster.components[program.component].flags.items():
        is_written = name in _WRITTEN_OR_OPTIONAL or (program.component, name) == ("kubelet", "kubeconfig")
        if name in known and _NAMES_A_FILE.fullmatch(name) and not is_written:
            for path in (posixpath.normpath(value) for value in values if value.startswith("/")):
                yield from _check_reach(program, plan, name, path)
        if name in FILE_KINDS.get(program.component, {}) and (file := named_file(program, plan, name)):
            yield from _check_content(program, name, file)


def named_file(program: Program, plan: Plan, flag: str) -> File | None:
    """The user's file that a flag names, unless it is a secret."""
    paths = [posixpath.normpath(setting.literal or ".") for setting in program.named(flag)][-1:]
    return next((file for file in plan.files if file.path in paths and file.origin), None)


def content_of(file: File) -> Mapping[str, Any]:
    """Parse the file's first YAML document. Raises InputError if it is not YAML."""
    text = file.content.decode("utf-8-sig", errors="replace")
    documents = read_documents(Rendered(file.path, text, text))
    return documents[0].data if documents and isinstance(documents[0].data, Mapping) else {}


def _check_reach(program: Program, plan: Plan, flag: str, path: str) -> Iterator[Finding]:
    origin, mounts = flag_origin(program.cluster, program.component, flag), program.mounts
    supplied = {file.path for files in (plan.files, program.cluster.secret_files(plan.group)) for file in files}
    if mounts is not None and not is_within(path, *mounts):
        message = f"{program.component}'s pod does not mount {path}, which --{flag} names"
        yield FILE_OUT_OF_REACH.warning(message, origin, f"it mounts {', '.join(mounts) or 'nothing'}")
    elif path.startswith("/etc/kubernetes/") and not path.startswith(f"{layout.PKI}/") and path not in supplied:
        message = f"--{flag} names {path}, which is not among the files of {plan.role} machines"
        yield FILE_OUT_OF_REACH.warning(message, origin, "add it under `files`")


def _check_content(program: Program, flag: str, file: File) -> Iterator[Finding]:
    origin, source = flag_origin(program.cluster, program.component, flag), f"the file is from {file.origin}"
    try:
        content = content_of(file)
    except InputError as error:
        place, problem = error.findings[0].origin, error.findings[0].message.partition("YAML: ")[2]
        message = f"{program.component} cannot parse line {place and place.line} of {file.path}: {problem}"
        yield UNREADABLE_CONFIG.error(message, origin, source)
        return
    versions = program.table.file_versions.get(flag) if program.table else None
    kind, written = FILE_KINDS[program.component][flag].kind, str(content.get("apiVersion") or "")
    if versions and written and content.get("kind") == kind and written.rpartition("/")[2] not in versions:
        message = f"{program} has no {kind} of apiVersion {written}, as in {file.path}"
        yield UNREADABLE_CONFIG.error(message, origin, f"it has {', '.join(versions)}; {source}")
