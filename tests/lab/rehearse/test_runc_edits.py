"""The wrapper's sed script, run by the real sed."""

import json
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from trustygen.lab.rehearse.adjust import runc_edits

UNGRANTED = {"CAP_SYS_MODULE", "CAP_SYS_RAWIO", "CAP_SYS_TIME", "CAP_SYS_RESOURCE"}


def edited(config, *, may_raise_limits=False):
    script = runc_edits(may_raise_limits=may_raise_limits)
    text = json.dumps(config, separators=(",", ":"))
    return json.loads(subprocess.run(["sed", "-E", script], input=text, capture_output=True, text=True).stdout)


@given(st.lists(st.sampled_from(sorted({*UNGRANTED, "CAP_CHOWN", "CAP_NET_ADMIN"})), unique=True))
def test_only_capabilities_that_the_guest_lacks_are_taken_out(capabilities):
    assert edited({"bounding": capabilities}) == {"bounding": [c for c in capabilities if c not in UNGRANTED]}


def test_negative_oom_scores_are_lifted_only_where_root_cannot_set_them():
    assert edited({"oomScoreAdj": -998}) == {"oomScoreAdj": 0}
    assert edited({"oomScoreAdj": 1000}) == {"oomScoreAdj": 1000}
    assert edited({"oomScoreAdj": -998}, may_raise_limits=True) == {"oomScoreAdj": -998}


def test_a_privileged_container_cannot_write_the_hosts_sysctls():
    assert "/proc/sys/kernel" in edited({"linux": {"namespaces": []}})["linux"]["readonlyPaths"]


def test_an_ordinary_container_and_quoted_json_are_left_alone():
    config = {"env": ['A={"linux":{"oomScoreAdj":-1},"c":["CAP_SYS_TIME"]}'], "linux": {"readonlyPaths": ["/proc/sys"]}}
    assert edited(config) == config
