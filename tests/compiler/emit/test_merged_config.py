"""What the first boot does to the copy of the user-data that cloud-init's later stages read."""

import shlex
import subprocess

import pytest
import yaml

import trustygen

MERGED = "/var/lib/cloud/instance/cloud-config.txt"


@pytest.mark.parametrize("added", [[], [{"path": "/etc/late", "content": "x", "defer": True}]])
@pytest.mark.parametrize("others", [{}, {"runcmd": ["true"], "zypper": {"repos": ["a"]}}])
def test_only_files_that_are_already_written_leave_it(project, others, added):
    project.spec('os: noble\nfiles: [{path: /etc/motd, content: "a\\n\\nb: c\\n...\\n"}]')
    config = yaml.safe_load(trustygen.build(role="node").bundles[0].cloud_config) | others
    config["write_files"] += added
    # With the options of cloud-init's safeyaml.dumps.
    merged = project.write("merged", yaml.safe_dump(config, indent=4, explicit_start=True, explicit_end=True))
    command = shlex.split(config["bootcmd"][-1])[-1].partition("; systemctl")[0]
    subprocess.run(["sh", "-c", command.replace(MERGED, str(merged))], check=True)
    if not added:
        del config["write_files"]
    assert yaml.safe_load(merged.read_text()) == config
