"""Fits the spec's `host` to a rehearsal: its proxy is replaced, and namespaces lack a kernel of their own."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from trustygen.artifacts.system_programs import find_tool
from trustygen.compiler.spec.model import Cluster, Host
from trustygen.lab.rehearse.tools import run_tool, tied_to_thread, tool

PROXY_PORT = 3128
PROXY_LOG = "proxy.log"


def local_proxy_url(cluster: Cluster, address: str) -> str | None:
    """The URL at which the hub serves a proxy; None if the spec has none, or the host has no tinyproxy."""
    return f"http://{address}:{PROXY_PORT}" if cluster.host.proxy and find_tool("tinyproxy") else None


def start_proxy(state: Path, url: str) -> subprocess.Popen[bytes]:
    """Start tinyproxy in the caller's network. It ends with the calling thread."""
    (state / "proxy.conf").write_text(f"Listen {urlsplit(url).hostname}\nPort {PROXY_PORT}\nLogLevel Connect\n")
    command = tied_to_thread(tool("tinyproxy"), "-d", "-c", str(state / "proxy.conf"))
    with (state / PROXY_LOG).open("wb") as log:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def with_rehearsed_hosts(
    cluster: Cluster, proxy_url: str | None, *, namespaces: bool
) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster as it can be rehearsed, and a sentence for each difference."""
    left_out: set[str] = set()

    def fitted(host: Host) -> Host:
        proxy = replace(host.proxy, url=proxy_url) if host.proxy and proxy_url else None
        if not namespaces:
            return replace(host, proxy=proxy)
        sysctls = {name: value for name, value in host.sysctls.items() if _belongs_to_a_namespace(name)}
        modules = tuple(name for name in host.modules if Path("/sys/module", name.replace("-", "_")).is_dir())
        left_out.update({*host.sysctls, *host.modules} - {*sysctls, *modules})
        return replace(host, proxy=proxy, sysctls=sysctls, modules=modules)

    rehearsed, differences = _with_hosts(cluster, fitted), []
    if left_out:
        differences.append(f"a namespace cannot set or load {', '.join(sorted(left_out))}; `--vm all` tries them")
    if cluster.host.proxy:
        instead = f"is a tinyproxy at {proxy_url}" if proxy_url else "is left out; install tinyproxy to rehearse it"
        differences.append(f"host.proxy {instead}")
    return rehearsed, tuple(differences)


def _with_hosts(cluster: Cluster, change: Callable[[Host], Host]) -> Cluster:
    return replace(
        cluster,
        host=change(cluster.host),
        master=replace(cluster.master, host=change(cluster.master.host)),
        pools={name: replace(pool, host=change(pool.host)) for name, pool in cluster.pools.items()},
    )


def _belongs_to_a_namespace(sysctl: str) -> bool:
    return sysctl.replace("/", ".").replace(".eth0.", ".lo.") in _network_sysctls()


@cache
def _network_sysctls() -> frozenset[str]:
    """The sysctls that the kernel lets a new network namespace set."""
    found = run_tool("unshare", "--net", "find", "/proc/sys/net", "-type", "f", "-perm", "-200", "-printf", "net/%P\\n")
    return frozenset(found.replace("/", ".").split())
