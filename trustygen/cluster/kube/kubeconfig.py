"""The server and the credentials of a kubeconfig's current context."""

from __future__ import annotations

import base64
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from trustygen.errors import InputError
from trustygen.findings import Code

BAD_KUBECONFIG = Code(
    "bad-kubeconfig",
    cause="A kubeconfig cannot be read, or logs in by a means that trustygen lacks.",
    cure="Use the one that `trustygen secrets init` wrote, or any with a CA and a client certificate or token.",
)


@dataclass(frozen=True)
class Connection:
    server: str
    tls: ssl.SSLContext
    token: str | None = field(repr=False)
    server_name: str | None  # what the certificate must name, where that is not the server's host


def read_kubeconfig(text: str, server: str | None = None, folder: Path = Path()) -> Connection:
    """Read the current context. `server` overrides the kubeconfig's. Files that it names are relative to `folder`."""
    try:
        config = yaml.safe_load(text)
        context = _entry(config, "context", config["current-context"])
        cluster, user = _entry(config, "cluster", context["cluster"]), _entry(config, "user", context["user"])
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if authority := _content(cluster, "certificate-authority", folder):
            tls.load_verify_locations(cadata=authority.decode())
        else:
            tls.load_default_certs()
        if certificate := _content(user, "client-certificate", folder):
            _load_identity(tls, certificate + b"\n" + _content(user, "client-key", folder))
        elif not user.get("token"):
            raise _refusal("its user has neither a client certificate nor a token")
        address = str(server or cluster["server"]).rstrip("/")
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, ssl.SSLError):
        # The parser's own words would quote a key.
        raise _refusal("it lacks a current context, or its cluster, user, certificate or key is damaged") from None
    except OSError as error:
        raise _refusal(f"{error.filename}: {error.strerror}") from error
    if not address.startswith("https://"):
        raise InputError(BAD_KUBECONFIG.error(f"the API server's address must start with https://, not {address!r}"))
    return Connection(address, tls, user.get("token"), cluster.get("tls-server-name"))


def _refusal(reason: str) -> InputError:
    return InputError(BAD_KUBECONFIG.error(f"cannot use the kubeconfig: {reason}"))


def _entry(config: Any, kind: str, name: str) -> Any:
    return {entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name]


def _content(entry: Any, key: str, folder: Path) -> bytes:
    if data := entry.get(f"{key}-data"):
        return base64.b64decode(data)
    return (folder / entry[key]).read_bytes() if entry.get(key) else b""


def _load_identity(tls: ssl.SSLContext, certificate_and_key: bytes) -> None:
    # OpenSSL reads keys only from files. This one is private, and gone again at once.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate_and_key)
        file.flush()
        tls.load_cert_chain(file.name, password=b"")
