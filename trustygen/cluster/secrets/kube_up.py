"""Writes what `import kube-env` has converted: the spec and kube-up's credentials, both or neither."""

from __future__ import annotations

import os
from pathlib import Path

from trustygen.atomic import new_file
from trustygen.cluster.secrets.store import import_secrets
from trustygen.compiler.kubeenv.importer import Imported
from trustygen.compiler.spec.starter import SPEC_EXISTS
from trustygen.errors import InputError


def write_import(imported: Imported, spec: Path, secrets: Path, *, force: bool = False) -> None:
    if os.path.lexists(spec) and not force:
        hint = "pass --force to replace it, or name another file with -c"
        raise InputError(SPEC_EXISTS.error(f"{spec} already exists; it is unchanged", hint=hint))
    with new_file(spec) as stream:  # which takes its place only once the secrets are stored
        stream.write(imported.text.encode(errors="replace"))
        import_secrets(secrets, imported.credentials, overwrite=force)
