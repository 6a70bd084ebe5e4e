"""The keys and certificates that are made on this computer: CAs and people's. Masters issue all others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from trustygen.agent.base.keyring import AUTHORITIES

AUTHORITY_LIFETIME = timedelta(days=3652)
ADMIN_LIFETIME = timedelta(days=730)
BACKDATING = timedelta(hours=1)  # a machine's clock may be behind this computer's
SUPERUSERS = "system:masters"
CLUSTER_KEYS = (*(name + suffix for name in AUTHORITIES for suffix in (".crt", ".key")), "sa.key", "sa.pub")

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


def new_cluster_keys(name_suffix: str = "") -> dict[str, bytes]:
    """The files of CLUSTER_KEYS. A CA that follows another needs another name, or chains would be ambiguous."""
    # RSA, because whoever verifies a service account's token can be relied on for RS256 only.
    account_key = new_rsa_key()
    files = {"sa.key": _private_pem(account_key), "sa.pub": public_pem(account_key)}
    for name in AUTHORITIES:
        key = ec.generate_private_key(ec.SECP256R1())
        files |= _pair(name, self_signed(("kubernetes-ca" if name == "ca" else name) + name_suffix, key), key)
    return files


def new_rsa_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def self_signed(name: str, key: PrivateKey) -> x509.Certificate:
    draft = _draft(_subject(name), key, now() + AUTHORITY_LIFETIME, is_authority=True)
    return draft.issuer_name(_subject(name)).sign(key, hashes.SHA256())


def cross_signed(successor: Mapping[str, bytes], files: Mapping[str, bytes]) -> bytes:
    """The successor's CA, signed by that of `files`."""
    certificate, key = load_certificate(successor["ca.crt"]), load_key(successor["ca.key"])
    return pem_of(_sign(_draft(certificate.subject, key, certificate.not_valid_after_utc, is_authority=True), files))


def new_client(
    name: str, user: str, groups: Iterable[str], expiry: datetime, files: Mapping[str, bytes]
) -> dict[str, bytes]:
    """A fresh key and a certificate that the API takes for this user and these groups."""
    key = ec.generate_private_key(ec.SECP256R1())
    expiry = max(min(expiry, load_certificate(files["ca.crt"]).not_valid_after_utc), now() - BACKDATING / 2)
    draft = _draft(_subject(user, *groups), key, expiry, is_authority=False)
    draft = draft.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
    return _pair(name, _sign(draft, files), key)


def load_certificate(pem: bytes) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem)


def load_key(pem: bytes) -> PrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise ValueError("neither an ECDSA nor an RSA key")
    return key


def pem_of(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def public_pem(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def fingerprint_of(certificate_pem: bytes) -> str:
    return "sha256:" + load_certificate(certificate_pem).fingerprint(hashes.SHA256()).hex()


def _sign(draft: x509.CertificateBuilder, files: Mapping[str, bytes]) -> x509.Certificate:
    key = load_key(files["ca.key"])
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    draft = draft.issuer_name(load_certificate(files["ca.crt"]).subject).add_extension(identifier, critical=False)
    return draft.sign(key, hashes.SHA256())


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


def _subject(common_name: str, *organizations: str) -> x509.Name:
    parts = (*((NameOID.ORGANIZATION_NAME, name) for name in organizations), (NameOID.COMMON_NAME, common_name))
    return x509.Name([x509.NameAttribute(kind, text) for kind, text in parts])


def _pair(name: str, certificate: x509.Certificate, key: PrivateKey) -> dict[str, bytes]:
    return {f"{name}.crt": pem_of(certificate), f"{name}.key": _private_pem(key)}


def _private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
