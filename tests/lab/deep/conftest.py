import pytest

from tests.lab.deep.real import binaries_folder


@pytest.fixture(scope="session")
def runtimes():
    """A folder with containerd and Docker, unpacked from Debian's packages into the cache."""
    from trustygen.artifacts.unpack import unpack_packages
    from trustygen.progress import SILENT

    names = ("dockerd", "containerd", "ctr", "runc")
    binaries_folder()
    folder = unpack_packages("debian-tests", ("docker.io", "containerd", "runc"), names, SILENT)
    if folder is None:
        pytest.skip("apt-get cannot fetch containerd and Docker")
    return folder


@pytest.fixture
def binaries(runtimes, tmp_path, monkeypatch):
    """A folder for --binaries that has everything, so that no test downloads. The cache starts empty."""
    from trustygen.errors import OperationError
    from trustygen.lab.deep.sandbox import Sandbox

    try:
        Sandbox("test", (), {}).release()
    except OperationError as error:
        pytest.skip(str(error))
    folder = tmp_path / "binaries"
    folder.mkdir()
    for entry in (*binaries_folder().iterdir(), *runtimes.iterdir()):
        (folder / entry.name).symlink_to(entry)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TRUSTYGEN_BINARIES", str(folder))
    return folder
