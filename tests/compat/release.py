"""A released trustygen, taken from git history and run in processes of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

FIRST, LAST = COMMITS = ("62c38af", "3694e6b")
REPOSITORY = Path(__file__).parents[2]

# No machine boots, so `up` has no API to ask about nodes.
_COMMANDS = """
import json, unittest.mock, click.testing
from trustygen.cli.main import main
from trustygen.fleet import up, waiting
from trustygen.gce import compute_rest
up.Drainer = unittest.mock.MagicMock()
compute_rest.FIRST_PAUSE = waiting.POLL_SECONDS = 0.005
results = [click.testing.CliRunner().invoke(main, [*line.split(), "--format=json"], catch_exceptions=False)
           for line in sys.argv[1:]]
print(json.dumps([{**json.loads(result.stdout), "status": result.exit_code} for result in results]))
"""


class Release:
    def __init__(self, source, commit):
        self.source, self.commit = source, commit

    @classmethod
    def extract(cls, folder, commit):
        try:
            archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"git history lacks the released commit {commit}: this is a shallow clone, or no clone")
        subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)
        return cls(folder, commit)

    def python(self, program, *arguments, cwd=None):
        """What `program` prints, when `import trustygen` gives it the release."""
        prelude = f"import sys; sys.path[0] = {str(self.source)!r}\n"
        prelude += "import trustygen; assert trustygen.__file__.startswith(sys.path[0])\n"
        command = [sys.executable, "-c", prelude + program, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *command_lines):
        """Each command's JSON report, with its exit status under `status`."""
        return json.loads(self.python(_COMMANDS, *command_lines))

    def run(self, *command_lines):
        """The same, for commands that must succeed."""
        reports = self.json(*command_lines)
        assert [report for report in reports if report["status"]] == []
        return reports
