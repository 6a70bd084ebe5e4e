"""Renders a tree from a pillar file and a grains file, with no spec."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trustygen.compiler.layout import MANIFESTS
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.salt_yaml import PlacedDict, read_mapping
from trustygen.compiler.saltbase.states import ManagedFile, managed_files
from trustygen.compiler.saltbase.tree import MAX_FILE_BYTES, open_tree
from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.text import decode_text

BAD_VARIABLES_FILE = Code(
    "bad-variables-file",
    cause="The file given to --pillar or --grains cannot be read, or its grains are those of the other role.",
    cure="Give a YAML mapping. The grain `roles` may be left out: it follows from --role.",
)

SALT_ROLES = {"master": "kubernetes-master", "node": "kubernetes-pool"}
TRUSTY_GRAINS = {"os": "Ubuntu", "os_family": "Debian", "oscodename": "trusty", "osrelease": "14.04"}


def render_role(tree: Path, role: str, pillar_file: Path | None, grains_file: Path | None) -> list[ManagedFile]:
    """What Salt would write to kubelet's manifest folder."""
    pillar, given = _read(pillar_file), _read(grains_file)
    # Salt finds the system's grains by itself, so a copy of /etc/salt/minion.d/grains.conf lacks them.
    own = given["grains"] if isinstance(given.get("grains"), PlacedDict) and len(given) == 1 else given
    grains: dict[str, Any] = {**TRUSTY_GRAINS, "roles": [SALT_ROLES[role]], **own}
    roles = grains["roles"] if isinstance(grains["roles"], list) else [grains["roles"]]
    if SALT_ROLES[role] not in roles and any(other in roles for other in SALT_ROLES.values()):
        message = f"these grains are not those of a {role}: roles lacks {SALT_ROLES[role]}"
        raise InputError(BAD_VARIABLES_FILE.error(message, own.origin("roles"), "change --role or --grains"))
    if SALT_ROLES[role] not in roles:
        grains["roles"] = [*roles, SALT_ROLES[role]]
    return managed_files(open_tree(tree), pillar, grains, (MANIFESTS,))


def _read(path: Path | None) -> PlacedDict:
    if path is None:
        return PlacedDict()
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(BAD_VARIABLES_FILE.error(f"cannot read {path}: {reason}")) from error
    text = decode_text(content, str(path), BAD_VARIABLES_FILE)
    return read_mapping(Rendered(str(path), text, text))
