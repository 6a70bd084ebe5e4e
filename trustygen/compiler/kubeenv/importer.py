"""Converts the kube-envs of one cluster to a spec and its secrets, and records what became of every key."""

from __future__ import annotations

import base64
import binascii
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trustygen.compiler import downloads, layout
from trustygen.compiler.kubeenv import keys
from trustygen.compiler.kubeenv.draft import Draft, RawYaml
from trustygen.compiler.kubeenv.keys import CREDENTIAL, NODE_CREDENTIALS
from trustygen.compiler.kubeenv.read import BAD_KUBE_ENV, KubeUpEnv, Value, parse_flags, parse_pairs, read_kube_env
from trustygen.compiler.spec.load import read_spec
from trustygen.compiler.targets import Role, Version
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Origin

VERSION_GUESSED = Code(
    "version-guessed",
    cause="The kube-env does not say which Kubernetes the master runs, so its keys were taken as a sign.",
    cure="Compare `kubernetes` in the new spec with `kubectl version`. A node must not be newer than its master.",
)

_POOL = ("pools", layout.DEFAULT_POOL)
_IDENTITY = ("CA_CERT", "INSTANCE_PREFIX")


@dataclass(frozen=True)
class Imported:
    text: str  # of the spec
    credentials: dict[Role, dict[str, bytes]] = field(repr=False)
    not_carried: dict[str, str]  # each key, and why
    warnings: tuple[Finding, ...]


def convert_kube_envs(files: Sequence[Path], overrides: Sequence[str] = ()) -> Imported:
    """Convert kube-env files to a spec and secrets. Each override, KEY=VALUE, is written into the spec."""
    stated = {key.strip(): value.strip() for key, _, value in (override.partition("=") for override in overrides)}
    conversion = Conversion([read_kube_env(path) for path in files], stated.get("kubernetes"))
    for key, value in stated.items():
        conversion.draft.set(tuple(key.split(".")), RawYaml(value), "--set")
    lines = [
        ("# Imported from kube-env. Each comment says where its value came from.", ""),
        ("# The credentials are in the secrets folder.", ""),
        *conversion.draft.lines(),
    ]
    not_carried = dict(sorted(conversion.not_carried.items()))
    text = "".join(f"{line}\n" for line, _ in lines) + "\n# Not carried over:\n"
    text += "".join(f"#   {' '.join(key.split())}: {' '.join(why.split())}\n" for key, why in not_carried.items())
    _check_spec(text, [source.partition(" ")[0] for _, source in lines], conversion)
    return Imported(text, conversion.credentials, not_carried, tuple(conversion.warnings))


