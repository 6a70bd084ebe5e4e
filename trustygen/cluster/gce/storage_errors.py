"""The Cloud Storage client's exceptions, each as one plain sentence."""

from __future__ import annotations

import contextlib
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from google.auth.exceptions import GoogleAuthError, TransportError

from trustygen.cluster.gce.credentials import credentials_refused
from trustygen.cluster.gce.org_policy import policy_refusal
from trustygen.cluster.gce.replies import bad_reply, items_of, read_reply, require_fields
from trustygen.cluster.gce.transport import ApiError
from trustygen.errors import OperationError
from trustygen.findings import Code

BAD_STORAGE_ENDPOINT = Code(
    "bad-storage-endpoint",
    cause="STORAGE_EMULATOR_HOST is not a URL.",
    cure="Start it with http://, or unset it to use Cloud Storage itself.",
)
BUCKET_NOT_FOUND = Code(
    "bucket-not-found",
    cause="The bucket that gce.bucket names does not exist.",
    cure="Mend the name, or have `trustygen up` make the bucket, or make it with the command in the hint.",
)
STORAGE_DENIED = Code(
    "storage-denied",
    cause="Cloud Storage refused your account a permission on the bucket.",
    cure="Grant the account roles/storage.objectUser on the bucket.",
)
STORAGE_FAILED = Code(
    "storage-failed",
    cause="Cloud Storage could not be reached, kept failing or refused a request.",
    cure="Run the command again: what was done already is kept.",
)


def check_reply(response: Any, **_: Any) -> None:
    """A hook for the client's session. The client takes the content of every success on trust."""
    doing, request = "use Cloud Storage", response.request
    address = urlsplit(request.url)
    if response.status_code not in (200, 206) or request.method == "DELETE":
        return
    if "alt=media" in address.query:
        if not response.headers.get("X-Goog-Generation", "").isdecimal():
            raise bad_reply(doing, "is not an object's content")
    elif request.method == "POST" and "uploadType=resumable" in address.query:
        if "Location" not in response.headers:
            raise bad_reply(doing, "names no address for the upload")
    elif address.path.endswith("/iam/testPermissions"):
        require_fields(doing, read_reply(doing, response.content), "kind")
    else:
        reply = read_reply(doing, response.content)
        is_list = request.method == "GET" and address.path.rpartition("/b/")[2].split("/")[1:] == ["o"]
        for stored in items_of(doing, require_fields(doing, reply, "kind"), "items") if is_list else [reply]:
            require_fields(doing, stored, "name", "crc32c")
            if not all(str(stored[field]).isdecimal() for field in ("size", "generation")):
                raise bad_reply(doing, "gives an object no size or no generation")


def plain_error(
    error: BaseException, action: str, permission: str, bucket: str, endpoint: str | None
) -> OperationError | None:
    """Translate one of the client's exceptions. None for any other."""
    from google.api_core.exceptions import RetryError
    from google.cloud.storage.exceptions import DataCorruption

    if isinstance(error, RetryError):
        error = error.cause
    response: Any = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    if isinstance(error, DataCorruption):
        return OperationError(STORAGE_FAILED.error(f"cannot {action}: it was damaged on its way", hint="try again"))
    if status == 401 or (isinstance(error, GoogleAuthError) and not isinstance(error, TransportError)):
        return credentials_refused()
    if status:
        return _refusal(action, permission, bucket, status, _explanation(response))
    if isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError | ConnectionError | TransportError):
        message = f"cannot {action}: no answer from {endpoint or 'Cloud Storage'}"
        hint = "check that the emulator runs" if endpoint else "check the network and any proxy settings"
        return OperationError(STORAGE_FAILED.error(message, hint=hint))
    return None


def lacks_permission(action: str, permission: str, bucket: str) -> OperationError:
    message = f"cannot {action}: your account lacks the permission {permission}"
    hint = f"grant it roles/storage.objectUser on gs://{bucket}; if that is a stranger's bucket, choose another name"
    return OperationError(STORAGE_DENIED.error(message, hint=hint))


def _refusal(action: str, permission: str, bucket: str, status: int, explanation: str) -> OperationError:
    if forbidden := policy_refusal(STORAGE_DENIED, action, explanation):
        return OperationError(forbidden)  # without its status, which would pass for that of a failed precondition
    if status == 403 and permission in explanation:
        return lacks_permission(action, permission, bucket)
    if status == 403:  # it can also be about billing, a retention policy or a service perimeter
        finding = STORAGE_DENIED.error(f"cannot {action}: {explanation}")
    elif status == 404:
        flags = "--uniform-bucket-level-access --public-access-prevention"
        hint = f"mend gce.bucket; or run `trustygen up`, or `gcloud storage buckets create gs://{bucket} {flags}`"
        finding = BUCKET_NOT_FOUND.error(f"the bucket gs://{bucket} does not exist", hint=hint)
    else:
        finding = STORAGE_FAILED.error(f"cannot {action}: Cloud Storage answered {status}: {explanation}")
    return ApiError(finding, status=status, reason=explanation)


def _explanation(response: Any) -> str:
    """The server's own words. The exception's text is not used: an upload's URL in it grants access."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(response.json()["error"]["message"])
    return " ".join(response.text.split())[:200] or str(response.reason)
