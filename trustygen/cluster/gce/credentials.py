"""The user's Google credentials, or one sentence on how to get them."""

from __future__ import annotations

import os
import warnings
from typing import Any
from urllib.parse import urlsplit

import google.auth
import requests
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession, Request

from trustygen.cluster.gce.replies import read_reply
from trustygen.errors import OperationError
from trustygen.findings import Code

NO_CREDENTIALS = Code(
    "no-credentials",
    cause="There are no usable Google credentials, or Google no longer accepts them.",
    cure="Run `gcloud auth application-default login`, or point GOOGLE_APPLICATION_CREDENTIALS at a key file.",
)
_LOG_IN = "run `gcloud auth application-default login`, or point GOOGLE_APPLICATION_CREDENTIALS at a key file"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)


def is_emulator(endpoint: str | None) -> bool:
    """Whether the endpoint is anything but Google's over TLS. An emulator is sent no credentials."""
    if not endpoint:
        return False
    address = urlsplit(endpoint)
    return not (address.scheme == "https" and (address.hostname or "").endswith(".googleapis.com"))


def find_credentials(endpoint: str | None = None) -> Any:
    """google-auth's default credentials; anonymous ones for an emulator.

    gcloud stores its current project with a login, and APIs would then have to be enabled there instead of in
    gce.project. So only a quota project from GOOGLE_CLOUD_QUOTA_PROJECT is kept.
    """
    if is_emulator(endpoint):
        return AnonymousCredentials()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that there is no quota project
            credentials: Any = google.auth.default(scopes=_SCOPES)[0]
    except (GoogleAuthError, OSError, ValueError, AttributeError) as error:  # the last: JSON that is not an object
        key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        message = (
            f"GOOGLE_APPLICATION_CREDENTIALS names {key_file}, which holds no usable Google credentials"
            if key_file
            else "no Google credentials were found"
        )
        raise OperationError(NO_CREDENTIALS.error(message, hint=_LOG_IN)) from error
    if getattr(credentials, "quota_project_id", None) and not os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT"):
        return credentials.with_quota_project(None)
    return credentials


def authorized_session(endpoint: str | None = None) -> Any:
    """A `requests` session that signs its calls. Turn a RefreshError from it into `credentials_refused()`."""
    if not is_emulator(endpoint):
        for_tokens = requests.Session()
        for_tokens.mount("https://", requests.adapters.HTTPAdapter(max_retries=3))  # as google-auth's own has
        for_tokens.hooks["response"].append(_check_token_reply)
        return AuthorizedSession(find_credentials(), auth_request=Request(for_tokens))
    session = requests.Session()
    session.trust_env = False  # an emulator is never behind the user's proxy
    return session


def _check_token_reply(response: Any, **_: Any) -> None:
    if response.status_code == 200 and response.request.method == "POST":
        read_reply("get a token for your credentials", response.content)


def credentials_refused() -> OperationError:
    """The error for a token that cannot be refreshed, or for a 401."""
    message = "Google did not accept your credentials; they may have expired"
    return OperationError(NO_CREDENTIALS.error(message, hint=_LOG_IN))
