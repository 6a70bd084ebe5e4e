"""What may import what: the contracts in .importlinter, and what `--help` loads."""

import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def python(program):
    done = subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_import_contracts_are_kept():
    lint = "from importlinter.cli import lint_imports_command; lint_imports_command(['--no-cache'])"
    assert " 0 broken" in python(lint)


def test_help_loads_no_command_and_none_of_the_library():
    show_help = "import sys; from trustygen.cli.main import main; main(['--help'], standalone_mode=False)"
    loaded = python(f"{show_help}; print(*sys.modules)").splitlines()[-1].split()
    assert [name for name in loaded if name.startswith("trustygen.") and name.count(".") > 1] == ["trustygen.cli.main"]
