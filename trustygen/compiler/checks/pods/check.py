"""Checks that static pods and add-ons are well formed, and that kubelet would run the pods."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from trustygen.compiler.checks.pods import addons, credentials
from trustygen.compiler.checks.pods.admission import check as admission
from trustygen.compiler.checks.pods.admission.kubelet import Candidate
from trustygen.compiler.checks.pods.details import detail_violations
from trustygen.compiler.checks.pods.fields import REPEATED_POD_FIELD, FieldReader, dotted
from trustygen.compiler.checks.pods.rules import DUPLICATE_NAME, INVALID_POD, Object, violations
from trustygen.compiler.checks.user_files.json_files import NOT_JSON, NOT_JSON_HINT, json_error
from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.spec.model import Cluster, Template
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding, has_errors

EMPTY_ARGUMENT = Code(
    "empty-argument",
    cause="An item of a static pod's command or args is blank, as when a variable is empty. The program gets an "
    "empty argument, which most refuse.",
    cure='Put the item inside {% if %}, or write "" if it is meant.',
)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    kubernetes = cluster.kubernetes
    candidates: dict[str, Candidate] = {}
    for pod in plan.pods:
        # Released saltbase trees hold stray fields, and a DaemonSet, which their kubelets ignored.
        data, findings = _read(pod.document, kubernetes, pod.origin is None and kubernetes.has_saltbase)
        yield from findings
        if pod.origin:
            yield from credentials.check_document(pod.document)
        if data is None:
            continue
        candidate = Candidate(pod, data)
        if (first := candidates.setdefault(candidate.name, candidate)) is not candidate:
            message = f"{first.pod.document.origin().file} also has the pod {candidate.name}; kubelet runs only one"
            yield DUPLICATE_NAME.error(message, pod.document.origin("metadata", "name"))
    yield from admission.check_admission(cluster, plan, list(candidates.values()))
    for addon in plan.addons:
        yield from addons.check_object(addon, kubernetes, addon.data)
    own = {template.name for template in cluster.addons if isinstance(template, Template)}
    for addon in plan.addons:
        if addon.rendered.name in own:
            yield from credentials.check_document(addon)
    if not kubernetes.kubectl_retries_json_as_yaml:
        for rendered in {addon.rendered: None for addon in plan.addons if addon.rendered.name in own}:
            yield from _check_json(rendered, "kubectl")


def _check_json(rendered: Rendered, reader: str) -> Iterator[Finding]:
    if error := json_error(rendered.text):
        message = f"{reader} reads a file that starts with {{ as JSON, and this is not JSON: {error.msg.lower()}"
        yield NOT_JSON.error(message, rendered.origin(error.lineno, error.colno), NOT_JSON_HINT)


@lru_cache(maxsize=256)
def _read(document: Document, kubernetes: Version, lenient: bool) -> tuple[Object | None, tuple[Finding, ...]]:
    """The pod as kubelet sees it, or None if it would skip the file; and what is wrong with it."""
    kind = value_at(document.data, "kind")
    if isinstance(kind, str) and kind != "Pod":
        report = INVALID_POD.warning if lenient else INVALID_POD.error
        message = f"kubelet skips this file: a static pod's kind must be Pod, not {kind}"
        return None, (report(message, document.origin("kind"), "list other objects under `addons`"),)
    reader = FieldReader(document, kubernetes.minor, lenient)
    data = reader.read()
    broken = [*violations(data, kubernetes), *detail_violations(data.get("spec", {}))]
    findings = reader.findings + [
        violation.code.error(violation.message, document.origin(*violation.path), violation.hint)
        for violation in broken
        if not (violation.lacking and violation.path in reader.damaged and has_errors(reader.findings))
    ]
    if not lenient:
        findings += _check_json(document.rendered, "kubelet")
        findings += _empty_arguments(document)
        findings += [
            REPEATED_POD_FIELD.warning(f"{key} is given twice; only the last counts", document.rendered.origin_of(span))
            for span, key in document.repeated_keys
        ]
    return None if broken else data, tuple(findings)


def _empty_arguments(document: Document) -> Iterator[Finding]:
    """Warn of null items in command and args. It reads the raw document: FieldReader makes them ""."""
    for group, key in product(("initContainers", "containers"), ("command", "args")):
        for index, container in enumerate(list_at(document.data, "spec", group)):
            for number, item in enumerate(list_at(container, key)):
                if item is None:
                    path = ("spec", group, index, key, number)
                    message = f"{dotted(path)} is blank, so the program gets an empty argument"
                    yield EMPTY_ARGUMENT.warning(message, document.origin(*path), 'leave the item out, or write ""')
