"""Settings and fixtures that all tests share."""

import json
import os
import shutil
import textwrap

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tests import faults  # noqa: F401 (it gives servers `fail` and `heal`)
from trustygen.cli.main import main

# Google's libraries and kubelet look for a cloud's metadata server. Port 9 on loopback refuses at once.
os.environ.update(
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA="true",
    # No test can reach a real project, whatever credentials the developer has.
    GOOGLE_APPLICATION_CREDENTIALS=os.devnull,
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    TRUSTYGEN_COMPUTE_ENDPOINT="http://127.0.0.1:9",
    TRUSTYGEN_UBUNTU_IMAGES="none",
    # `up` and `inject` would run the deep check wherever the cache happens to hold binaries.
    TRUSTYGEN_DEEP="false",
    # `init` would take the developer's own project and zone.
    CLOUDSDK_CORE_PROJECT="",
    CLOUDSDK_COMPUTE_ZONE="",
)

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


class Project:
    """An empty current folder, and the command line."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def spec(self, text):
        return self.write("cluster.yaml", text)

    def run(self, *arguments, stdin=None):
        return CliRunner().invoke(main, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False)

    def json(self, *arguments):
        """The JSON report, with the exit status under `status`."""
        result = self.run(*arguments, "--format", "json")
        return {**json.loads(result.stdout), "status": result.exit_code}


@pytest.fixture
def renderers():
    if not (shutil.which("helm") and shutil.which("kustomize")):
        pytest.skip("helm and kustomize are not on PATH")


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Project(folder)
