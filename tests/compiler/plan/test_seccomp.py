"""Docker's seccomp profile on upstart, loaded into this kernel in the way that Docker 18.06's runc loads one."""

import ctypes.util
import json
import platform
import subprocess
import sys

import pytest

from tests.output import released

PROFILE = "/opt/trustygen/seccomp.json"
# That runc has EPERM as its only error, no stub for newer calls, and skips a name that its libseccomp does not know.
CONFINED = """
import ctypes, json, os, sys
profile, capabilities = json.load(sys.stdin), set(sys.argv[2:])
seccomp = ctypes.CDLL("libseccomp.so.2")
ACTIONS = {"SCMP_ACT_ALLOW": 0x7FFF0000, "SCMP_ACT_ERRNO": 0x50001, "SCMP_ACT_TRACE": 0x7FF00001}
OPERATORS, STATX = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}, 332
class Comparison(ctypes.Structure):
    _fields_ = [("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64)]
seccomp.seccomp_init.restype = ctypes.c_void_p
context = ctypes.c_void_p(seccomp.seccomp_init(ACTIONS[profile["defaultAction"]]))
for rule in profile["syscalls"]:
    needed, excluded = (set(rule.get(key, {}).get("caps", ())) for key in ("includes", "excludes"))
    if needed - capabilities or excluded & capabilities or rule["action"] == profile["defaultAction"]:
        continue
    args = [(a["index"], OPERATORS[a["op"]], a["value"], a.get("valueTwo", 0)) for a in rule.get("args", ())]
    for name in rule["names"]:
        if 0 <= (number := seccomp.seccomp_syscall_resolve_name(name.encode())) <= STATX:
            array = (Comparison * len(args))(*args)
            assert seccomp.seccomp_rule_add_array(context, ACTIONS[rule["action"]], number, len(args), array) == 0
assert seccomp.seccomp_load(context) == 0
os.execv(sys.executable, [sys.executable, "-Ic", sys.argv[1]])
"""
PROBE = """
import ctypes, errno, json, threading
libc = ctypes.CDLL(None, use_errno=True)
def outcome(number, *arguments):
    return errno.errorcode[ctypes.get_errno()] if libc.syscall(number, *arguments) < 0 else "ok"
try:
    threading.Thread(target=int).start()
    thread = True
except RuntimeError:
    thread = False
calls = {"clone3": outcome(435, 0, 0), "unshare": outcome(272, 0), "keyctl": outcome(250, -1)}
print(json.dumps({"thread": thread, **calls}))
"""
needs_seccomp = pytest.mark.skipif(
    platform.machine() != "x86_64" or not ctypes.util.find_library("seccomp"), reason="needs libseccomp on x86-64"
)


def confined(profile, *capabilities):
    command = [sys.executable, "-Ic", CONFINED, PROBE, *capabilities]
    return json.loads(subprocess.run(command, input=json.dumps(profile), text=True, stdout=subprocess.PIPE).stdout)


@needs_seccomp
def test_a_current_glibc_starts_a_thread_and_what_docker_refuses_stays_refused(project):
    profile = json.loads(released()[PROFILE].content)
    assert confined(profile) == {"thread": True, "clone3": "ENOSYS", "unshare": "EPERM", "keyctl": "EPERM"}
    assert confined(profile, "CAP_SYS_ADMIN")["unshare"] == "ok"
    as_dockers_own = confined(profile | {"defaultAction": "SCMP_ACT_ERRNO"})
    assert as_dockers_own["clone3"] == "EPERM"
    assert as_dockers_own["thread"] == (tuple(map(int, platform.libc_ver()[1].split("."))) < (2, 34))


def test_only_the_docker_of_upstart_gets_it_and_the_user_may_choose_another(project):
    files = released()
    assert json.loads(files["/etc/docker/daemon.json"].content)["seccomp-profile"] == PROFILE
    assert files[PROFILE].restarts == ("docker",)
    for overrides in (
        ["os=jammy", "runtime=docker", "kubernetes=1.23"],
        ["components.docker.flags.seccomp-profile=/etc/own.json"],
    ):
        files = released("node", *overrides)
        assert PROFILE not in files
        assert "seccomp-profile" not in json.loads(files["/etc/docker/daemon.json"].content)
