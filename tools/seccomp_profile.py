"""Writes schemas/seccomp.json from the kernel's lists of system calls.

    python tools/seccomp_profile.py [/usr/include/x86_64-linux-gnu/asm]

It allows what Docker 18.06 allows by default. That Docker answers every other call with EPERM, on which glibc gives up;
only ENOSYS makes it fall back from clone3 to clone, or from faccessat2 to faccessat. Its runc can return no other error
than EPERM, and skips the names that its libseccomp does not know. But the kernel answers ENOSYS to a call that is to be
traced while there is no tracer, so that is the default action. The calls that Docker refuses are refused by name, where
no tracer can let them through.
"""

from __future__ import annotations

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

PROFILE = Path(__file__).parent.parent / "schemas" / "seccomp.json"
_NEWEST_KNOWN = "statx"  # to Docker 18.06's own profile
_BY_CAPABILITY = {
    "DAC_READ_SEARCH": "open_by_handle_at",
    "SYS_ADMIN": "bpf fanotify_init lookup_dcookie mount name_to_handle_at perf_event_open quotactl setdomainname "
    "sethostname setns umount umount2 unshare",
    "SYS_BOOT": "reboot",
    "SYS_CHROOT": "chroot",
    "SYS_MODULE": "delete_module finit_module init_module query_module",
    "SYS_PACCT": "acct",
    "SYS_PTRACE": "kcmp process_vm_readv process_vm_writev ptrace",
    "SYS_RAWIO": "ioperm iopl",
    "SYS_TIME": "clock_settime settimeofday stime",
    "SYS_TTY_CONFIG": "vhangup",
}
_REFUSED = """_sysctl add_key bdflush clock_adjtime get_mempolicy kexec_file_load kexec_load keyctl mbind membarrier
    migrate_pages move_pages nice oldfstat oldlstat oldolduname oldstat olduname pivot_root pkey_alloc pkey_free
    pkey_mprotect readdir request_key set_mempolicy sgetmask sigaction signal sigpending sigprocmask sigsuspend ssetmask
    swapoff swapon sysfs uselib userfaultfd ustat vm86 vm86old"""
# The kernel has numbers for these, and answers ENOSYS.
_UNIMPLEMENTED = """afs_syscall break create_module ftime get_kernel_syms getpmsg gtty idle lock mpx nfsservctl prof
    profil putpmsg security stty tuxcall ulimit vserver"""
_PERSONALITIES = (0, 0x8, 0x20000, 0x20008, 0xFFFFFFFF)  # Linux, its 32-bit form, each with UNAME26; and the query
_NEW_NAMESPACES = 0x7C020000  # CLONE_NEWNS, -UTS, -IPC, -USER, -PID and -NET


def known_calls(headers: Path) -> set[str]:
    calls: set[str] = set()
    for header in ("unistd_64.h", "unistd_32.h"):
        numbers = {name: int(n) for name, n in re.findall(r"__NR_(\w+) (\d+)", (headers / header).read_text())}
        calls |= {name for name, number in numbers.items() if number <= numbers[_NEWEST_KNOWN]}
    return calls


def rules(calls: set[str]) -> list[dict[str, Any]]:
    def rule(action: str, names: str, **conditions: Any) -> dict[str, Any]:
        return {"names": sorted(names.split()), "action": f"SCMP_ACT_{action}", **conditions}

    special = " ".join((_REFUSED, _UNIMPLEMENTED, *_BY_CAPABILITY.values(), "clone personality"))
    admin = {"caps": ["CAP_SYS_ADMIN"]}
    no_namespace = {"index": 0, "value": _NEW_NAMESPACES, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"}
    return [
        rule("ALLOW", " ".join(calls - set(special.split()))),
        rule("ERRNO", _REFUSED),
        *(rule("ALLOW", "personality", args=[{"index": 0, "value": n, "op": "SCMP_CMP_EQ"}]) for n in _PERSONALITIES),
        rule("ALLOW", "clone", includes=admin),
        rule("ALLOW", "clone", excludes=admin, args=[no_namespace]),
        *(
            rule(action, names, **{condition: {"caps": [f"CAP_{capability}"]}})
            for capability, names in _BY_CAPABILITY.items()
            for action, condition in (("ALLOW", "includes"), ("ERRNO", "excludes"))
        ),
    ]


def main() -> None:
    headers = Path(sys.argv[1] if sys.argv[1:] else "/usr/include/x86_64-linux-gnu/asm")
    architectures = json.dumps([f"SCMP_ARCH_{name}" for name in ("X86_64", "X86", "X32")])
    texts = (json.dumps(rule, separators=(", ", ":")) for rule in rules(known_calls(headers)))
    lines = ",\n".join(textwrap.fill(text, 160, break_long_words=False).replace(", ", ",") for text in texts)
    PROFILE.write_text(
        f'{{"defaultAction": "SCMP_ACT_TRACE", "architectures": {architectures}, "syscalls": [\n{lines}\n]}}\n'
    )


if __name__ == "__main__":
    main()
