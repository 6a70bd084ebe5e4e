"""Seals secrets to a master's key, and opens what a master has sealed to ours."""

from __future__ import annotations

import base64
import re
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.ciphers.algorithms import AES256
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from trustygen.agent.identity import envelope
from trustygen.cluster.secrets import pki

# Only at the start of a line: the rest of one may quote a pod.
_KEY_LINE = re.compile(rf"\n{envelope.CONSOLE_MARK}([A-Za-z0-9+/=]+)\r*(?=\n)")


def key_on_console(console: str) -> bytes | None:
    """The last certificate that a master has printed whole."""
    for encoded in reversed(_KEY_LINE.findall(console)):
        with suppress(ValueError, TypeError, InvalidSignature):
            certificate = x509.load_der_x509_certificate(base64.b64decode(encoded))
            certificate.verify_directly_issued_by(certificate)
            return pki.pem_of(certificate)
    return None


def seal(value: str, certificate: bytes) -> str:
    return envelope.seal(value, certificate, _encrypt)


def _encrypt(content: bytes, certificate: bytes) -> bytes:
    builder = pkcs7.PKCS7EnvelopeBuilder().set_data(content).set_content_encryption_algorithm(AES256)
    return builder.add_recipient(pki.load_certificate(certificate)).encrypt(Encoding.DER, [pkcs7.PKCS7Options.Binary])


class Recipient:
    """A key that exists only in this process."""

    def __init__(self) -> None:
        self._key = pki.new_rsa_key()
        self._certificate = pki.self_signed("trustygen secrets pull", self._key)
        self.certificate = pki.pem_of(self._certificate)

    def open(self, text: str | None) -> str | None:
        """The secrets; None unless the text is sealed to this key and whole."""
        sealed = envelope.Envelope(text)
        if sealed.recipient == envelope.recipient_of(self.certificate):
            with suppress(ValueError):
                return sealed.open(lambda data: pkcs7.pkcs7_decrypt_der(data, self._certificate, self._key, []))
        return None