def _check_spec(text: str, sources: list[str], conversion: Conversion) -> None:
    """Validate the generated spec, and report each error at the kube-env key that its value came from."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.yaml")
        path.write_bytes(text.encode(errors="replace"))
        _, findings = read_spec([path])

    def at_its_key(finding: Finding) -> Finding:
        line = (finding.origin.line if finding.origin else None) or 0
        key = sources[line - 1] if 0 < line <= len(sources) else ""
        if key in conversion.values:
            return replace(finding, message=f"{key}: {finding.message}", origin=conversion.values[key].origin)
        return replace(finding, origin=Origin(key) if key == "--set" else None)

    if errors := [at_its_key(finding) for finding in findings if finding.severity == "error"]:
        raise InputError(*errors)


class Conversion:
    def __init__(self, kube_envs: Sequence[KubeUpEnv], stated_version: str | None) -> None:
        self.draft = Draft()
        self.not_carried: dict[str, str] = {}
        self.warnings: list[Finding] = []
        # The spec is for nodes, so a node's value wins.
        self._files = sorted(kube_envs, key=lambda kube_env: kube_env.is_master)
        self._origin = Origin(self._files[0].name)
        self.values = self._merged()
        if not self._text("KUBERNETES_MASTER_NAME"):
            message = "KUBERNETES_MASTER_NAME is missing, so kube-up did not write this, or it is not whole"
            raise InputError(BAD_KUBE_ENV.error(message, self._origin))
        self.credentials = _credentials_in(self.values, self._origin)
        self._secrets = [v.text for key, v in self.values.items() if keys.CREDENTIAL.fullmatch(key) and len(v.text) > 7]
        self._used = {key for key in self.values if keys.CREDENTIAL.fullmatch(key)}
        self._kubernetes = self._version(stated_version)
        self._settings()
        self._components()
        for key, value in self.values.items():
            if not value.text:
                self.not_carried[key] = "it is empty"
            elif key not in self._used:
                self.not_carried.setdefault(key, keys.reason_for(key))

    def _merged(self) -> dict[str, Value]:
        merged: dict[str, Value] = {}
        for kube_env in self._files:
            for key, value in kube_env.values.items():
                first = merged.setdefault(key, value)
                if not first.text:
                    merged[key] = value
                elif value.text not in ("", first.text) and key not in ("ENV_TIMESTAMP", "KUBERNETES_MASTER"):
                    if key in _IDENTITY:
                        message = f"{key} differs from that in {first.origin.file}: these are two clusters"
                        raise InputError(BAD_KUBE_ENV.error(message, value.origin, "import them one by one"))
                    self.not_carried[f"{key} of {kube_env.name}"] = f"the one in {first.origin.file} differs, and wins"
        return merged

    def _text(self, key: str) -> str:
        return self.values[key].text if key in self.values else ""

    def _take(self, key: str) -> str:
        text = self._text(key)
        if any(secret in text for secret in self._secrets) or re.search(r"PRIVATE KEY|://[^/\s]*:[^/\s]*@", text):
            self.not_carried[key] = "it holds a credential"
            return ""
        self._used.add(key)
        return text

    def _version(self, stated: str | None) -> Version:
        if stated is not None:
            match = re.match(r"\D*1\.(\d+)", stated)
            return Version(int(match[1]) if match else 0, 0)  # the spec's own check says what is wrong with it
        for key in ("SERVER_BINARY_TAR_URL", "SALT_TAR_URL", "KUBE_MANIFESTS_TAR_URL", "KUBE_IMAGE_TAG"):
            if match := re.search(r"(?:^|[/-])v1\.(\d{1,3})\.(\d{1,3})", self._text(key)):
                version = Version(int(match[1]), int(match[2]))
                if downloads.kubernetes_download(version) or not downloads.pinned_version(version.minor):
                    self.draft.set(("kubernetes",), str(version)[1:], key)
                else:
                    self.draft.set(("kubernetes",), version.series, f"{key} has {version}, whose digest is not pinned")
                return version
        minor = next((minor for minor, key in keys.FIRST_WRITTEN if key in self.values), 2)
        hint = "check it with `kubectl version`; --set kubernetes=VERSION states it"
        message = f"no key gives the version of Kubernetes; by the keys that are there, it is taken to be 1.{minor}"
        self.warnings.append(VERSION_GUESSED.warning(message, self._origin, hint))
        version_text = f"1.{minor}" if downloads.pinned_version(minor) else f"1.{minor}.0"
        self.draft.set(("kubernetes",), version_text, "a guess: check it with `kubectl version`")
        return Version(minor, 0)

    def _settings(self) -> None:
        draft = self.draft
        draft.set(("os",), "trusty" if self._kubernetes.supports_docker else "noble", "of the new nodes")
        for kube_env in reversed(self._files):
            for fact, text in kube_env.instance.items():
                if fact in ("project", "zone") or not kube_env.is_master:
                    draft.set((*_POOL, fact) if fact == "machine_type" else ("gce", fact), text, "the instance's")
        draft.set(("master", "external"), f"https://{self._take('KUBERNETES_MASTER_NAME')}", "KUBERNETES_MASTER_NAME")
        if self._take("ENABLE_IP_ALIASES").lower() == "true":
            draft.set(("network", "mode"), "alias", "ENABLE_IP_ALIASES")
        else:
            draft.set(("network", "mode"), "routes", "the master gives each node its range, and makes the routes")
        if self._take("ENABLE_METADATA_CONCEALMENT").lower() != "true":
            draft.set(("network", "pod_metadata_access"), True, "as under kube-up; pods can read the node's secrets")
        for key, path in keys.SETTINGS.items():
            if text := self._take(key):
                draft.set(path, text.rpartition("/")[2] if path[0] == "gce" else text, key)
        for key in ("NUM_MINIONS", "NUM_NODES"):
            if text := self._take(key):
                draft.set((*_POOL, "size"), int(text) if re.fullmatch("[0-9]{1,9}", text) else text, key)
        for key in ("NODE_LABELS", "NON_MASTER_NODE_LABELS"):
            self._labels(self._take(key), key)
        self._taints(self._take("NODE_TAINTS"), "NODE_TAINTS")
        for key, name in keys.PILLAR.items():
            if text := self._take(key):
                draft.set(("pillar", name), text, key)

    def _labels(self, text: str, key: str) -> None:
        for label, value in parse_pairs(text).items():
            self.draft.set((*_POOL, "labels", label), value, key)

    def _taints(self, text: str, key: str) -> None:
        if taints := [taint.strip() for taint in text.split(",") if taint.strip()]:
            self.draft.set((*_POOL, "taints"), taints, key)

    def _components(self) -> None:
        gates = self._take("FEATURE_GATES")
        for component in ("kubelet", "kube-proxy"):
            self._flag(component, "feature-gates", [gates], "FEATURE_GATES")
        for key, (component, flag) in keys.FLAGS.items():
            if text := self._take(key):
                self._flag(component, flag, [text], key)
        if self._kubernetes.has_tls_bootstrap and "kubelet.crt" not in self.credentials["node"]:
            path = ("components", "kubelet", "flags", "bootstrap-kubeconfig")
            self.draft.set(path, None, "kubelet keeps to its token, and asks for no certificate")
        for key, component in keys.ARGUMENTS.items():
            try:
                flags = parse_flags(self._take(key), docker=component == "docker")
            except ValueError as error:
                raise InputError(BAD_KUBE_ENV.error(f"cannot read {key}: {error}", self.values[key].origin)) from None
            for flag, values in flags.items():
                self._flag(component, flag, values, key)

    def _flag(self, component: str, flag: str, values: list[str], key: str) -> None:
        base, last = ("components", component), values[-1]
        if flag == "feature-gates":
            for gate, on in parse_pairs(",".join(values)).items():
                self.draft.set((*base, "feature_gates", gate), {"true": True, "false": False}.get(on.lower(), on), key)
        elif flag == "v" and component != "docker" and re.fullmatch("[0-9]|10", last):
            self.draft.set((*base, "log_level"), int(last), key)
        elif (component, flag) == ("kubelet", "node-labels"):
            self._labels(",".join(values), key)
        elif (component, flag) == ("kubelet", "register-with-taints"):
            self._taints(",".join(values), key)
        elif flag in keys.REPEATABLE:
            earlier = self.draft.values.get((*base, "flags", flag), [])
            values = [*(earlier if isinstance(earlier, list) else [earlier]), *values]
            self.draft.set((*base, "flags", flag), values if len(values) > 1 else last, key)
        else:
            self.draft.set((*base, "flags", flag), last, key)


def _credentials_in(values: Mapping[str, Value], origin: Origin) -> dict[Role, dict[str, bytes]]:
    """Credential files by role: those of kubelet and kube-proxy for nodes, and the rest for the master."""
    files: dict[Role, dict[str, bytes]] = {"node": {}, "master": {}}
    for key, value in values.items():
        if key in NODE_CREDENTIALS and value.text:
            files["node"][NODE_CREDENTIALS[key]] = _credential_content(key, value, strict=True)
        elif CREDENTIAL.fullmatch(key) and value.text:
            files["master"][key.lower().replace("_", "-")] = _credential_content(key, value, strict=False)
    node = files["node"]
    if "ca.crt" not in node:
        raise InputError(BAD_KUBE_ENV.error("CA_CERT is missing or empty, so nodes could not trust the master", origin))
    if ("kubelet.crt" in node) != ("kubelet.key" in node) or not node.keys() & {"kubelet.crt", "kubelet-token"}:
        raise InputError(BAD_KUBE_ENV.error("kubelet needs KUBELET_CERT with KUBELET_KEY, or KUBELET_TOKEN", origin))
    return {role: named for role, named in files.items() if named}


def _credential_content(key: str, value: Value, *, strict: bool) -> bytes:
    if key.endswith(("_CERT", "_KEY")):
        try:
            content = base64.b64decode("".join(value.text.split()), validate=True)
        except (binascii.Error, ValueError):
            content = b""
        if b"-----BEGIN " in content and b"-----END " in content:
            return content
        if strict:
            message = f"{key} is not a PEM file in base64; was it cut short, or blanked out?"
            raise InputError(BAD_KUBE_ENV.error(message, value.origin))
    elif strict and not (value.text.isprintable() and value.text.isascii()):
        raise InputError(BAD_KUBE_ENV.error(f"{key} has characters that no token has", value.origin))
    return value.text.encode(errors="replace")
