"""Keys, certificates, signatures and sealed messages, through commands that openssl 1.0.1 and later share."""

import binascii
import os
import tempfile
import time

from ..base.system import Failure, read_bytes, run
from ..clients.web import is_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

CLIENT, SERVER = "clientAuth", "serverAuth"
_BACKDATING_SECONDS = 3600  # another machine's clock may be behind
_FIRST_YEAR_WITH_CENTURY = 2050
_SECONDS = 60
# The name of the curve P-256. openssl 1.0.1 would otherwise spell the curve out in the key, which Go cannot read.
_P256 = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"
_CONFIGURATION = """[req]
distinguished_name = subject
[subject]
organizationName = optional
commonName = supplied
[ca]
default_ca = authority
[authority]
database = {folder}/issued
serial = {folder}/serial
new_certs_dir = {folder}
default_md = sha256
policy = subject
"""
_EXTENSIONS = """basicConstraints = critical,CA:FALSE
keyUsage = critical,digitalSignature
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
extendedKeyUsage = {}
"""


class Profile:
    """What a certificate says. `names` are a server's host names and addresses."""

    def __init__(self, user: str, group: str = "", usages: "Sequence[str]" = (CLIENT,), names: "Sequence[str]" = ()):
        self.subject = ("/O=" + group if group else "") + "/CN=" + user
        self.extensions = _EXTENSIONS.format(",".join(usages))
        if names:
            typed = (("IP:" if is_address(name) else "DNS:") + name for name in names)
            self.extensions += "subjectAltName = {}\n".format(",".join(typed))


def new_request() -> "tuple[bytes, bytes]":
    """A new key, and a signing request for it. Whoever signs decides what the certificate says."""
    words = "req -config @conf -new -newkey ec:@curve -nodes -subj /CN=request -sha256 -keyout @key -out @out"
    key, request = _openssl(words.split(), {"curve": _P256}, "key", "out")
    return key, request


def self_signed(name: str, for_sealing: bool = False) -> "tuple[bytes, bytes]":
    """A new key and its certificate, which nobody trusts."""
    words = "req -config @conf -x509 -days 7300 -nodes -sha256 -keyout @key -out @out"
    options = ["-newkey", "rsa:2048" if for_sealing else "ec:@curve", "-subj", "/CN=" + name]
    key, certificate = _openssl(words.split() + options, {"curve": _P256}, "key", "out")
    return key, certificate


def sign(request: bytes, profile: Profile, authority: "tuple[bytes, bytes]", now: float, seconds: int) -> bytes:
    """A certificate for the request's key. `authority` is the CA's key and certificate."""
    words = "ca -config @conf -batch -notext -keyfile @key -cert @crt -extfile @extensions -in @request -out @out"
    options = ["-subj", profile.subject, "-startdate", _stamp(now - _BACKDATING_SECONDS), "-enddate"]
    inputs = {"key": authority[0], "crt": authority[1], "extensions": profile.extensions.encode(), "request": request}
    inputs.update(issued=b"", serial=b"7F" + binascii.hexlify(os.urandom(15)) + b"\n")
    return _openssl(words.split() + options + [_stamp(now + seconds)], inputs, "out")[0]


def public_key(certificate: bytes) -> bytes:
    return _openssl(["x509", "-pubkey", "-noout", "-in", "@crt"], {"crt": certificate}, "printed")[0]


def is_signed(message: bytes, signature: bytes, key: bytes) -> bool:
    """Whether it is the public key's RSA signature, with SHA-256."""
    words = ["dgst", "-sha256", "-verify", "@key", "-signature", "@signature", "@message"]
    try:
        _openssl(words, {"key": key, "signature": signature, "message": message})
    except Failure:
        return False
    return True


def encrypt(content: bytes, certificate: bytes) -> bytes:
    """PKCS #7 enveloped data, in DER."""
    words = "smime -encrypt -binary -aes256 -outform DER -in @in -out @out @crt"
    return _openssl(words.split(), {"in": content, "crt": certificate}, "out")[0]


def decrypt(enveloped: bytes, key: bytes, certificate: bytes) -> bytes:
    words = "smime -decrypt -binary -inform DER -in @in -out @out -inkey @key -recip @crt"
    return _openssl(words.split(), {"in": enveloped, "key": key, "crt": certificate}, "out")[0]


def _stamp(moment: float) -> str:
    utc = time.gmtime(moment)
    return time.strftime(("%y" if utc.tm_year < _FIRST_YEAR_WITH_CENTURY else "%Y") + "%m%d%H%M%SZ", utc)


def _openssl(words: "list[str]", inputs: "Mapping[str, bytes]", *outputs: str) -> "list[bytes]":
    """Run it in a private folder, whose file NAME a word names as @NAME. Returns those outputs; `printed` is stdout."""
    with tempfile.TemporaryDirectory(prefix="trustygen-") as folder:
        for name, content in dict(inputs, conf=_CONFIGURATION.format(folder=folder).encode()).items():
            with open(os.path.join(folder, name), "wb") as stream:
                stream.write(content)
        command = ["openssl"] + [word.replace("@", folder + "/") for word in words]
        result = run(command, _SECONDS, {"RANDFILE": folder + "/random", "OPENSSL_CONF": folder + "/conf"})
        if not result.ok:
            raise Failure("openssl-failed", "openssl {}: {}".format(words[0], result.last_lines))
        printed = result.output.encode()
        return [printed if name == "printed" else read_bytes(os.path.join(folder, name)) or b"" for name in outputs]
