"""Reads the names and the expiry of certificates and signing requests. It verifies no signature."""

import base64
import calendar
import re
import time

_UTC_TIME, _VERSION, _EXTENSIONS = 0x17, 0xA0, 0xA3
_DNS_NAME, _IP_ADDRESS = 0x82, 0x87
_COMMON_NAME, _ORGANIZATION, _ALTERNATIVE_NAMES = b"\x55\x04\x03", b"\x55\x04\x0a", b"\x55\x1d\x11"
_EXTENSION_REQUEST = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x0e"


class Identity:
    """Whom a certificate or a request is for."""

    def __init__(self, subject: bytes, extensions: "list[bytes]") -> None:
        attributes = [_values(pair) for part in _values(subject) for pair in _values(part)]
        self.common_names = [value.decode() for kind, value in attributes if kind == _COMMON_NAME]
        self.organizations = [value.decode() for kind, value in attributes if kind == _ORGANIZATION]
        self.dns_names = []  # type: list[str]
        self.addresses = []  # type: list[str]
        self.has_other_names = False
        self.has_other_extensions = False
        for fields in map(_values, extensions):
            if fields[0] == _ALTERNATIVE_NAMES:
                self._add_names(_values(fields[-1])[0])
            else:
                self.has_other_extensions = True

    def _add_names(self, names: bytes) -> None:
        for tag, value in _elements(names):
            if tag == _DNS_NAME:
                self.dns_names.append(value.decode())
            elif tag == _IP_ADDRESS and len(value) == 4:
                self.addresses.append(".".join(map(str, value)))
            else:
                self.has_other_names = True


def requested_identity(pem: str) -> Identity:
    """Raises ValueError if it is not one signing request."""
    if pem.count("-----BEGIN") != 1:
        raise ValueError("not one PEM block")
    try:
        _, (_, subject), _, (_, attributes) = _signed_part(pem, "CERTIFICATE REQUEST")
        requests = [value for kind, value in map(_values, _values(attributes)) if kind == _EXTENSION_REQUEST]
        return Identity(
            subject, [item for request in requests for group in _values(request) for item in _values(group)]
        )
    except IndexError as error:
        raise ValueError("not a signing request") from error


def certified_identity(pem: str) -> Identity:
    """Of the first certificate. Raises ValueError if there is none."""
    fields = _certificate_fields(pem)
    extensions = [item for tag, value in fields if tag == _EXTENSIONS for item in _values(_values(value)[0])]
    return Identity(fields[4][1], extensions)


def expiry(pem: str) -> int:
    """The Unix time at which the first certificate ends. Raises ValueError if there is none."""
    _, (tag, stamp) = _elements(_certificate_fields(pem)[3][1])
    century = ("20" if stamp < b"50" else "19") if tag == _UTC_TIME else ""
    return calendar.timegm(time.strptime(century + stamp.decode(), "%Y%m%d%H%M%SZ"))


def _certificate_fields(pem: str) -> "list[tuple[int, bytes]]":
    """Serial number, algorithm, issuer, validity, subject, key, and maybe extensions."""
    fields = [(tag, value) for tag, value in _signed_part(pem, "CERTIFICATE") if tag != _VERSION]
    if len(fields) < 6:
        raise ValueError("not a certificate")
    return fields


def _signed_part(pem: str, label: str) -> "list[tuple[int, bytes]]":
    match = re.search("-----BEGIN {0}-----([^-]+)-----END {0}-----".format(label), pem)
    if not match:
        raise ValueError("no " + label)
    (document,) = _values(base64.b64decode(match.group(1)))
    signed, _, _ = _values(document)
    return _elements(signed)


def _values(data: bytes) -> "list[bytes]":
    return [value for _, value in _elements(data)]


def _elements(data: bytes) -> "list[tuple[int, bytes]]":
    """The tag and content of each DER element."""
    elements, position = [], 0
    while position < len(data):
        tag, length = data[position : position + 2]
        position += 2
        if length & 0x80:
            end = position + (length & 0x7F)
            length, position = int.from_bytes(data[position:end], "big"), end
        if position + length > len(data):
            raise ValueError("DER that is cut short")
        elements.append((tag, data[position : position + length]))
        position += length
    return elements
