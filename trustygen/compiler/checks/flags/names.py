"""Checks that a version has a flag, a feature gate or an admission plugin of a given name."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from trustygen.compiler.checks.flags.programs import Program
from trustygen.compiler.flagtables.history import explain_absence, spelt
from trustygen.compiler.flagtables.table import Kind
from trustygen.findings import Code, Finding, Origin

UNKNOWN_FLAG = Code(
    "unknown-flag",
    cause="This version of the component has no such flag, and exits when it is given one.",
    cure="Follow the hint: delete it, or use its successor. For a build of your own, run `trustygen learn`.",
)
UNVERIFIED_SETTING = Code(
    "unverified-setting",
    cause="No table from real binaries covers this version, so a flag or gate could not be confirmed.",
    cure="Run `trustygen learn DIR` on that version's binaries and commit flag-tables/, or waive the warning.",
)
LEARN_HINT = "`trustygen learn DIR`, on that version's binaries, settles it"


def check_name(
    program: Program, code: Code, kind: Kind, name: str, origin: Callable[[], Origin | None], *, ours: bool = False
) -> Iterator[Finding]:
    table = program.table
    assert table is not None
    known = name in table.names(kind)
    first_patch = table.since_patch.get(name, 0)
    if known and program.patch >= first_patch and (ours or name not in table.unsure):
        return

    what = f"{kind} {spelt(kind, name)}"
    if known and program.patch < first_patch:
        hint = f"it was added in {program.series}.{first_patch}"
        yield code.error(f"{program}.{program.patch} has no {what}", origin(), hint)
    elif known:
        doubt = "may have no" if kind == "flag" else "may have dropped or locked the"
        yield UNVERIFIED_SETTING.warning(f"{program} {doubt} {what}", origin(), LEARN_HINT)
    elif (absence := explain_absence(program.catalog, table, kind, name)).certain:
        yield code.error(f"{program} has no {what}", origin(), absence.hint)
    else:
        hint = f"{absence.hint.rstrip('?')}{'?' if absence.hint.endswith('?') else ';'} " if absence.hint else ""
        yield code.warning(f"{program} has no {what} that trustygen knows of", origin(), hint + LEARN_HINT)
