from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("before", "after"), [(None, b"/dist/\n"), (b"caf\xe9", b"caf\xe9\n/dist/\n"), (b"dist\r\n", b"dist\r\n")]
)
def test_init_has_git_ignore_dist_once_and_keeps_the_other_lines(project, before, after):
    if before:
        project.write(".gitignore", before)
    assert [project.run("init", "--force").exit_code for _ in range(2)] == [0, 0]
    assert Path(".gitignore").read_bytes() == after
