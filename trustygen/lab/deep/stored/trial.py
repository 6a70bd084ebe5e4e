"""Starts a new build on the data in a sandbox, and reports what then fails or has vanished."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from trustygen.agent.base.keyring import ENCRYPTION
from trustygen.artifacts.binaries import Binaries
from trustygen.cluster.secrets.encryption import new_configuration
from trustygen.compiler.checks.waivers import without_waived
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.nested import value_at
from trustygen.compiler.pipeline import Build
from trustygen.compiler.plan.model import Plan
from trustygen.errors import OperationError
from trustygen.findings import Finding, Origin, Severity, in_reading_order
from trustygen.lab.deep.check import SANDBOX_LOST, secrets_for
from trustygen.lab.deep.credentials import pki_files
from trustygen.lab.deep.failure import Failure
from trustygen.lab.deep.launches import Identity, Program
from trustygen.lab.deep.programs import binaries_for, choose_programs, version_warnings, versions_of
from trustygen.lab.deep.sandbox import ClosedError, Sandbox
from trustygen.lab.deep.stored import contents, credentials
from trustygen.lab.deep.stored.addons import Applier, wanted_by_plan
from trustygen.lab.deep.stored.control_plane import CANNOT_READ, ControlPlane, NotJudgedError
from trustygen.lab.deep.stored.credentials import Credential
from trustygen.lab.deep.stored.edits import Edit
from trustygen.lab.deep.stored.setup import API_SERVER, CONTROLLERS, ETCD, Setup, setup_of
from trustygen.lab.deep.stored.symptoms import DATA_NOT_SERVED, DATA_REFUSED, ENCRYPTION_FLAGS, Symptom
from trustygen.lab.deep.verdict import Notes, Verdict
from trustygen.progress import Progress

_DEFINITION = "CustomResourceDefinition"
_LIKELY_FLAGS = {
    ETCD: ("quota-backend-bytes", "wal-dir", "data-dir"),
    API_SERVER: (*ENCRYPTION_FLAGS, "service-cluster-ip-range", "runtime-config", "emulated-version"),
    CONTROLLERS: ("cluster-cidr", "node-cidr-mask-size", "allocate-node-cidrs"),
}


def master_of(build: Build) -> tuple[Plan, Bundle] | None:
    """The build's first master, if the deep check can run it."""
    masters = (pair for pair in zip(build.plans, build.bundles, strict=True) if pair[0].group.is_master)
    return next(masters, None) if build.cluster.kubernetes.is_modern else None


def control_plane_programs(binaries: Binaries) -> dict[str, Program]:
    sandbox = Sandbox("versions", (), {})
    try:
        return choose_programs(binaries, None, sandbox)
    except ClosedError as error:
        raise OperationError(SANDBOX_LOST.error("the deep check's sandbox was killed")) from error
    finally:
        sandbox.release()


