import os

import pytest

from trustygen.agent.base.system import Failure
from trustygen.agent.boot.disk import require_blank

SIZE = (9 << 20) + 4096


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk"
    path.write_bytes(bytes(SIZE))
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except (AttributeError, OSError):
        pytest.skip("the temporary folder takes no direct reads")
    return path


def code_for(path):
    try:
        return require_blank(str(path))
    except Failure as failure:
        return failure.code


@pytest.mark.parametrize("offset", [0, 4 << 20, SIZE - 1])
def test_one_byte_anywhere_makes_it_foreign(disk, offset):
    assert code_for(disk) is None
    with disk.open("r+b") as stream:
        stream.seek(offset)
        stream.write(b"\x01")
    assert code_for(disk) == "master-disk-foreign"


def test_what_cannot_be_read_is_not_blank(disk):
    disk.write_bytes(b"")
    assert (code_for(disk), code_for(disk.with_name("absent"))) == ("master-disk-foreign", "master-disk-failed")
