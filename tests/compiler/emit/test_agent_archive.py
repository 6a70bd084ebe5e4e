"""Each kind of machine gets only a part of the agent."""

import io
import subprocess
import sys
import tarfile

import pytest

from trustygen.compiler.emit.programs import AgentArchive

IMPORT_ALL = "import agent, pkgutil; [__import__(m.name) for m in pkgutil.walk_packages(agent.__path__, 'agent.')]"


@pytest.mark.skipif(sys.platform != "linux", reason="the agent needs Linux")
@pytest.mark.parametrize("parts", [(False,), (True,), (True, "backup"), (True, "masters")], ids=str)
def test_no_module_imports_one_that_is_left_out(parts, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(AgentArchive(*parts).file.content)) as archive:
        archive.extractall(tmp_path)
    subprocess.run([sys.executable, "-E", "-S", "-c", IMPORT_ALL], cwd=tmp_path, check=True)
    assert (tmp_path / "agent/addons.py").exists() == parts[0]