class Trial:
    """One trial of a build's master. `subject` is what the verdict calls it."""

    plane: ControlPlane
    applier: Applier
    pki: dict[str, bytes]

    def __init__(self, build: Build, subject: str, folder: Path | None, progress: Progress, *, may_fetch: bool) -> None:
        master = master_of(build)
        assert master
        self.cluster, self.subject, self.notes = build.cluster, subject, Notes()
        self.plan, self.bundle = master
        self.binaries = binaries_for(self.cluster, self.plan, folder, progress, may_fetch)
        self.programs = control_plane_programs(self.binaries)
        self.identity = Identity(self.plan.group.resource_name, str(self.plan.group.address))
        self.setup = setup_of(self.bundle, self.programs, self.identity)
        self.stored: Mapping[str, str] = {}  # etcd's keys before the new build
        self.credentials: Callable[[], list[Credential]] = list  # those that worked before it
        self.tries_controllers = True

    @contextmanager
    def running(self, addresses: Sequence[str] = (), encryption: bytes | None = None) -> Iterator[ControlPlane]:
        """Open the sandbox, with throwaway keys but for `encryption`. All that it holds ends with it."""
        self.pki = pki_files(secrets_for(self.cluster), self.plan, self.identity)
        self.pki[ENCRYPTION] = encryption or new_configuration()  # the earlier build may need it
        addresses = (str(self.cluster.endpoint.address), *addresses)
        self.plane = ControlPlane(self.cluster, self.plan, self.identity, self.pki, addresses, self.notes)
        self.applier = Applier(self.plane)
        try:
            yield self.plane
            self.notes.judged.append(self.subject)
        except NotJudgedError as error:
            self.notes.skip(self.subject, str(error))
        except ClosedError as error:
            raise OperationError(SANDBOX_LOST.error("the deep check's sandbox was killed")) from error
        finally:
            self.plane.sandbox.release()

    def examine(self, setup: Setup) -> list[Symptom]:
        """Start a setup on the data, and ask it for all that is stored. It is left running."""
        plane = self.plane
        if failure := plane.start_etcd(setup):
            return [_refusal(ETCD, failure)]
        found = plane.keys()
        if not contents.stored_objects(found):
            message = "etcd does not find the stored data, and starts an empty cluster"
            return [Symptom(DATA_NOT_SERVED, "everything", message, ("data-dir", "wal-dir"), ends_trial=True)]
        self.stored = self.stored or found
        failure = plane.start_api_server(setup)
        if failure and failure.kind == "answer" and CANNOT_READ.search(failure.message):
            return contents.read_everything(plane, {}) or [_refusal(API_SERVER, failure)]
        if symptoms := list(credentials.refused(plane, [credentials.ADMINISTRATOR])):
            return [replace(symptoms[0], ends_trial=True)]
        if failure:
            return [_refusal(API_SERVER, failure)]
        symptoms = contents.read_everything(plane, self.stored)
        if not any(symptom.ends_trial for symptom in symptoms):
            symptoms += credentials.refused(plane, self.credentials())
            symptoms += self._examine_address()
            self.applier.remove_gatekeepers()
        return symptoms

    def examine_controllers(self, setup: Setup) -> list[Symptom]:
        failure = self.tries_controllers and CONTROLLERS in setup.launches and self.plane.try_controllers(setup)
        return [_refusal(CONTROLLERS, failure)] if failure else []

    def judge(self) -> list[Symptom]:
        """Try the new build. Findings about add-ons are noted, and other symptoms returned to be blamed."""
        symptoms = self.examine(self.setup)
        if not any(symptom.ends_trial for symptom in symptoms):
            self._judge_addons(symptoms)
            symptoms += self.examine_controllers(self.setup)
        left_out = {flag for _, flag in self.plane.left_out}
        for symptom in (each for each in symptoms if left_out.intersection(each.flags)):
            self.notes.skip(symptom.message, "a flag that bears on it had to be left out")
        return [each for each in symptoms if not left_out.intersection(each.flags)]

    def report(self, symptom: Symptom, edit: Edit | None, fallback: Origin | None) -> None:
        message = f"{edit.description}, {symptom.message}" if edit else symptom.message
        make = symptom.code.error if symptom.severity == "error" else symptom.code.warning
        self.notes.add(make(message, edit.origin if edit else fallback, symptom.hint))

    def verdict(self) -> Verdict:
        versions = versions_of(self.programs)
        found = [*self.notes.findings, *version_warnings(self.cluster, self.plan, versions)]
        standing: list[Finding] = [each for each in without_waived(self.cluster, found) if each in found]
        return Verdict(
            tuple(in_reading_order(standing)), tuple(self.notes.judged), tuple(self.notes.not_judged), versions
        )

    def _examine_address(self) -> Iterator[Symptom]:
        """Pods reach the API at the address of a stored Service, which does not follow the range."""
        service = self.plane.api.request("/api/v1/namespaces/default/services/kubernetes")
        address = value_at(service.data, "spec", "clusterIP")
        if address and address not in str(self.plan.settings["API_NAMES"]).split():
            message = f"the Service kubernetes keeps {address}, which the API server's certificate no longer names"
            yield Symptom(DATA_REFUSED, "address", message, ("service-cluster-ip-range",), "set it back")

    def _judge_addons(self, known: list[Symptom]) -> None:
        plane, wanted = self.plane, wanted_by_plan(self.plan)
        for addon in (addon for addon in self.plan.addon_files if not addon.path):
            self.notes.skip(f"the add-on {addon.name}", "the master fetches it, and the sandbox has no network")
        before = plane.keys()
        self.notes.findings += self.applier.judge(wanted)
        after = plane.keys()
        changed = {name for key, (_, name) in contents.stored_objects(before).items() if after.get(key) != before[key]}
        definitions = {each.data["metadata"]["name"]: each for each in wanted if each.data["kind"] == _DEFINITION}
        if not (edited := [name for name in definitions if name in changed]):
            return
        # A changed definition can hide or garble the objects of its kind.
        for symptom in (each for each in contents.read_everything(plane, before) if not each.is_among(known)):
            name = next((name for name in edited if name in symptom.message), edited[0])
            symptom = replace(symptom, message=f"with the changed definition {name}, {symptom.message}")
            self.report(symptom, None, definitions[name].origin("spec", "versions"))


def _refusal(component: str, failure: Failure) -> Symptom:
    is_slow = failure.kind == "silence"
    message = f"{component} {'is not ready in time' if is_slow else 'fails'} on the stored data: {failure.message}"
    severity: Severity = "warning" if is_slow else "error"
    return Symptom(DATA_REFUSED, component, message, _LIKELY_FLAGS[component], severity=severity, ends_trial=True)
