"""Reads the expiry of a certificate, which the monitor does too often to start openssl for it."""

import calendar
import time

from .keyring import der_of, pem_blocks

_UTC_TIME, _VERSION = 0x17, 0xA0


def expiry(pem: bytes) -> int:
    """The Unix time at which the first certificate ends. Raises ValueError if there is none."""
    try:
        ((_, document),) = _elements(der_of(pem_blocks(pem)[0]))
        # Serial number, algorithm, issuer, validity, and so on.
        fields = [value for tag, value in _elements(_elements(document)[0][1]) if tag != _VERSION]
        _, (tag, stamp) = _elements(fields[3])
    except IndexError as error:
        raise ValueError("not a certificate") from error
    century = ("20" if stamp < b"50" else "19") if tag == _UTC_TIME else ""
    return calendar.timegm(time.strptime(century + stamp.decode(), "%Y%m%d%H%M%SZ"))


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
