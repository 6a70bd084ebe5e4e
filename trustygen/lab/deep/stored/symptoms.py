"""What can go wrong when a build meets stored data, before it is known which line is to blame."""

from __future__ import annotations

from dataclasses import dataclass

from trustygen.findings import Code, Severity

DATA_REFUSED = Code(
    "data-refused",
    cause="On the data that the cluster has stored, a real component of the new build does not start or work.",
    cure="The message has its words. Take the change back.",
)
DATA_UNREADABLE = Code(
    "data-unreadable",
    cause="The new build's API server cannot read objects that the cluster has stored.",
    cure="Keep every provider and key that has written data, `identity` too, until each object has been written anew.",
)
DATA_NOT_SERVED = Code(
    "data-not-served",
    cause="Objects that the cluster has stored would vanish from the API: the new build looks for them elsewhere, or "
    "no longer serves their kind.",
    cure="Take the change back, or first move or delete the objects. If nothing needs them, waive the finding.",
)
CREDENTIALS_REFUSED = Code(
    "credentials-refused",
    cause="The new build's API server refuses tokens or client certificates that the cluster has issued.",
    cure="List the former issuer, audience, key or CA after the new one, until every credential has been renewed.",
)

ENCRYPTION_FLAGS = ("encryption-provider-config",)


@dataclass(frozen=True)
class Symptom:
    code: Code
    subject: str  # with the code, it tells whether another trial has the same symptom
    message: str
    flags: tuple[str, ...] = ()  # those that are known to bear on it, the likeliest first
    hint: str | None = None
    severity: Severity = "error"
    ends_trial: bool = False  # whatever else failed would only follow from it

    def is_among(self, others: list[Symptom]) -> bool:
        return any((other.code, other.subject) == (self.code, self.subject) for other in others)
