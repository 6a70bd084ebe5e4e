"""How often the deep check and a rehearsal agree, on seeded random flags that a plain build accepts. Run it as root."""

from __future__ import annotations

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import trustygen
from trustygen.compiler.flagtables.catalog import Catalog, shipped_folder
from trustygen.compiler.flagtables.table import KUBERNETES_COMPONENTS

SERIES = "1.34"
FLAGS_PER_SPEC = 4
_NUMBERS = ("-1", "0", "1", "50", "5000")
_VALUES = {
    "bool": ("true", "false"),
    "duration": ("-1s", "0s", "1s", "45s", "2h"),
    **dict.fromkeys(("int32", "int64", "float32", "float64"), _NUMBERS),
}
_REHEARSAL_VERDICTS = {0: "pass", 4: "fail"}  # any other status decides nothing


def specs(seed: int) -> Iterator[list[str]]:
    """Each is a list of values for --set."""
    tables = [table for name in KUBERNETES_COMPONENTS if (table := Catalog(shipped_folder()).table(name, SERIES))]
    choices = [
        (f"components.{table.component}.flags.{flag}", values)
        for table in tables
        for flag, kind in table.flags.items()
        if (values := table.words.get(flag) or _VALUES.get(kind)) and flag != "help"
    ]
    draw = random.Random(seed)
    while True:
        flags = [f"{key}={draw.choice(values)}" for key, values in draw.sample(choices, FLAGS_PER_SPEC)]
        overrides = ["os=bookworm", f'kubernetes="{SERIES}"', *flags]
        if not any(finding.severity == "error" for finding in trustygen.check(overrides=overrides)):
            yield overrides


def rehearse(overrides: list[str], binaries: Path) -> tuple[str, str]:
    options = [word for override in overrides for word in ("--set", override)]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "trustygen", "rehearse", "--binaries", str(binaries), *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    errors = [line for line in done.stderr.splitlines() if "error[" in line]
    return _REHEARSAL_VERDICTS.get(done.returncode, "undecided"), " ".join(errors[:1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--minutes", type=float, default=120, help="start no spec after this long")
    options = parser.parse_args()
    limit, pairs = time.monotonic() + 60 * options.minutes, Counter[tuple[str, str]]()
    for overrides in itertools.islice(specs(options.seed), options.count):
        if time.monotonic() > limit:
            break
        verdict = trustygen.deep_check(trustygen.build(overrides=overrides), options.binaries)
        deep = "pass" if verdict.ok else "fail"
        rehearsal, reason = rehearse(overrides, options.binaries.absolute())
        pairs[deep, rehearsal] += 1
        print(f"deep {deep}, rehearsal {rehearsal}: {' '.join(overrides[2:])}", flush=True)
        for line in (*(f.message for f in verdict.findings if f.origin), *map(": ".join, verdict.not_judged), reason):
            print(f"    {line[:300]}", flush=True)
    decided = sum(count for (_, rehearsal), count in pairs.items() if rehearsal != "undecided")
    print(f"agree on {pairs['pass', 'pass'] + pairs['fail', 'fail']} of {decided}: {dict(pairs)}")


if __name__ == "__main__":
    main()
