"""Downloads a chart once, and holds it to its digest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import yaml

from trustygen.artifacts.downloads import Downloads, cannot_fetch, require_success
from trustygen.artifacts.mirror import registry
from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.images import ImageName
from trustygen.compiler.spec.workloads import RemoteChart
from trustygen.findings import Code

CHART_UNAVAILABLE = Code(
    "chart-unavailable",
    cause="A chart cannot be downloaded, or what came does not have the entry's sha256.",
    cure="Check the address, the version, https_proxy and `docker login`. With no network, build with a mirror.",
)

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # every scalar stays text, and an index is megabytes long


def download_chart(chart: RemoteChart, downloads: Downloads, registries: Mapping[str, str]) -> Path:
    """The chart's archive. `registries` maps registries to their mirrors' addresses."""
    if chart.address.startswith("oci://"):
        tag = str(chart.version).replace("+", "_")  # as Helm pushes it
        name = ImageName.parse(f"{chart.address.removeprefix('oci://')}:{tag}")
        return registry.pull_chart(name, chart.digest, downloads, registries)
    urls = _in_index(chart, chart.repository, downloads) if chart.repository else [chart.address]
    return downloads.from_addresses(urls, chart.digest)


def _in_index(chart: RemoteChart, repository: str, downloads: Downloads) -> Sequence[str]:
    url = f"{repository.rstrip('/')}/index.yaml"
    what = f"the chart {chart.address} {chart.version} from {urlsplit(url).hostname}"

    def read() -> bytes:
        with downloads.session.get(url) as reply:
            require_success(reply, "`repo` is the address that `helm repo add` takes")
            return reply.content

    try:
        index = yaml.load(downloads.with_retries(what, read), _LOADER)
    except yaml.YAMLError as error:
        raise cannot_fetch(what, "its index.yaml is not YAML", code=CHART_UNAVAILABLE) from error
    for entry in list_at(index, "entries", chart.address):
        is_wanted = str(value_at(entry, "version")).removeprefix("v") == str(chart.version).removeprefix("v")
        if is_wanted and (urls := list_at(entry, "urls")):
            return [urljoin(url, str(each)) for each in urls]
    raise cannot_fetch(what, "its index.yaml does not list that name and version", code=CHART_UNAVAILABLE)
