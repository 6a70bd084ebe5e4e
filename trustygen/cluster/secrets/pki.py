"""Keys, certificates and tokens, made as the files that hold them."""

from __future__ import annotations

import secrets
import string
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from trustygen.cluster.secrets.profiles import AUTHORITIES, LEAVES, Leaf

AUTHORITY_LIFETIME = timedelta(days=3652)
LEAF_LIFETIME = timedelta(days=730)
BACKDATING = timedelta(hours=1)  # a machine's clock may be behind this computer's

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


def new_authority(name: str) -> dict[str, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _subject(AUTHORITIES[name])
    certificate = (
        _draft(subject, key, now() + AUTHORITY_LIFETIME, is_authority=True)
        .issuer_name(subject)
        .sign(key, hashes.SHA256())
    )
    return _pair(name, certificate, key)


def new_leaf(name: str, server_names: Iterable[str], files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A fresh key and its certificate, signed by its authority in `files`."""
    leaf = LEAVES[name]
    subject = _subject(leaf.common_name, leaf.organization)
    return _issue(name, leaf, subject, server_names, now() + LEAF_LIFETIME, files)


def new_client(
    name: str, user: str, groups: Iterable[str], expiry: datetime, files: Mapping[str, bytes]
) -> dict[str, bytes]:
    """A fresh key and a certificate that the API takes for this user and these groups."""
    return _issue(name, Leaf("ca", user), _subject(user, *groups), (), expiry, files)


def _issue(
    name: str, leaf: Leaf, subject: x509.Name, server_names: Iterable[str], expiry: datetime, files: Mapping[str, bytes]
) -> dict[str, bytes]:
    authority = load_certificate(files[f"{leaf.authority}.crt"])
    authority_key = load_key(files[f"{leaf.authority}.key"])
    key = ec.generate_private_key(ec.SECP256R1())
    expiry = min(expiry, authority.not_valid_after_utc)
    usages = [ExtendedKeyUsageOID.SERVER_AUTH] * leaf.server + [ExtendedKeyUsageOID.CLIENT_AUTH] * leaf.client
    draft = (
        _draft(subject, key, expiry, is_authority=False)
        .issuer_name(authority.subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    )
    if names := [_alternative_name(text) for text in sorted(server_names)]:
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return _pair(name, draft.sign(authority_key, hashes.SHA256()), key)


def new_service_account_key() -> dict[str, bytes]:
    """Make an RSA key, because whoever verifies a service account's token can be relied on for RS256 only."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return {"sa.key": _private_pem(key), "sa.pub": public_pem(key)}


def new_join_token() -> bytes:
    """A bootstrap token: `id.secret`."""
    alphabet = string.ascii_lowercase + string.digits
    return ".".join("".join(secrets.choice(alphabet) for _ in range(length)) for length in (6, 16)).encode()


def load_certificate(pem: bytes) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem)


def load_key(pem: bytes) -> PrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise ValueError("neither an ECDSA nor an RSA key")
    return key


def public_pem(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def fingerprint_of(certificate_pem: bytes) -> str:
    return "sha256:" + load_certificate(certificate_pem).fingerprint(hashes.SHA256()).hex()


def covered_names(certificate: x509.Certificate) -> frozenset[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return frozenset()
    return frozenset(str(name.value) for name in names)


def _draft(subject: x509.Name, key: PrivateKey, expiry: datetime, *, is_authority: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now() - BACKDATING)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(common_name: str, *organizations: str | None) -> x509.Name:
    parts = (*((NameOID.ORGANIZATION_NAME, name) for name in organizations), (NameOID.COMMON_NAME, common_name))
    return x509.Name([x509.NameAttribute(kind, text) for kind, text in parts if text])


def _alternative_name(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(text))
    except ValueError:
        return x509.DNSName(text)


def _pair(name: str, certificate: x509.Certificate, key: PrivateKey) -> dict[str, bytes]:
    return {f"{name}.crt": certificate.public_bytes(serialization.Encoding.PEM), f"{name}.key": _private_pem(key)}


def _private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
