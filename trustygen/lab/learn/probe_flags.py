"""Finds a binary's flags, with the type and deprecation of each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache

from trustygen.lab.learn import helptext
from trustygen.lab.learn.binary import STOP, Binary

# Labels in --help that settle the type. Any other flag is probed.
_LABELS = {
    "": "bool",
    "string": "string",
    "stringArray": "string",
    "strings": "list",
    "stringSlice": "list",
    "duration": "duration",
    "int": "int64",
    "int64": "int64",
    "int32": "int32",
    "uint": "uint64",
    "float": "float64",
    "float32": "float32",
    "ip": "ip",
    "ipNet": "cidr",
    "cidrs": "cidrs",
    "ipport": "ip-port",
    "portRange": "port-range",
    "port-range": "port-range",
    "quantity": "quantity",
    "version[=true]": "optional",
}
# What a flag says of the value `@` -> its type. The first match counts.
_COMPLAINTS = {
    "ParseBool|boolean value": "bool",
    "invalid duration": "duration",
    "ParseFloat": "float64",
    "ParseUint": "uint64",
    "ParseInt": "int64",
    "Atoi": "decimal",
    "parse IP|valid IP": "ip",
    "CIDR": "cidrs",
    "string<string": "thresholds",
    "string=bool|missing bool value": "gates",
    "string=string|formatted as key=value": "pairs",
    "string:string": "headers",
    "filename=N|pattern=N": "modules",
}
# Types that one complaint covers: (type, a value that it takes and the other does not, the other).
_NARROWER = (
    ("int64", str(2**31), "int32"),
    ("uint64", str(2**32), "uint32"),
    ("uint32", str(2**16), "uint16"),
    ("float64", "1e39", "float32"),
)
_SAMPLES = {
    "duration": "1s",
    "ip": "127.0.0.1",
    "cidrs": "10.0.0.0/8",
    "thresholds": "a<1",
    "gates": "",
    "pairs": "a=1",
    "headers": "a:1",
    "modules": "a=1",
}


def probe_flags(
    binary: Binary, help_text: str, candidates: Iterable[str]
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each flag's type, and each deprecated flag's successors."""
    listed = helptext.listed_flags(help_text)
    labels = {} if binary.name == "etcd" else _LABELS  # etcd's help shows defaults, not types
    flags = {name: labels[entry.label] for name, entry in listed.items() if entry.label in labels}
    spellings = {name if takes_underscores_literally(binary) else name.replace("_", "-") for name in candidates}
    hidden = binary.may_know(spellings - set(listed) - {"help", STOP[2:]})
    probed = _probe_types(binary, [name for name in listed if name not in flags] + hidden)
    flags.update(probed, help="bool")
    if "feature-gates" in flags:
        flags["feature-gates"] = "gates"  # newer versions parse it only after all flags
    texts = {name: entry.text for name, entry in listed.items() if name in flags}
    notices = {name: notice for name, text in texts.items() if (notice := helptext.deprecation(text))}
    notices.update(_notices(binary, {name: _SAMPLES.get(probed[name], "1") for name in hidden if name in probed}))
    found = {name: helptext.successors(name, notice, flags) for name, notice in notices.items()}
    return flags, {name: others for name, others in found.items() if others is not None}


@cache
def takes_underscores_literally(binary: Binary) -> bool:
    """Whether `_` in a flag's name differs from `-`. In most versions it does not."""
    return binary.name == "etcd" or bool(refusals(binary, {"feature_gates": ""}))


def refusals(binary: Binary, values: Mapping[str, str]) -> dict[str, str | None]:
    """Why each refused `--name=value` was refused; None where there is no such flag.

    The parser stops at its first refusal, so one process settles every flag up to that one.
    """
    refused: dict[str, str | None] = {}
    names = list(values)
    while names:
        output = binary.ask(*(f"--{name}={values[name]}" for name in names), STOP)
        name, reason = _first_refusal(output)
        if name == STOP[2:]:
            break
        if name not in names:
            raise binary.failure(f"answered a probe with: {output.strip()[:200]}")
        refused[name] = reason
        names = names[names.index(name) + 1 :]
    return refused


def _notices(binary: Binary, values: Mapping[str, str]) -> list[tuple[str, str]]:
    """The deprecation notices of hidden flags, which are printed only when the whole command line parses."""
    refused = refusals(binary, values)
    output = binary.ask(*(f"--{name}={value}" for name, value in values.items() if name not in refused), "--help")
    return re.findall(r"Flag --([\w.-]+) has been deprecated, (.*)", output)


def _first_refusal(output: str) -> tuple[str, str | None]:
    if match := re.search(r"(?:unknown flag: --|flag provided but not defined: -)([\w.-]+)", output):
        return match[1], None
    if match := re.search(
        r'invalid (?:argument|(?:boolean )?value) ".*?" for (?:flag )?"?(?:-\w, )?--?([\w.-]+).*', output
    ):
        return match[1], match[0]
    return "", None


def _probe_types(binary: Binary, names: list[str]) -> dict[str, str]:
    refused = refusals(binary, dict.fromkeys(names, "@"))
    types = {}
    for name in names:
        if (reason := refused.get(name, "")) is not None:
            types[name] = next((kind for words, kind in _COMPLAINTS.items() if re.search(words, reason)), "string")
    types.update(_types_by_trial(binary, [name for name in types if "parse error" in (refused.get(name) or "")]))
    for wide, value, narrow in _NARROWER:
        too_large = refusals(binary, {name: value for name, kind in types.items() if kind == wide})
        types.update(dict.fromkeys(too_large, narrow))
    ranges = [name for name, kind in types.items() if kind == "decimal" and name.endswith("port-range")]
    types.update(dict.fromkeys(ranges, "port-range"))
    if "stderrthreshold" in types:  # it complains like a number, but takes a name too
        types["stderrthreshold"] = "severity"
    if "int" in types.get("v", ""):  # the log level is never read as octal or hexadecimal
        types["v"] = "level" if types["v"].startswith("u") else "decimal"
    return types


def _types_by_trial(binary: Binary, names: list[str]) -> dict[str, str]:
    """Find each flag's type by trying values, as Go's own flag package says no more than "parse error"."""
    types: dict[str, str] = {}
    for kind, value in (("bool", "true"), ("duration", "1s"), ("float64", "0.5"), ("int64", "-1"), ("uint64", "1")):
        left = [name for name in names if name not in types]
        refused = refusals(binary, dict.fromkeys(left, value))
        types.update({name: kind for name in left if name not in refused})
    return types
