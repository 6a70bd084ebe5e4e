"""Finds the values that flags take: a fixed list of words, or a file of certain API versions."""

from __future__ import annotations

import mmap
import re
from collections.abc import Container, Mapping
from tempfile import TemporaryDirectory

from trustygen.compiler.flagtables.named_files import FILE_KINDS
from trustygen.lab.learn import helptext
from trustygen.lab.learn.binary import Binary

_NONSENSE = "nonsense"
_NO_KUBECONFIG = "--kubeconfig=/no/such/kubeconfig"
# With these a component validates its settings, and then exits whatever it finds.
_STOPPERS = {
    "kube-apiserver": ("--etcd-servers=", "--advertise-address=10.0.0.1", "--audit-log-path=-"),
    "kube-controller-manager": ("--secure-port=0", "--port=0", _NO_KUBECONFIG),
    "kube-scheduler": ("--secure-port=0", "--port=0", _NO_KUBECONFIG),
    "kube-proxy": ("--iptables-masquerade-bit=99", _NO_KUBECONFIG),
    "kubelet": ("--image-gc-high-threshold=101", _NO_KUBECONFIG),
}
_INTRODUCTION = re.compile(
    r"(?i)\b(?:(?:possible|valid|allowed|known|permitted|supported|acceptable) (?:\w+ )?"
    r"(?:values|options|formats|modes)|options(?=:)|list of(?=:)|one of)(?: are| is)?:? *"
)
_WORD = r"[A-Za-z][\w/+-]*(?:\.\w+)*"
_ENUMERATION = re.compile(
    rf"""\[?(?:["'`]?{_WORD}["'`]?(?: \([^)]*\))?(?:, ?(?:and |or )?| and | or |(?=[.\]]|$| \()))+"""
)


def probe_words(binary: Binary, help_text: str, flags: Mapping[str, str]) -> dict[str, list[str]]:
    """Find the flags that take only the words that help lists: the binary must accept those and refuse another."""
    candidates = {
        name: words
        for name, entry in helptext.listed_flags(help_text).items()
        if flags.get(name) in ("string", "list") and "admission" not in name and len(words := _listed(entry.text)) > 1
    }
    if not candidates or binary.name not in _STOPPERS:
        return {}
    with TemporaryDirectory() as folder:
        folders = (f"--cert-dir={folder}", f"--root-dir={folder}")
        stoppers = [flag for flag in (*_STOPPERS[binary.name], *folders) if flag[2:].partition("=")[0] in flags]
        usual = _complaints(binary.ask(*stoppers))

        def refusal(name: str, word: str) -> str:
            return " ".join(sorted(_complaints(binary.ask(*stoppers, f"--{name}={word}")) - usual))

        found: dict[str, list[str]] = {}
        for name, words in candidates.items():
            if (reason := refusal(name, _NONSENSE)) and (taken := next((w for w in words if not refusal(name, w)), "")):
                # A listed word may need a gate or a companion, so none is struck out. The refusal may list more.
                found |= {name: sorted({*words, *_listed(reason)})} if refusal(name, taken.swapcase()) else {}
        return found


def _listed(text: str) -> list[str]:
    matches = (_ENUMERATION.match(text, start.end()) for start in _INTRODUCTION.finditer(text))
    lists = (re.sub(r"\([^)]*\)", "", match[0]) for match in matches if match)
    return [word for each in lists for word in re.findall(_WORD, each) if word not in ("and", "or")]


def _complaints(output: str) -> set[str]:
    """The error lines, without what changes from run to run."""
    lines = re.split(r"(?m)^(?:Usage:|goroutine )", output)[0].splitlines()
    return {re.sub(r"^[EF]\d{4} [^\]]*\] ", "", line) for line in lines if not re.match(r"[IW]\d{4} |Flag --", line)}


def file_versions(binary: Binary, flags: Container[str]) -> dict[str, list[str]]:
    """For each flag, the versions of its kind that are compiled in, read from the method names that Go keeps."""
    found = {}
    with binary.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for flag, (kind, package) in FILE_KINDS.get(binary.name, {}).items():
            methods = re.finditer(re.escape(f".(*{kind}).DeepCopyObject").encode(), content)
            paths = [content[max(0, match.start() - 80) : match.start()] for match in methods]
            matches = (re.search(rf"/{package}/(v\d\w*)$".encode(), path) for path in paths)
            if (versions := sorted({match[1].decode() for match in matches if match})) and flag in flags:
                found[flag] = versions
    return found
