"""A secrets folder's files, as masters hold them, and what follows from them. The command line uses this too.

During a rotation the keys that are to come have the prefix `next.`, and later those that they replaced have `former.`.
Both are trusted. `retired.` files list all earlier keys, which only open old backups and identify old tokens.
"""

import base64
import hashlib
import hmac
import json
import re
from collections import OrderedDict

from .system import to_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

# Three, so that a certificate for the API is worth nothing to etcd, and cannot pose as the front proxy.
AUTHORITIES = ("ca", "etcd-ca", "front-proxy-ca")
NEXT, FORMER, RETIRED = "next.", "former.", "retired."
CROSS_SIGNED = "former.cross.crt"  # the CA, signed by the one before it
ENCRYPTION = "encryption.json"
GENERATION = "generation"  # any new value has every machine renew its certificates
USER_PREFIX = "user."
ROTATION = "rotation"
TRUST, ISSUE, RENEW = "trust", "issue", "renew"
PHASES = {
    TRUST: "phase 1 of 4, trust: masters accept the new keys beside the old",
    ISSUE: "phase 2 of 4, issue: masters sign and encrypt with the new keys",
    RENEW: "phase 3 of 4, renew: nodes and pods get credentials from the new keys",
}
HEADER = "trustygen-secrets 1\n"
_PEM = re.compile(rb"(?s)-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----")


def format_secrets(files: "Mapping[str, bytes]") -> str:
    return HEADER + "".join("{} {}\n".format(name, to_text(base64.b64encode(files[name]))) for name in sorted(files))


def parse_secrets(text: str) -> "dict[str, bytes]":
    """The files in a value of kube-secrets, or in some of its lines. Raises ValueError."""
    rows = (line.partition(" ") for line in text.splitlines())
    return {name: base64.b64decode(value) for name, _, value in rows if name not in ("", "trustygen-secrets")}


def digest_of(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def pem_blocks(content: bytes) -> "list[bytes]":
    return [block + b"\n" for block in _PEM.findall(content)]


def der_of(pem: bytes) -> bytes:
    return base64.b64decode(b"".join(pem.split(b"-----")[2].split()))


class Keyring:
    def __init__(self, files: "Mapping[str, bytes]") -> None:
        self.files = files
        self.phase = to_text(files.get(ROTATION, b"")).strip()

    def trusted(self, name: str) -> bytes:
        """A certificate or public key, followed by its counterpart in a rotation."""
        return b"".join(self.versions(name, "", NEXT, FORMER))

    def ever(self, name: str) -> "list[bytes]":
        """Every key or certificate that has had or will have this name, the present one first."""
        return self.versions(name, "", NEXT, FORMER, RETIRED)

    def versions(self, name: str, *prefixes: str) -> "list[bytes]":
        return [block for prefix in prefixes for block in pem_blocks(self.files.get(prefix + name, b""))]

    def of_nodes(self, name: str) -> bytes:
        """The CA's certificate or key as nodes know it. They change over a phase after the masters."""
        return self.files[FORMER + name if self.phase == ISSUE else name]

    def users(self, names: "Iterable[str]") -> "dict[str, bytes]":
        wanted = {USER_PREFIX + name for name in names}
        return {name: content for name, content in self.files.items() if name in wanted}

    def version_for(self, names: "Iterable[str]") -> bytes:
        """A mark that changes when a node with these secrets of the user's must ask again, and reveals none of them."""
        files = dict(self.users(names), **{GENERATION: self.files.get(GENERATION, b"")})
        return _signature(self.of_nodes("ca.key"), "version " + format_secrets(files)).encode()

    def enrolment(self, instance_id: str, pool: str) -> bytes:
        """The proof that `inject` has put this instance in this pool. It is of no use to another instance."""
        return _enrolment(self.of_nodes("ca.key"), instance_id, pool).encode()

    def enrolled_pool(self, instance_id: str, enrolment: str) -> str:
        """The pool that an enrolment names; empty unless it is this cluster's, for this instance."""
        pool = enrolment.partition(" ")[0]
        proofs = (_enrolment(key, instance_id, pool) for key in self.versions("ca.key", "", FORMER))
        return pool if any(hmac.compare_digest(proof.encode(), enrolment.encode()) for proof in proofs) else ""

    @property
    def encryption_keys(self) -> "list[str]":
        """The keys for encrypt_secrets, in base64. The first one writes."""
        if ENCRYPTION not in self.files:
            return []
        providers = json.loads(to_text(self.files[ENCRYPTION]))["resources"][0]["providers"]
        return [key["secret"] for key in providers[0]["secretbox"]["keys"]]

    @property
    def encryption_fingerprints(self) -> "list[str]":
        """They identify the keys without revealing them, and fit in a label."""
        return [hashlib.sha256(encryption_file([("trustygen", key)])).hexdigest()[:32] for key in self.encryption_keys]


def encryption_file(keys: "Iterable[tuple[str, str]]") -> bytes:
    """The API server's configuration for these names and keys."""
    # secretbox authenticates, unlike aescbc, and has no limit on writes, unlike aesgcm. identity reads plain data.
    provider = {"secretbox": {"keys": [OrderedDict([("name", name), ("secret", key)]) for name, key in keys]}}
    resource = OrderedDict([("resources", ["secrets"]), ("providers", [provider, {"identity": {}}])])
    kind = [("apiVersion", "apiserver.config.k8s.io/v1"), ("kind", "EncryptionConfiguration")]
    return json.dumps(OrderedDict(kind, resources=[resource]), indent=2).encode() + b"\n"


def _enrolment(key: bytes, instance_id: str, pool: str) -> str:
    return pool + " " + _signature(key, "enrolment {} {}".format(instance_id, pool))


def _signature(key: bytes, statement: str) -> str:
    return hmac.new(der_of(key), ("trustygen " + statement).encode(), hashlib.sha256).hexdigest()
