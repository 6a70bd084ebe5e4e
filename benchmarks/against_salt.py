"""Times `trustygen render` against a Salt process that renders the same master, and compares their output.

From the project's root, with salt-call on PATH: python -m benchmarks.against_salt SALTBASE PILLAR GRAINS
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests.saltbase.real_salt import salt_command, why_not, written
from trustygen.layout import MANIFESTS

RUNS = 5


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    if reason := why_not() or (len(sys.argv) != 4 and __doc__):
        sys.exit(reason)
    tree, pillar, grains = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as salt_folder, tempfile.TemporaryDirectory() as own_folder:
        values = [yaml.safe_load(path.read_text()) for path in (pillar, grains)]
        salt = salt_command(Path(salt_folder), tree / "salt", *values, (MANIFESTS,), tree / "pillar")
        own = [sys.executable, "-m", "trustygen", "render", "--role=master", f"--saltbase={tree}"]
        own += [f"--pillar={pillar}", f"--grains={grains}", f"--out={own_folder}/out{MANIFESTS}"]
        # In turns, so that both meet the same load. The first round fills the caches.
        rounds = [(seconds(salt), seconds(own)) for _ in range(RUNS + 1)][1:]
        same = written(Path(salt_folder)) == written(Path(own_folder))
    salt_time, own_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"Salt {salt_time:.2f} s, trustygen {own_time:.2f} s: {salt_time / own_time:.1f} times as fast")
    print("the same bytes" if same else "the outputs differ")


if __name__ == "__main__":
    main()
