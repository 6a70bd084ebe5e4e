"""Has the renderer turn a chart or a kustomization into objects, whose findings point at the spec's entry."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.apis import served_kinds
from trustygen.compiler.plan.document import cached_documents
from trustygen.compiler.plan.hooks import never_runs, without_idle_hooks
from trustygen.compiler.quoting import json_text
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.template import render
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.workloads import Chart, Fetched, HelmRelease, Kustomization, Renderer, Template
from trustygen.errors import InputError, TrustygenError
from trustygen.findings import Code, Origin

UNSTABLE_CHART = Code(
    "unstable-chart",
    cause="A chart renders differently each time, as when it makes a password or a certificate, or reads the clock. "
    "Every `up` would change the cluster, and the release would hold the secret.",
    cure="Store the secret with `secrets add`, list it as {secret: NAME, keys: {...}}, and name that Secret in the "
    "chart's values (often existingSecret). Or set the value that the template makes up.",
)

_SOURCE = re.compile(r"(?m)^(?=---\n# Source: )")
_DOCUMENT = re.compile(r"(?m)^(?=---$)")
_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)+)\}\}")
_AS_THEY_ARE = "if the braces are meant for the chart, add `template: false` to its entry"

Output = tuple[list[Rendered], Fetched | None]


def render_chart(cluster: Cluster, chart: Chart, variables: Mapping[str, Any], earlier: Sequence[Any]) -> Output:
    """The output of each template. As in `helm install`, the chart sees its own CRDs and those of `earlier` objects."""
    values, fetched = _values(chart, variables), None
    with _at_entry(cluster, chart.origin) as renderer:
        if isinstance(chart.source, Path):
            path = chart.source
        else:
            fetched = renderer.fetch(chart.source, _mirrored(cluster))
            path = fetched.path
        namespace = chart.namespace or "default"
        release = HelmRelease(path, chart.name, namespace, values, cluster.kubernetes, _apis(cluster, earlier))
        parts = _templates(renderer.helm(release), chart.origin)
        own = [each.data for part in parts if _is_in_crds(part.name) for each in cached_documents(part)]
        release = release._replace(apis=_apis(cluster, [*earlier, *own]))
        parts = _templates(renderer.helm(release), chart.origin)
        again = _templates(renderer.helm(release, again=True), chart.origin)
    if unstable := sorted({part.name for part in {*parts} ^ {*again}}):
        message = f"the chart {chart.name} renders differently each time, in {', '.join(unstable[:5])}"
        raise InputError(UNSTABLE_CHART.error(message, chart.origin, UNSTABLE_CHART.cure))
    return parts, fetched


def render_kustomization(cluster: Cluster, entry: Kustomization) -> Output:
    with _at_entry(cluster, entry.origin) as renderer:
        output, fetched = renderer.kustomize(entry.folder, _mirrored(cluster))
    parts = []
    for text in filter(str.strip, _DOCUMENT.split(output)):
        names = (
            re.search(pattern, text) for pattern in (r"(?m)^kind: (.+)", r"(?m)^metadata:\n(?: .*\n)*?  name: (.+)")
        )
        parts.append(_part(" ".join(name[1] for name in names if name), text, entry.origin))
    return parts, fetched


@contextmanager
def _at_entry(cluster: Cluster, origin: Origin | None) -> Iterator[Renderer]:
    if cluster.renderer is None:
        raise ValueError("a spec with a chart or a kustomization must be loaded with a renderer")
    try:
        yield cluster.renderer
    except TrustygenError as error:
        error.findings = tuple(replace(finding, origin=finding.origin or origin) for finding in error.findings)
        raise


def _mirrored(cluster: Cluster) -> list[Fetched]:
    return [Fetched(file.source, file.path, file.digest) for file in cluster.artifacts.prepared if file.kind == "addon"]


def _apis(cluster: Cluster, objects: Iterable[Any]) -> tuple[str, ...]:
    kinds = served_kinds(cluster.kubernetes, objects)
    return tuple(sorted({name for version, kind in kinds for name in (version, f"{version}/{kind}")}))


def _is_in_crds(template: str) -> bool:
    return re.fullmatch(r"[^/]+(/charts/[^/]+)*/crds/.*", template) is not None


@lru_cache(maxsize=32)
def _templates(output: str, origin: Origin | None) -> list[Rendered]:
    """Split Helm's output by template, without the hooks that never run: a test's name may well be random."""
    texts = (text for text in _SOURCE.split(output) if text.startswith("---\n# Source: "))
    parts = (_part(text.split("\n", 2)[1].removeprefix("# Source: "), text, origin) for text in texts)
    kept = (_part(part.name, without_idle_hooks(part), origin) for part in parts)
    return [part for part in kept if any(not never_runs(each.data) for each in cached_documents(part))]


def _part(name: str, text: str, origin: Origin | None) -> Rendered:
    return Rendered(name, text, text, entry=replace(origin or Origin(name), within=name))


def _values(chart: Chart, variables: Mapping[str, Any]) -> str:
    values = chart.values
    try:
        if not isinstance(values, Template):
            return json_text(_filled(values, variables) if chart.is_template else values)
        rendered = Rendered(values.name, values.text, values.text)
        if chart.is_template:
            rendered = render(values.name, values.text, variables)
    except InputError as error:
        found = (f if isinstance(values, Template) else replace(f, origin=chart.origin) for f in error.findings)
        hinted = (replace(f, hint=f"{f.hint}. Or, {_AS_THEY_ARE}" if f.hint else _AS_THEY_ARE) for f in found)
        raise InputError(*hinted) from error
    cached_documents(rendered)  # so that a mistake in the YAML is reported at its line
    return rendered.text


def _filled(value: Any, variables: Mapping[str, Any]) -> Any:
    """Render each text in the values. One that is a single {{ expression }} takes that expression's type."""
    if isinstance(value, Mapping):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if match := _EXPRESSION.fullmatch(value):
        (document,) = cached_documents(render("values", f"value: {{{{ ({match[1].strip('-')}) | json }}}}", variables))
        return value_at(document.data, "value")
    return render("values", value, variables).text
