"""The scenario, which is the same in a project and in a rehearsal."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from trustygen.errors import MachineError, TrustygenError
from trustygen.findings import Finding
from trustygen.lab.acceptance.console import ACCEPTANCE_FAILED
from trustygen.lab.acceptance.sites import Site

_MAX_PODS = "73"  # no default, and every Node shows it
_CHANGE = f"--set=components.kubelet.config.maxPods={_MAX_PODS}"
_EVIDENCE = "evidence.tar.gz"


def play(site: Site) -> None:
    """Play the scenario, and clean up whatever happens. A failure's error has a finding for each of the two."""
    failures: tuple[Finding, ...] = ()
    try:
        site.prepare()
        _live_and_die(site)
    except TrustygenError as error:
        failures = error.findings
        for command in (("status",), ("logs", f"--out={_EVIDENCE}")):
            with suppress(TrustygenError):
                site.trustygen(*command)
        raise
    finally:
        site.console.shield()
        site.console.note("== Cleaning up")
        try:
            site.clean_up()
        except TrustygenError as error:
            error.findings = (*failures, *error.findings)
            raise


def evidence_of(site: Site) -> Path:
    """The archive of `logs`, which exists only after a failure."""
    return site.console.folder / _EVIDENCE


def _live_and_die(site: Site) -> None:
    note = site.console.note

    note("== A new cluster")
    site.trustygen("up", "--yes")
    site.trustygen("verify")

    note("== A change to every machine")
    _store(site, "early")
    site.trustygen("up", "--yes", _CHANGE)
    limits = site.kubectl("get", "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}")
    _expect("the Nodes' limits of pods", set(limits.split()), {_MAX_PODS})
    _expect(
        "whether `diff` finds changes", json.loads(site.trustygen("diff", _CHANGE, "--format=json"))["changed"], False
    )

    note("== A backup")
    backup = json.loads(site.trustygen("backup", "now", _CHANGE, "--format=json"))["id"]
    _store(site, "late")

    note("== A master is lost, and its disk is not")
    site.trustygen("replace", f"{site.name}-master", "--yes", _CHANGE)
    _expect("the stored Secrets", _stored(site), {"early", "late"})

    note("== All is lost but the bucket, and restored")
    site.trustygen("down", "--yes", "--delete-disk")
    site.trustygen("backup", "restore", backup, "--yes", _CHANGE)
    _expect("the restored Secrets", _stored(site), {"early"})
    site.trustygen("verify")

    note("== The end of the cluster")
    site.trustygen("down", "--yes", "--delete-disk", "--delete-releases")
    left = json.loads(site.trustygen("down", "--dry-run", "--delete-disk", "--delete-releases", "--format=json"))
    _expect("whether `down` has left anything", left["changed"], False)


def _store(site: Site, name: str) -> None:
    site.kubectl("create", "secret", "generic", name, f"--from-literal=moment={name}")


def _stored(site: Site) -> set[str]:
    return set(
        site.kubectl("get", "secrets", "--field-selector=type=Opaque", "-o", "jsonpath={..metadata.name}").split()
    )


def _expect(subject: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise MachineError(ACCEPTANCE_FAILED.error(f"{subject}: expected {wanted}, and found {found}"))
