"""Runs the real Helm and kustomize for the compiler, apart from the user's settings, cluster and network."""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from trustygen.artifacts.cache import cache_folder, cache_key, make_once
from trustygen.atomic import writing
from trustygen.compiler.nested import list_at
from trustygen.compiler.plan.artifacts import BAD_ARTIFACT, file_digest
from trustygen.compiler.spec.workloads import Fetched, HelmRelease, RemoteChart
from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress
from trustygen.waiting import pause

RENDER_FAILED = Code(
    "render-failed",
    cause="Helm or kustomize cannot render an add-on. The message has its words.",
    cure="Mend the chart, its values or the kustomization.",
)
UNPINNED_RESOURCE = Code(
    "unpinned-resource",
    cause="A kustomization names a remote resource that may change, so two builds could differ.",
    cure="Name a whole commit, as in https://github.com/OWNER/REPO//PATH?ref=COMMIT, or keep a copy beside the spec.",
)

_SECONDS = 300
_OFFLINE = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:0")  # nothing can listen there
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_NAMING_OTHERS = ("resources", "bases", "components", "generators", "transformers", "validators")
_REMOTE = re.compile(r"(git::|\w+://|[\w.-]+@[\w.-]+:|github\.com[/:])\S+")
_COMMIT = re.compile(r"[=/][0-9a-f]{40}\b")

# `helm template` adds --api-versions to every API that it has ever heard of. This template, which runs first as it
# lies deepest, leaves every chart only those that were given.
_FIRST_TEMPLATE = "templates/" + "z/" * 24 + "trustygen.yaml"
_ONLY_OUR_APIS = """
{{- define "trustygen.capabilities" }}
  {{- $_ := set .chart "Capabilities" .ours }}
  {{- range .chart.Subcharts }}{{ include "trustygen.capabilities" (dict "chart" . "ours" $.ours) }}{{ end }}
{{- end }}
{{- $all := .Capabilities.APIVersions }}
{{- $v := .Capabilities.KubeVersion }}
{{- $kube := dict "GitVersion" $v.Version "Major" $v.Major "Minor" $v.Minor "String" $v.Version "Version" $v.Version }}
{{- $apis := slice $all (sub (len $all) COUNT) }}
{{- $ours := dict "APIVersions" $apis "KubeVersion" $kube "HelmVersion" .Capabilities.HelmVersion }}
{{- include "trustygen.capabilities" (dict "chart" . "ours" $ours) }}
"""
_PRINTED_VERSION = re.compile(r"map\[GitVersion:(\S+) Major:1 Minor:\d+ String:\1 Version:\1\]")  # of $kube


@dataclass
class RealRenderer:
    """The compiler's Renderer. It finds no program and fetches nothing until an add-on needs that."""

    binaries: Path | None = None  # the user's folder of programs; default: TRUSTYGEN_BINARIES
    progress: Progress = SILENT
    registries: Mapping[str, str] = field(default_factory=dict)  # the address that serves for a registry's host
    _outputs: dict[object, str] = field(default_factory=dict)  # a build plans each of three masters

    def fetch(self, chart: RemoteChart, mirrored: Sequence[Fetched]) -> Fetched:
        def download(scratch: Path) -> Path:
            from trustygen.artifacts.charts import CHART_UNAVAILABLE, download_chart  # loads requests and ORAS
            from trustygen.artifacts.downloads import Downloads

            return download_chart(chart, Downloads(scratch, self.progress, code=CHART_UNAVAILABLE), self.registries)

        return _fetched_once(chart.digest, "chart.tgz", mirrored, download)

    def helm(self, release: HelmRelease, *, again: bool = False) -> str:
        if (release, again) not in self._outputs:
            moments = (time.strftime("%Y"), str(time.time())[:6])
            if again and any(moment in self.helm(release) for moment in moments):
                pause(1)  # it may show the time, in whole seconds
            self._outputs[release, again] = self._run_helm(release, "Etc/GMT-14" if again else "UTC")
        return self._outputs[release, again]

    def kustomize(self, folder: Path, mirrored: Sequence[Fetched]) -> tuple[str, Fetched | None]:
        folders: list[Path] = []
        remote = list(_remote_resources(folder, folders))
        for resource in (resource for resource in remote if not _COMMIT.search(resource)):
            message = f"the kustomization names {resource}, which is not pinned to a commit"
            raise InputError(UNPINNED_RESOURCE.error(message, hint=UNPINNED_RESOURCE.cure))
        if not remote:
            if folder not in self._outputs:
                self._outputs[folder] = self._run("kustomize", ["build", "."], folder, _OFFLINE)
            return self._outputs[folder], None

        def build(scratch: Path) -> Path:
            with self.progress.task(f"fetching the remote resources of {folder}"):
                (scratch / "output").write_text(self._run("kustomize", ["build", "."], folder, os.environ), "utf-8")
            return scratch / "output"

        # kustomize reads no file outside these folders, so their content decides its output.
        pin = f"sha256:{cache_key([_content_of(each) for each in folders])}"
        fetched = _fetched_once(pin, "kustomized.yaml", mirrored, build)
        return fetched.path.read_text("utf-8"), fetched

    def _run_helm(self, release: HelmRelease, zone: str) -> str:
        with tempfile.TemporaryDirectory(prefix="trustygen-") as name:
            scratch = Path(name)
            _copy_chart(release.chart, scratch / "chart", _ONLY_OUR_APIS.replace("COUNT", str(len(release.apis))))
            (scratch / "values.yaml").write_text(release.values, "utf-8", "replace")
            arguments = ["template", release.name, "./chart", "--values=values.yaml", "--include-crds"]
            arguments += [f"--namespace={release.namespace}", f"--kube-version={release.kubernetes}"]
            arguments += [f"--api-versions={api}" for api in release.apis]
            output = self._run("helm", arguments, scratch, {**_OFFLINE, "HOME": name, "TZ": zone})
        return _PRINTED_VERSION.sub(r"\1", output)

    def _run(self, name: str, arguments: Sequence[str], folder: Path, environment: Mapping[str, str]) -> str:
        from trustygen.artifacts.binaries import find_renderer

        given = self.binaries or os.environ.get("TRUSTYGEN_BINARIES")
        command = [str(find_renderer(name, Path(given) if given else None, self.progress)), *arguments]
        try:
            done = subprocess.run(
                command, input=b"", cwd=folder, env=environment, capture_output=True, timeout=_SECONDS, check=False
            )
        except subprocess.TimeoutExpired as error:
            raise InputError(RENDER_FAILED.error(f"{name} did not end within {_SECONDS} s")) from error
        if done.returncode:
            errors = done.stderr.decode(errors="replace")
            words = " ".join((errors.partition("Error: ")[2] or errors).partition("Use --debug")[0].split())
            hint = "run `helm dependency build` in the chart's folder" if "missing in charts/" in words else None
            raise InputError(RENDER_FAILED.error(f"{name} cannot render this: {words[:1000]}", hint=hint))
        return done.stdout.decode(errors="replace")


