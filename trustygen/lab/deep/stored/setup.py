"""What a master of one release runs, read from the release alone: an earlier build has no spec."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from trustygen.compiler import known_bad, layout
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.plan.document import Document, read_documents
from trustygen.compiler.plan.model import Pod
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.errors import InputError
from trustygen.lab.deep import launches
from trustygen.lab.deep.guest import Files, Launch
from trustygen.lab.deep.launches import Identity, Program
from trustygen.text import decode

ETCD, API_SERVER, CONTROLLERS = COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager")


@dataclass(frozen=True)
class Setup:
    files: Files = field(repr=False)
    launches: Mapping[str, Launch] = field(repr=False)  # of those COMPONENTS that it has

    def flags(self, component: str) -> dict[str, tuple[str, ...]]:
        return flags_in(self.launches[component].arguments) if component in self.launches else {}

    def with_flag(self, component: str, name: str, values: tuple[str, ...]) -> Setup:
        """The same with other values of one flag, or without it."""
        launch = self.launches[component]
        kept = [word for word in launch.arguments if word.partition("=")[0] != f"--{name}"]
        arguments = (*kept, *(f"--{name}={value}" for value in values))
        return replace(self, launches={**self.launches, component: launch._replace(arguments=arguments)})


def setup_of(bundle: Bundle, programs: Mapping[str, Program], identity: Identity) -> Setup:
    found = {name: launches.pod_launch(pod, programs[name], identity, {}, {}) for name, pod in _pods(bundle)}
    return Setup(launches.as_written(bundle.files), found)


def flags_in(words: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    flags: dict[str, tuple[str, ...]] = {}
    for name, _, value in (word[2:].partition("=") for word in words if word.startswith("--")):
        flags[name] = (*flags.get(name, ()), value)
    return flags


def settings_in(bundle: Bundle) -> dict[str, str]:
    """The variables of the release's release.env."""
    content = next((file.content for file in bundle.files if file.path == layout.RELEASE_ENV), b"")
    with suppress(ValueError):
        words = shlex.split(decode(content, "replace"), comments=True)
        return {name: value for name, _, value in (word.partition("=") for word in words)}
    return {}


def etcd_version_in(bundle: Bundle) -> str | None:
    pod = dict(_pods(bundle)).get(ETCD)
    return known_bad.etcd_version(str(pod.document.data["spec"]["containers"][0].get("image"))) if pod else None


def documents_in(content: bytes) -> tuple[Document, ...]:
    """The documents of a release's file. One that cannot be read has none: no master can have used it."""
    text = decode(content, "replace")
    with suppress(InputError):
        return read_documents(Rendered("the earlier build", text, text))
    return ()


def _pods(bundle: Bundle) -> Iterator[tuple[str, Pod]]:
    for file in bundle.files:
        folder, name = posixpath.split(posixpath.splitext(file.path)[0])
        if name in COMPONENTS and (folder == layout.MANIFESTS or file.path == layout.HELD_ETCD):
            yield from ((name, Pod(file.path, document, name, None)) for document in documents_in(file.content)[:1])
