"""Checks that the user's units, drop-ins, upstart jobs and scripts would start, and leave ours working."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping

from trustygen.compiler.layout import SCRIPTS
from trustygen.compiler.plan.model import File
from trustygen.compiler.targets import Init
from trustygen.findings import Code, Finding

NEVER_STARTED = Code(
    "never-started",
    cause="A unit or upstart job under `files` is written to the machine, but nothing enables or starts it.",
    cure="Declare it under `jobs`, which starts, logs and watches it.",
)
BAD_DROP_IN = Code(
    "bad-drop-in",
    cause="A drop-in or override is one that the init system refuses or ignores, or it changes how a job of ours runs.",
    cure="Set flags under `components`, and run your own commands under `jobs`.",
)
SCRIPT_CANNOT_RUN = Code(
    "script-cannot-run",
    cause="A program under `files` cannot be executed: it has Windows line ends or a byte order mark, or lacks "
    "a `#!` line or the mode to run.",
    cure='Save it as UTF-8 with Unix line ends, start it with `#!`, and give it `mode: "0755"`.',
)

_UNITS = r"/(?:etc|lib|usr/lib|usr/local/lib)/systemd/system/"
_UNIT = re.compile(rf"{_UNITS}([^/]+)\.(service|socket|timer|path|mount|automount|swap)")
_DROP_IN = re.compile(rf"{_UNITS}([^/]+)\.d/([^/]+)")
_UPSTART_JOB = re.compile(r"/etc/init/(.+)\.(conf|override)")
_STARTER = r"(?m)(^\s*(Wants|Requires|BindsTo|Upholds|OnFailure|OnSuccess|Unit|Service)\s*=|systemctl\b)"
_USE_JOBS = "declare it under `jobs` instead, which starts, logs and watches it"
_USE_COMPONENTS = "set flags under `components`, and run your own commands under `jobs`"


def check_service_file(file: File, files: Mapping[str, File], init: Init) -> Iterator[Finding]:
    """Check a unit, drop-in, upstart job or script. `files` are all of the machine's files, by path."""
    if init == "systemd" and (match := _DROP_IN.fullmatch(file.path)):
        yield from _check_drop_in(file, match[2], files.get(f"/etc/systemd/system/{match[1]}"))
    elif init == "systemd" and (match := _UNIT.fullmatch(file.path)):
        yield from _check_unit(file, match[1], match[2], files)
    elif init == "upstart" and (match := _UPSTART_JOB.fullmatch(file.path)):
        yield from _check_upstart_job(file, match[1], files)
    else:
        yield from _check_script(file, files)


def _settings(file: File, key: str) -> list[str]:
    return [value.strip() for value in re.findall(rf"(?m)^[ \t]*{key}[ \t]*=(.*)", _text(file))]


def _text(file: File) -> str:
    return file.content.decode(errors="replace")


def _check_drop_in(file: File, name: str, unit: File | None) -> Iterator[Finding]:
    if not name.endswith(".conf"):
        yield BAD_DROP_IN.warning(f"systemd ignores {file.path}", file.origin, "end a drop-in's name with .conf")
        return
    if unit is None:
        return
    unit_name, commands = posixpath.basename(unit.path), _settings(file, "ExecStart")
    own_type, new_type = (["simple", *_settings(source, "Type")][-1] for source in (unit, file))
    kind = new_type if _settings(file, "Type") else own_type
    if commands and "" not in commands and kind != "oneshot" and _settings(unit, "ExecStart"):
        message = f"{file.path} gives {unit_name} a second ExecStart=, so systemd refuses the unit"
        hint = "put an empty ExecStart= before it" if unit.origin else _USE_COMPONENTS
        yield BAD_DROP_IN.error(message, file.origin, hint)
    elif commands[-1:] == [""] and kind != "oneshot":
        yield BAD_DROP_IN.error(f"{file.path} leaves {unit_name} with no ExecStart=", file.origin, _USE_COMPONENTS)
    elif unit.origin is None and "" in commands:
        message = f"{file.path} replaces the ExecStart= of {unit_name}, and with it the spec's flags and settings"
        yield BAD_DROP_IN.warning(message, file.origin, _USE_COMPONENTS)
    elif unit.origin is None and kind not in (own_type, "exec"):
        message = f"{file.path} sets Type={kind}, but {unit_name} runs as Type={own_type}"
        yield BAD_DROP_IN.warning(message, file.origin, "delete Type=")
    elif unit.origin is None and set(_settings(file, "User")) - {"", "root", "0"}:
        yield BAD_DROP_IN.warning(f"{file.path} sets User=, but {unit_name} needs root", file.origin, "delete User=")