def _fetched_once(pin: str, name: str, mirrored: Sequence[Fetched], make: Callable[[Path], Path]) -> Fetched:
    """The mirror's file, or else the cache's, whose name has its digest so that damage shows."""
    for file in (file for file in mirrored if file.pin == pin):
        if file_digest(file.path) != file.digest:
            raise InputError(BAD_ARTIFACT.error(f"{file.path} is damaged", hint="run `trustygen mirror` again"))
        return file

    def make_folder(scratch: Path) -> Path:
        made = make(scratch)
        own = scratch / "entry" / file_digest(made).removeprefix("sha256:")
        own.mkdir(parents=True)
        made.rename(own / name)
        return own.parent

    def find() -> Fetched | None:
        found = (Fetched(pin, path, file_digest(path)) for path in folder.glob(f"*/{name}"))
        return next((file for file in found if file.digest == f"sha256:{file.path.parent.name}"), None)

    folder = cache_folder() / "addons" / pin.removeprefix("sha256:") / "entry"
    while not (fetched := find()):
        with writing(folder):
            if folder.exists():
                shutil.rmtree(folder)
            make_once(folder, make_folder)
    return fetched


def _copy_chart(chart: Path, copy: Path, first_template: str) -> None:
    """Copy a chart's folder or archive, with one more template."""
    try:
        if chart.is_dir():
            shutil.copytree(chart, copy, ignore=shutil.ignore_patterns(".git"), copy_function=shutil.copyfile)
            for folder in filter(Path.is_dir, (copy, copy / "templates")):
                folder.chmod(0o700)  # the original may be read-only
            (copy / _FIRST_TEMPLATE).parent.mkdir(parents=True, exist_ok=True)
            (copy / _FIRST_TEMPLATE).write_text(first_template, "utf-8")
            return
        with tarfile.open(chart) as original, tarfile.open(copy, "w:gz", compresslevel=1) as archive:
            for member in filter(tarfile.TarInfo.isfile, original):
                archive.addfile(member, original.extractfile(member))
            added = tarfile.TarInfo(f"chart/{_FIRST_TEMPLATE}")  # Helm ignores the top folder's name
            added.size = len(first_template)
            archive.addfile(added, io.BytesIO(first_template.encode()))
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(RENDER_FAILED.error(f"{chart} is neither a chart's folder nor a whole .tgz")) from error
    except OSError as error:
        raise InputError(RENDER_FAILED.error(f"cannot read {chart}: {str(error)[:300]}")) from error


def _remote_resources(folder: Path, visited: list[Path]) -> Iterator[str]:
    """The addresses that a kustomization and its local bases name. kustomize itself reports what cannot be read."""
    if folder.resolve() in visited:
        return
    visited.append(folder.resolve())
    for path in (folder / name for name in _KUSTOMIZATIONS):
        with suppress(OSError, yaml.YAMLError, RecursionError, ValueError):
            data = yaml.safe_load(path.read_bytes())
            for entry in (str(entry) for key in _NAMING_OTHERS for entry in list_at(data, key)):
                if _REMOTE.fullmatch(entry):
                    yield entry
                elif os.path.isdir(folder / entry):  # noqa: PTH112 (an inline plugin is too long for pathlib)
                    yield from _remote_resources(folder / entry, visited)


def _content_of(folder: Path) -> list[tuple[str, str]]:
    """Each file's name and digest. A checkout's line ends do not count."""
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.relative_to(folder).parts)
    contents = ((path.relative_to(folder).as_posix(), path.read_bytes().replace(b"\r\n", b"\n")) for path in paths)
    return sorted((name, hashlib.sha256(content).hexdigest()) for name, content in contents)
