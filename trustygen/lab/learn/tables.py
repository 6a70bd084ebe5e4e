"""Makes flag tables from a folder of binaries."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from trustygen.atomic import write_files
from trustygen.compiler.flagtables.catalog import Catalog
from trustygen.compiler.flagtables.table import COMPONENTS, Table, dump_tables, file_name, load_tables
from trustygen.errors import InputError
from trustygen.lab.learn.binary import CANNOT_LEARN, STOP, Binary
from trustygen.lab.learn.helptext import listed_flags, listed_plugins
from trustygen.lab.learn.probe_flags import probe_flags, takes_underscores_literally
from trustygen.lab.learn.probe_gates import probe_gates
from trustygen.lab.learn.probe_values import file_versions, probe_words
from trustygen.progress import SILENT, Progress

# Where binaries lie in a plain folder, a conda environment, and an unpacked release tarball.
_SUBFOLDERS = (".", "bin", "server/bin", "kubernetes/server/bin", "node/bin", "kubernetes/node/bin")


def find_binaries(folder: Path) -> list[Binary]:
    for subfolder in _SUBFOLDERS:
        if paths := [path for name in COMPONENTS if (path := folder / subfolder / name).is_file()]:
            return [Binary(path) for path in paths]
    problem = f"{folder} holds none of {', '.join(COMPONENTS)}" if folder.is_dir() else f"{folder} is no folder"
    raise InputError(CANNOT_LEARN.error(problem))


def learn(
    folder: Path,
    known: Catalog,
    *,
    kubernetes: str | None = None,
    names: Collection[str] = (),
    progress: Progress = SILENT,
) -> list[Table]:
    """A table for each component in `folder`.

    Help leaves out names that are still accepted, so every flag and gate in `known` and in `names` is tried too.
    `kubernetes` is the minor of binaries that do not state theirs.
    """
    binaries = find_binaries(folder)
    versions = {binary: _version(binary, kubernetes) for binary in binaries}
    histories = {binary: list(known.history(binary.name).values()) for binary in binaries}

    def learn_one(binary: Binary) -> Table:
        flags = {name for table in histories[binary] for name in (*table.flags, *table.unsure)}
        gates = {name for tables in histories.values() for table in tables for name in (*table.gates, *table.unsure)}
        return learn_binary(binary, *versions[binary], {*flags, *gates, *names})

    tables = []
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        for binary, future in [(binary, pool.submit(learn_one, binary)) for binary in binaries]:
            with progress.task(f"probing {binary.name} {versions[binary][1]}"):
                tables.append(future.result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return tables


def learn_binary(binary: Binary, series: str, version: str, names: Collection[str]) -> Table:
    help_text = binary.ask("--help")
    if not listed_flags(help_text):
        raise binary.failure("lists no flags in its --help")
    # Every later probe rests on this.
    if not re.search(f"(?:unknown flag: -|not defined: ){STOP[1:]}", binary.ask(STOP, "--version")):
        raise binary.failure("does not refuse an unknown flag, so it cannot be probed without starting it")
    source = f"the binary of {version}"
    flags, deprecated = probe_flags(binary, help_text, [name for name in names if name[:1].islower()])
    gates = probe_gates(binary, help_text, flags, [name for name in names if name[:1].isupper()])
    plugins, exact = listed_plugins(help_text), takes_underscores_literally(binary)
    table = Table(binary.name, series, source, True, flags, deprecated, gates, plugins, exact_spelling=exact)
    return replace(table, words=probe_words(binary, help_text, flags), file_versions=file_versions(binary, flags))


def save(tables: list[Table], folder: Path) -> list[Path]:
    """Write all the tables or none. A component that was learned earlier and not now keeps its table."""
    files: dict[str, dict[str, Table]] = {}
    for table in tables:
        name = file_name(table.component, table.series)
        if name not in files:
            files[name] = load_tables(folder / name) if (folder / name).exists() else {}
        files[name][table.component] = table
    write_files(folder, {name: dump_tables(content) for name, content in files.items()})
    return [folder / name for name in files]


def _version(binary: Binary, kubernetes: str | None) -> tuple[str, str]:
    """The binary's series and its full version."""
    if not os.access(binary.path, os.X_OK):
        raise binary.failure("is not executable", f"chmod +x {binary.path}")
    output = binary.ask("--version")
    match = re.search(r"(?:Kubernetes v|etcd Version: )((\d+\.\d+)\.\d+\S*)", output)
    if not match:
        raise binary.failure(f"does not run here, or is not {binary.name}: it says {output.strip()[:200]!r}")
    if kubernetes and binary.name != "etcd":
        return kubernetes, f"v{match[1]}"
    if match[2].startswith("0."):
        raise binary.failure(f"gives its version as v{match[1]}", "say which minor it is, as in --kubernetes 1.34")
    return match[2], f"v{match[1]}"
