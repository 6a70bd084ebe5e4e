"""The text form of sealed secrets. The command line uses this module too.

It is a header, the SHA-256 of the recipient's certificate and of the secrets, and then in base64 PKCS #7 enveloped
data that holds the secrets in gzip.
"""

import base64
import gzip
import hashlib
import re
import zlib

from ..base.keyring import der_of, digest_of
from ..base.system import to_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SEALED_KEY = "trustygen-sealed"  # a master's metadata key
PULL_KEY = "trustygen-pull"  # the metadata key with a caller's certificate, and the guest attributes that answer it
CONSOLE_MARK = "trustygen-sealing-key "  # starts the line with a master's certificate
_FORM = re.compile(r"trustygen-sealed 1\nrecipient ([0-9a-f]{64})\nsha256 ([0-9a-f]{64})\n([A-Za-z0-9+/=]+)\s*\Z")


def recipient_of(certificate: bytes) -> str:
    return hashlib.sha256(der_of(certificate)).hexdigest()


def seal(value: str, certificate: bytes, encrypt: "Callable[[bytes, bytes], bytes]") -> str:
    data = to_text(base64.b64encode(encrypt(gzip.compress(value.encode()), certificate)))
    return "trustygen-sealed 1\nrecipient {}\nsha256 {}\n{}\n".format(recipient_of(certificate), digest_of(value), data)


class Envelope:
    """Text of another form has no recipient and no digest."""

    def __init__(self, text: "str | None") -> None:
        match = _FORM.match(text or "")
        self.recipient, self.digest, self._data = match.groups() if match else ("", "", "")

    def open(self, decrypt: "Callable[[bytes], bytes]") -> str:
        """Raises ValueError."""
        try:
            value = to_text(gzip.decompress(decrypt(base64.b64decode(self._data))))
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError("it is damaged") from error
        if digest_of(value) != self.digest:
            raise ValueError("it does not match its digest")
        return value