def _check_unit(file: File, stem: str, suffix: str, files: Mapping[str, File]) -> Iterator[Finding]:
    if not file.content:
        return  # an empty file masks a unit
    # A timer, socket or path starts the service of its name, and is judged itself.
    triggers = {f"{file.path.removesuffix(suffix)}{other}" for other in ("timer", "socket", "path", "automount")}
    if suffix in ("service", "mount") and triggers & files.keys():
        return
    name = re.escape(stem) + (r"[^\s.]*" if stem.endswith("@") else "")
    ending = rf"\.{suffix}" + "|" * (suffix == "service")
    if not _any_other_matches(file, files, rf"{_STARTER}.*?(?<![\w.-]){name}({ending})(?![\w.-])"):
        message = f"nothing starts {stem}.{suffix}: a unit under `files` is not enabled, whatever its [Install] says"
        yield NEVER_STARTED.warning(message, file.origin, _USE_JOBS)


def _check_upstart_job(file: File, name: str, files: Mapping[str, File]) -> Iterator[Finding]:
    stanzas = set(re.findall(r"(?m)^[ \t]*(start\s+on|manual|exec|script)\b", _text(file)))
    has_start = any(stanza.startswith("start") for stanza in stanzas)
    if file.path.endswith(".override"):
        job = files.get(f"/etc/init/{name}.conf")
        if job and job.origin is None and (has_start or "manual" in stanzas or _has_main_process(file)):
            message = f"{file.path} changes what trustygen's job {name} runs, or when"
            yield BAD_DROP_IN.warning(message, file.origin, _USE_COMPONENTS)
        return
    starter = rf"\b(re)?start[ \t]+(-\S+[ \t]+)*{re.escape(name)}(?![\w.-])"
    starts_itself = has_start and "manual" not in stanzas
    if stanzas and not starts_itself and not _any_other_matches(file, files, starter):
        reason = "it is `manual`" if has_start else "it has no `start on`"
        yield NEVER_STARTED.warning(f"nothing starts the job {name}: {reason}", file.origin, _USE_JOBS)


def _has_main_process(job: File) -> bool:
    outside_hooks = re.sub(r"(?ms)^\s*(pre|post)-(start|stop)\s+script\b.*?^\s*end script", "", _text(job))
    return re.search(r"(?m)^[ \t]*(exec|script)\b", outside_hooks) is not None


def _any_other_matches(file: File, files: Mapping[str, File], pattern: str) -> bool:
    """Whether another file matches `pattern`, ignoring the quotes around a job's arguments."""
    stem = posixpath.basename(file.path).rpartition(".")[0].encode()
    others = (other for other in files.values() if other is not file and stem in other.content)
    # Our scripts start no job of the user's, whatever words their comments hold.
    texts = (_text(other) for other in others if other.origin or not other.path.startswith(SCRIPTS))
    return any(re.search(pattern, text.replace("'", "")) for text in texts)


def _check_script(file: File, files: Mapping[str, File]) -> Iterator[Finding]:
    content, is_executable = file.content, bool(file.mode & 0o111)
    runner = next((other for other in files.values() if other is not file and _runs(other, file.path)), None)
    if runner is None and not is_executable:
        return
    if re.match(rb"(\xef\xbb\xbf#!|\xff\xfe#\0!|\xfe\xff\0#)", content):
        problem, hint = "it has a byte order mark before its #!", "save it as UTF-8 without one"
    elif re.match(rb"#![^\n]*\r", content):
        problem, hint = "it has Windows line ends, so its #! line ends in \\r", "save it with Unix line ends"
    elif not is_executable:
        problem, hint = f"its mode is {file.mode:04o}", 'give it mode: "0755"'
    elif runner and "/systemd/" in runner.path and not content.startswith((b"#!", b"\x7fELF")):
        problem, hint = "it does not start with a #! line", "start it with #!/bin/sh"
    else:
        return
    if runner:
        job = re.fullmatch(r".*/([^/]+)\.command", runner.path)
        subject = f"the job {job[1]}" if job else runner.path
        yield SCRIPT_CANNOT_RUN.error(f"{subject} cannot run {file.path}: {problem}", file.origin, hint)
    else:
        yield SCRIPT_CANNOT_RUN.warning(f"{file.path} cannot run: {problem}", file.origin, hint)


def _runs(file: File, program: str) -> bool:
    """Whether a unit, an upstart job or the command file of an entry of `jobs` executes `program`, and must succeed."""
    if "/systemd/system/" in file.path:
        lead = r"Exec\w+\s*=\s*[@+!:]*"
    elif _UPSTART_JOB.fullmatch(file.path):
        lead = r"((pre|post)-(start|stop)\s+)?exec\s+"
    elif file.path.endswith(".command"):
        lead = r"set --[\s\\]+"
    else:
        return False
    pattern = rf"""(?m)^[ \t]*{lead}["']?{re.escape(program)}["']?(\s|$)"""
    return program.encode() in file.content and re.search(pattern, _text(file)) is not None
