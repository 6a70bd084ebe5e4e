"""The default downloads and images of each Kubernetes version, from schemas/downloads.json."""

from __future__ import annotations

from typing import NamedTuple

from trustygen.compiler.targets import Init, Runtime, Version
from trustygen.data_folders import schema_table

_TABLE = "downloads.json"
KUBERNETES_IMAGES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")


class Download(NamedTuple):
    urls: tuple[str, ...]  # to try in order
    digest: str  # sha256:HEX or sha512:HEX
    version: str  # with no leading v


def pinned_version(minor: int) -> Version | None:
    """The newest patch of 1.`minor` whose digest is known."""
    patches = schema_table(_TABLE)["kubernetes"].get(f"1.{minor}", {})
    return Version(minor, max(map(int, patches))) if patches else None


def kubernetes_download(version: Version) -> Download | None:
    """The official server tarball, if its digest is known."""
    entry = schema_table(_TABLE)["kubernetes"].get(version.series, {}).get(str(version.patch))
    return _download("kubernetes", version.number, entry) if entry else None


def runtime_downloads(runtime: Runtime, version: Version, init: Init) -> dict[str, Download]:
    """What a machine without a suitable runtime fetches, by kind. Docker's archive has its own runc."""
    if runtime == "docker":
        return {"runtime": _component("docker", _for_minor(f"docker-{init}", version))}
    return {
        "runtime": _component("containerd", _for_minor("containerd", version)),
        "runc": _component("runc", _for_minor("runc", version)),
    }


def runtime_range(runtime: Runtime, version: Version) -> tuple[str, str]:
    """Which of an image's own runtimes can serve: the oldest release, and the first that is too new (empty if none)."""
    return _for_minor(f"least-{runtime}", version), _for_minor(f"below-{runtime}", version)


def cni_download(version: Version) -> Download:
    return _component("cni", _for_minor("cni", version))


def image_for(name: str, version: Version) -> str:
    """The reference of etcd, pause, coredns, busybox or one of KUBERNETES_IMAGES."""
    if name in KUBERNETES_IMAGES:
        return f"registry.k8s.io/{name}:{version}"
    return _for_minor(f"image-{name}", version)


def _for_minor(choice: str, version: Version) -> str:
    """Look up `choice` for a version. An entry holds until the next one; the first also serves older minors."""
    steps: dict[str, str] = schema_table(_TABLE)["choices"][choice]
    by_minor = {int(series.removeprefix("1.")): value for series, value in steps.items()}
    return by_minor[max((minor for minor in by_minor if minor <= version.minor), default=min(by_minor))]


def _component(name: str, version: str) -> Download:
    return _download(name, version, schema_table(_TABLE)["components"][name][version])


def _download(name: str, version: str, entry: dict[str, str]) -> Download:
    return Download(
        tuple(url.format(version=version) for url in schema_table(_TABLE)["urls"][name]), entry["digest"], version
    )
