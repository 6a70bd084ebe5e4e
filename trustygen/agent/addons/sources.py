"""Reads an add-on's objects: from the release or a URL, and a Secret's data from the stored secrets."""

import base64
import hashlib
import json
import os

from ..base.keyring import USER_PREFIX, parse_secrets
from ..base.machine import STATE, Machine
from ..base.releases import secrets_path
from ..base.system import Failure, move_into_place, read_bytes, read_text, remove, write_file
from ..clients.download import download
from ..clients.kubectl import Kubectl, objects_in
from .hooks import events_of, never_runs
from .objects import Problem, field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CACHE = STATE + "/addons"  # downloads, and each manifest as JSON, by digest
_DOWNLOAD_SECONDS = 20


class Addon:
    """A row of addons.json, and what one pass has found out about it."""

    def __init__(self, row: "dict[str, Any]") -> None:
        self.row, self.name, self.is_users = row, str(row["name"]), bool(row["user"])
        self.namespace = str(row.get("namespace", ""))
        self.is_secret = "secret_keys" in row
        self.manifest, self.is_read = b"", False
        self.digest = ""  # of the manifest, which holds nothing of a secret
        self.objects = []  # type: list[Any]
        self.hooks = []  # type: list[Any]
        self.live = []  # type: list[Any]
        self.problems = []  # type: list[Problem]
        self.restored = []  # type: list[str]
        self.yielded = []  # type: list[str]

    def read(self, machine: Machine) -> None:
        """Raises Problem."""
        path = machine.path(self.row["path"]) if "path" in self.row else self._download(machine)
        manifest = read_bytes(path)
        if manifest is None:
            raise Problem("", "cannot read " + path, False)
        self.manifest, self.digest = manifest, hashlib.sha256(manifest).hexdigest()
        items = [] if machine.is_legacy else [item for item in self._parse(machine) if not never_runs(item)]
        for item in items:
            item["metadata"]["namespace"] = str(item["metadata"].get("namespace") or self.namespace or "default")
            if self.is_secret:
                item["data"] = self._secret_data(machine)
        self.objects = [item for item in items if not events_of(item)]
        self.hooks = [item for item in items if events_of(item)]
        self.is_read = True

    def without_secrets(self, text: str) -> str:
        """A webhook may quote what it refuses."""
        for encoded in self.objects[0]["data"].values() if self.is_secret and self.objects else ():
            for value in filter(None, (encoded, base64.b64decode(encoded).decode("utf-8", "replace").strip())):
                text = text.replace(value, "[redacted]")
        return text

    def _download(self, machine: Machine) -> str:
        path = machine.path(_CACHE, self.row["digest"].partition(":")[2])
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                download(machine, path + ".draft", self.row["digest"], _DOWNLOAD_SECONDS, [self.row["url"]])
            except Failure as failure:
                raise Problem("", failure.code + " " + failure.message, False) from failure
            move_into_place(path + ".draft", path)
        return path

    def _parse(self, machine: Machine) -> "list[Any]":
        path = machine.path(_CACHE, self.digest + ".json")
        if os.path.exists(path):
            return list(json.loads(read_text(path)))
        result = Kubectl(machine).to_json(self.manifest)
        if not result.ok:
            raise Problem("", "kubectl cannot read it: " + result.last_lines, False)
        items = objects_in(result.output)
        for item in items:
            names = (item.get("apiVersion"), item.get("kind"), field(item, "metadata", "name"))
            if not all(name and isinstance(name, str) for name in names):
                raise Problem("", "it has a {} without apiVersion or a name".format(item.get("kind")), False)
        write_file(path, json.dumps(items), 0o600)
        return items

    def _secret_data(self, machine: Machine) -> "dict[str, str]":
        stored, data = parse_secrets(read_text(secrets_path(machine))), {}
        for key, name in sorted(self.row["secret_keys"].items()):
            if USER_PREFIX + name not in stored:
                raise Problem("", "the master lacks {}: run trustygen secrets add, then up".format(name), False)
            data[key] = base64.b64encode(stored[USER_PREFIX + name]).decode()
        return data


def clean_cache(machine: Machine, addons: "list[Addon]") -> None:
    folder, used = machine.path(_CACHE), {addon.digest + suffix for addon in addons for suffix in ("", ".json")}
    for name in set(os.listdir(folder) if os.path.isdir(folder) else []) - used:
        remove(os.path.join(folder, name))
