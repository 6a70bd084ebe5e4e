"""Writes the digests of schemas/downloads.json, from the files in which they were published.

    python tools/download_digests.py CLONE... [--add kubernetes=1.35.9] [--add runc=1.4.4]

A CLONE is a git clone of kubernetes/kubernetes, of a fork of it, of kubernetes/kops or of kubernetes-sigs/kubespray.
Each pinned version is read again: at the commit that its entry names if a clone has it, else at HEAD. One that no clone
publishes keeps its entry, and is listed. `urls` and `choices` are decisions, and are edited in the file.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

TABLE = Path(__file__).parent.parent / "schemas" / "downloads.json"
_COMPONENTS = ("cni", "containerd", "runc", "docker")
_KUBESPRAY_TABLES = {"containerd": "containerd_archive_checksums", "runc": "runc_checksums"}


class Published(NamedTuple):
    digest: str
    source: str


@cache
def git(clone: str, *arguments: str) -> str:
    """Run git and return its output, which is empty where the clone lacks the commit or the file."""
    return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, text=True, errors="replace").stdout


def publications(name: str, version: str, url: str) -> Iterator[tuple[str, str, str]]:
    """The repositories and files that may hold the digest of `url`, each with a pattern that captures it."""
    series, ending = ".".join(version.split(".")[:2]), re.escape("/".join(url.split("/")[-2:]))
    if name == "kubernetes":
        for path in (f"CHANGELOG/CHANGELOG-{series}.md", f"CHANGELOG-{series}.md", "CHANGELOG.md"):
            yield "kubernetes/kubernetes", path, rf"/{ending}\) \| `?([0-9a-f]{{128}}|[0-9a-f]{{64}})\b"
    elif name == "docker":
        key = re.escape(version.removesuffix("-ce"))
        yield "kubernetes/kops", "upup/pkg/fi/cloudup/docker.go", rf'HashesAmd64\(\) map[^}}]*?"{key}": +"(\w{{64}})"'
    else:
        yield "kubernetes/kops", f"pkg/assets/assetdata/{name}-{series}.yaml", rf"name: {ending}\s+sha256: (\w{{64}})"
    if table := _KUBESPRAY_TABLES.get(name):
        pattern = rf"(?m)^{table}:\n(?: .*\n)*?  amd64:\n(?:    .*\n)*?    {re.escape(version)}: sha256:(\w{{64}})"
        yield "kubernetes-sigs/kubespray", "roles/kubespray_defaults/vars/main/checksums.yml", pattern


def look_up(clones: list[str], name: str, version: str, url: str, source: str = "") -> Published | None:
    for revision in (*re.findall(r"@([0-9a-f]{12})\b", source), "HEAD"):
        for clone in clones:
            for repository, path, pattern in publications(name, version, url.format(version=version)):
                if match := re.search(pattern, git(clone, "show", f"{revision}:{path}")):
                    place = f"{repository}@{git(clone, 'rev-parse', revision)[:12]} {path}"
                    return Published(f"sha{len(match[1]) * 4}:{match[1]}", source or place)
    return None


def slot(table: dict[str, Any], name: str, version: str) -> tuple[dict[str, Any], str]:
    """The mapping that holds a version's entry, and its key there."""
    if name != "kubernetes":
        return table["components"][name], version
    series, _, patch = version.rpartition(".")
    return table["kubernetes"].setdefault(series, {}), patch


def pinned(table: dict[str, Any]) -> list[tuple[str, str]]:
    components = [(name, version) for name, versions in table["components"].items() for version in versions]
    patches = [f"{series}.{patch}" for series, entries in table["kubernetes"].items() for patch in entries]
    return components + [("kubernetes", version) for version in patches]


def table_text(table: dict[str, Any]) -> str:
    """Format the table as indented JSON, with one line for each digest."""
    text = json.dumps(table, indent=2)
    return re.sub(r'\{\s+("digest": .*,)\s+("source": .*)\s+\}', r"{\1 \2}", text) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", metavar="CLONE", nargs="+")
    parser.add_argument("--add", metavar="NAME=VERSION", action="append", default=[], help="pin one more version")
    parser.add_argument("--table", type=Path, default=TABLE, help="the file to rewrite")
    options = parser.parse_args()
    table = json.loads(options.table.read_bytes())
    added = [(name, version) for name, _, version in (text.partition("=") for text in options.add)]
    if any(name not in ("kubernetes", *_COMPONENTS) for name, _ in added):
        parser.error(f"NAME is kubernetes, {', '.join(_COMPONENTS)}")
    wanted, kept = list(dict.fromkeys(pinned(table) + added)), []
    for name, version in wanted:
        entries, key = slot(table, name, version)
        source = entries.get(key, {}).get("source", "")
        if found := look_up(options.clones, name, version, table["urls"][name][0], source):
            entries[key] = found._asdict()
        elif key in entries:
            kept.append(f"{name} {version}")
        else:
            sys.exit(f"no clone publishes the digest of {name} {version}")
    options.table.write_text(table_text(table))
    print(f"read {len(wanted) - len(kept)} of {len(wanted)} digests")
    if kept:
        print(f"in no clone, and kept: {', '.join(kept)}")


if __name__ == "__main__":
    main()
