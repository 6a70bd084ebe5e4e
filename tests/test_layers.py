"""Every package and module has a place in one import order."""

import ast
import sys
from pathlib import Path

import pytest

import trustygen

PACKAGE = Path(trustygen.__file__).parent
# Each may import only those before it.
ORDER = [
    *("agent", "records"),
    *("version", "findings", "errors", "code_index", "wording", "progress", "redaction", "quoting", "atomic"),
    *("data_folders", "targets", "layout", "downloads", "known_bad", "yaml_composer"),
    *("spec", "saltbase", "plan", "emit", "flagtables", "checks", "pipeline"),
    *("secrets", "kubeenv", "pack", "gce", "mirror", "deep"),
    *("kube", "status", "verify", "deploy", "fleet", "backup", "localcloud", "rehearse"),
    *("api", "__init__", "cli", "__main__"),
]


def imports_of(part):
    """Each imported name in full, with the file that imports it. Imports inside functions count too."""
    for path in [*PACKAGE.glob(f"{part}.py"), *(PACKAGE / part).rglob("*.py")]:
        package = ["trustygen", *path.relative_to(PACKAGE).parts[:-1]]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) - node.level + 1] if node.level else []
                base += node.module.split(".") if node.module else []
                yield from ((path, [*base, alias.name]) for alias in node.names)


def test_everything_has_a_place():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} <= set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_nothing_imports_what_comes_later(part):
    allowed = ORDER[: ORDER.index(part) + 1]
    ours = [
        (path, name[1] if name[1:] and name[1] in ORDER else "__init__")
        for path, name in imports_of(part)
        if name[0] == "trustygen"
    ]
    assert [(str(path.relative_to(PACKAGE)), name) for path, name in ours if name not in allowed] == []


def test_the_agent_needs_only_the_standard_library():
    outside = {name[0] for _, name in imports_of("agent") if name[:2] != ["trustygen", "agent"]}
    assert outside <= sys.stdlib_module_names
