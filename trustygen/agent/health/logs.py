"""Finds, in a program's log, why it ended or why kubelet does not run a pod."""

import re
import time

_NOISE = re.compile(r"[ \t]|$|goroutine |created by |\S+\(.*\)$|[A-Z][A-Za-z ]*:$")  # usage texts and stack traces
_CAUSE = re.compile(
    r"^(Error|error|panic|flag provided|unknown flag|F\d{4} |(failed|unable) to )"
    r'|command failed|Failed to (run|start|parse|load|validate|listen) |level=fatal|"level":"(fatal|panic)"'
)
_TIME_PREFIX = re.compile(r'^(?:[IWEF]\d{4} [^\]]*\] |time="[^"]*" )')
_REFUSED = re.compile(
    "process (manifest|config) file|dmission denied|Failed to admit|Predicate failed|failed validation"
)
_TROUBLE = re.compile("Error syncing pod|Unable to (attach or )?mount|MountVolume.SetUp failed")
_HOPELESS = re.compile("InvalidImageName|ErrImageNeverPull")
_KLOG_TIME = slice(1, 21)

REFUSED, STUCK, TROUBLE = "refused", "stuck", "trouble"


def telling_lines(log: str) -> "list[str]":
    return [line for line in log.split("\n") if not _NOISE.match(line)]


def cause_of_exit(log: str) -> str:
    """The line most likely to say why the program ended. It loses its time, so that a repeat is no news."""
    lines = telling_lines(log)
    causes = [line for line in lines if _CAUSE.search(line)] or lines or [""]
    return _TIME_PREFIX.sub("", causes[-1])[:600]


def kubelet_objection(log: str, mentions: "list[str]", since: float, until: float) -> "tuple[str, str]":
    """What kubelet said against a pod between two Unix times: REFUSED, STUCK, TROUBLE or nothing, and its words.

    No interface of kubelet's tells this while the API server is down.
    """
    first, last = _klog_time(since), _klog_time(until + 1)
    found, start_failures = {}, 0
    for line in log.split("\n"):
        if not any(mention in line for mention in mentions):
            continue
        stamp, text = line[_KLOG_TIME], line.partition("] ")[2]
        # klog leaves out the year.
        if not (first <= stamp <= last if first <= last else stamp >= first or stamp <= last):
            continue
        if _REFUSED.search(line):
            found[REFUSED] = text
        elif _TROUBLE.search(line):
            start_failures += "RunContainerError" in line
            is_stuck = _HOPELESS.search(line) or ("RunContainerError" in line and start_failures > 1)
            found[STUCK if is_stuck else TROUBLE] = text
    return next(((kind, found[kind]) for kind in (REFUSED, STUCK, TROUBLE) if kind in found), ("", ""))


def _klog_time(moment: float) -> str:
    return time.strftime("%m%d %H:%M:%S", time.localtime(moment)) + ".{:06}".format(int(moment % 1 * 1e6))
