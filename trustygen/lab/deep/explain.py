"""Tells a user's mistake from a limit of the sandbox, and words the finding."""

from __future__ import annotations

import re

from trustygen.compiler import layout
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding
from trustygen.lab.deep.failure import Failure
from trustygen.lab.deep.guest import CANNOT_START
from trustygen.lab.deep.launches import pod_of
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.programs import own_version, series_of
from trustygen.lab.deep.settings import Setting, named_origin
from trustygen.lab.deep.verdict import Notes

COMPONENT_REFUSES = Code(
    "component-refuses",
    cause="Run with the build's own command line and files, the real component exits or does not do its job.",
    cure="The message has its words. Mend the setting, or the file that it names.",
)
COMPONENT_NOT_READY = Code(
    "component-not-ready",
    cause="With this setting the real component was not ready after several times its usual start, and said no more.",
    cure="Rehearse the spec to see whether it is only slow, and waive the finding if so.",
)
MISSING_PATH = Code(
    "missing-path",
    cause="A component exits for want of a path that the build does not supply.",
    cure="Add it with `files`. If the image or a job supplies it, waive the finding.",
)

# These only ever excuse a failure. No message is needed to find one.
_SANDBOX_LIMITS = re.compile(
    "|".join(
        (
            CANNOT_START,
            r"operation not permitted|permission denied|error while loading shared libraries",  # privileges
            r"network is unreachable|no such host|lookup \S+ on |metadata\.google|127\.0\.0\.1:9\b",  # network
            r"route ip\+net|no default routes|no such network interface|dial unix",
            r"(?<![\w/])/(sys|proc|dev)/|systemd not running|dbus|journald|syslog delivery",  # the system
            r"kernel (module|support|version)|ipvs.*(support|load)|netlink|cgroup v[12]|mountpoint for|devices cgroup",
            r"executable file not found|driver not supported|prerequisites for driver|backing (file ?system|xfs)",
            r"Failed to start ContainerManager|online.cpus|NUMA node|not enough cpus|cgroup-root .* doesn't exist",
            r"no space left|cannot allocate memory|out of memory|too many open files|inotify",  # resources
        )
    ),
    re.IGNORECASE,
)
_UNKNOWN_TO_THIS_VERSION = re.compile(
    r"(?i)provided but not defined|unknown flag|unrecognized feature gate|don't match any configuration option"
    r"|config version"
)
_MISSING = re.compile(r"(?i)no such file|does ?n[o']t exist|did not exist|unable to (access|read)|not found")
_PATH = re.compile(r"(?<![\w/:.])/[\w.@+/-]*\w")


def is_sandbox_limit(cluster: Cluster, failure: Failure) -> bool:
    has_own_servers = bool(cluster.pods or cluster.jobs)
    return (
        failure.kind == "overload"
        or _SANDBOX_LIMITS.search(failure.message) is not None
        or (has_own_servers and "connection refused" in failure.message)
    )


def explain_setting(machine: Machine, subject: str, setting: Setting, failure: Failure, notes: Notes) -> bool:
    """Record that `setting` made `subject` fail, and return whether that counts as the user's error."""
    component, words = setting.component, failure.message
    name, version = f"{component}'s {setting}", machine.programs[component].version
    own = own_version(machine.cluster, machine.plan, component)
    differs = own is not None and series_of(own) != series_of(version)
    origin = named_origin(machine.cluster, setting, words)
    secret_paths = [file.path for file in machine.cluster.secret_files(machine.plan.group)]
    if is_sandbox_limit(machine.cluster, failure):
        notes.skip(name, f"it needs what the sandbox lacks: {words}")
    elif any(path in words for path in secret_paths):
        notes.skip(name, "it reads one of your secrets, which the deep check never opens")
    elif differs and _UNKNOWN_TO_THIS_VERSION.search(words):
        notes.skip(name, f"machines run {own}, and {version} does not know it")
    elif failure.kind == "silence":
        notes.add(COMPONENT_NOT_READY.warning(f"with {name}, {subject} is not ready in time: {words}", origin))
    elif _may_be_supplied(machine, setting, words):
        hint = "add it under `files`, unless the image or a job supplies it"
        notes.add(MISSING_PATH.warning(f"{name} needs a path that the build does not supply: {words}", origin, hint))
    else:
        lead = f"{component} refuses {setting}" if subject == component else f"with {name}, {subject} fails"
        hints = [f"the file is from {file.origin}" for file in machine.cluster.files if file.path == setting.value]
        hints += [f"{component} {version} judged, and machines run {own}"] if differs else []
        notes.add(COMPONENT_REFUSES.error(f"{lead}: {words}", origin, "; ".join(hints) or None))
        return True
    return False


def explain_pod_failure(machine: Machine, component: str, failure: Failure) -> Finding | None:
    """The finding for a failure that no setting causes, if its pod comes from the user's own tree."""
    pod = pod_of(machine.plan, component)
    if not (pod and machine.cluster.manifests) or failure.kind != "exit" or is_sandbox_limit(machine.cluster, failure):
        return None
    own = own_version(machine.cluster, machine.plan, component)
    if _MISSING.search(failure.message) or series_of(own or "") != series_of(machine.programs[component].version):
        return None  # the tree's image may be unlike our stand-in for it
    return COMPONENT_REFUSES.error(f"{component} exits: {failure.message}", pod.document.origin("spec", "containers"))


def _may_be_supplied(machine: Machine, setting: Setting, words: str) -> bool:
    """Whether the image or a job may supply a missing path on a real machine."""
    built = {file.path for file in machine.plan.files}
    paths = [path for path in _PATH.findall(words) if path not in built]
    if not (paths and _MISSING.search(words)):
        return False
    cluster = machine.cluster
    has_other_sources = bool(cluster.jobs or cluster.manifests or cluster.components[setting.component].image)
    is_imported = any(path.startswith(f"{layout.PKI}/") for path in paths)
    return setting.component not in layout.POD_COMPONENTS or has_other_sources or is_imported
