"""The settings under `host`: the cluster's, and a pool's or the master's laid over them."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from trustygen.compiler.nested import KeyPath, dotted
from trustygen.compiler.spec.attachments import Attachments
from trustygen.compiler.spec.model import Host, Proxy
from trustygen.compiler.spec.validate import MISSING_KEY
from trustygen.compiler.spec.values import Values
from trustygen.errors import InputError
from trustygen.findings import Code, Origin
from trustygen.text import decode_text

NOT_A_CERTIFICATE = Code(
    "not-a-certificate",
    cause="A file under host.ca_certificates holds no X.509 certificate, a damaged one, or a private key.",
    cure="Give the CA's certificate alone, in PEM or DER form. `openssl x509 -text -in FILE` shows what it holds.",
)

_UNSET = Host({}, (), (), None)
_DER_START = b"\x30\x82"  # a sequence of 256 bytes to 64 KiB


def read_host(
    values: Values, attachments: Attachments, at: KeyPath, entry: dict[str, Any], base: Host = _UNSET
) -> Host:
    """Read a `host` section over `base`: sysctls and proxy keys replace, modules and certificates add."""
    files = attachments.contents((*at, "ca_certificates"), entry["ca_certificates"], _certificates)
    sysctls = {name: " ".join(value.split()) for name, value in entry["sysctls"].items() if value is not None}
    return Host(
        sysctls=dict(sorted({**base.sysctls, **sysctls}.items())),
        modules=tuple(sorted({*base.modules, *filter(None, entry["modules"])})),
        ca_certificates=tuple(sorted({*base.ca_certificates, *(pem for file in files for pem in file)})),
        proxy=_proxy(values, (*at, "proxy"), entry["proxy"], base.proxy),
    )


def _proxy(values: Values, at: KeyPath, entry: dict[str, Any] | None, base: Proxy | None) -> Proxy | None:
    if entry is None:
        return base
    proxy = Proxy(entry["url"], base.exceptions if base else ()) if entry["url"] else base
    if proxy is None:
        if not any(path[-2:] == ("proxy", "url") for path in values.rejected):
            values.reject(at, MISSING_KEY.error(f"{dotted(at)} needs the key url", values.origin(*at)))
        return None
    if values.origin(*at, "except"):
        return replace(proxy, exceptions=tuple(sorted(set(filter(None, entry["except"])))))
    return proxy


def _certificates(path: Path, content: bytes, origin: Origin | None) -> list[bytes]:
    """The certificates in a file, re-encoded as PEM so that nothing else in it reaches a machine."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    is_der = content.startswith(_DER_START)
    text = "" if is_der else decode_text(content, str(path))
    if "PRIVATE KEY-----" in text:
        raise InputError(NOT_A_CERTIFICATE.error(f"{path} holds a private key", origin, "give the certificate alone"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some old roots have serial numbers that the library frowns on
            found = (
                [x509.load_der_x509_certificate(content)] if is_der else x509.load_pem_x509_certificates(text.encode())
            )
    except (ValueError, x509.InvalidVersion) as error:
        message = f"{path} holds no X.509 certificate, or a damaged one"
        raise InputError(NOT_A_CERTIFICATE.error(message, origin, "give it in PEM or DER form")) from error
    return [certificate.public_bytes(Encoding.PEM) for certificate in found]
