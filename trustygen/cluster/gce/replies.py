"""Reads the JSON of a successful reply, which a proxy or a failing server may have emptied or replaced."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from trustygen.errors import OperationError
from trustygen.findings import Code

BAD_REPLY = Code(
    "bad-reply",
    cause="One of Google's APIs, or something in front of it, answered with success and not with what was asked for.",
    cure="Check any proxy and any stand-in's address, and run the command again.",
)

# Fields that have the same type wherever Google's APIs use them.
_TEXTS = "name selfLink description nextPageToken etag fingerprint contents crc32c role email instance"
_OBJECTS = "properties payload queryValue lastAttempt tags labels condition iamConfiguration"
_LISTS_OF_OBJECTS = [
    "accounts",
    "accessConfigs",
    "backends",
    "bindings",
    "defaultObjectAcl",
    "instanceGroupManagers",
    "instanceGroups",
    "instanceHealth",
    "managedInstances",
    "networkInterfaces",
    "quotas",
    "secrets",
    "serviceAccounts",
    "versions",
]
_TYPES: dict[str, type | tuple[type, ...]] = {
    "disks": (list, dict),
    "metadata": (dict, str),
    **dict.fromkeys(_TEXTS.split(), str),
    **dict.fromkeys(_OBJECTS.split(), dict),
    **dict.fromkeys((*_LISTS_OF_OBJECTS, "members", "permissions", "unreachables"), list),
}
_USERS_KEYS = ("labels", "annotations", "versionAliases")
_PAGE_FIELDS = {"kind", "id", "selfLink", "nextPageToken", "totalSize", "warning"}


def bad_reply(doing: str, problem: str) -> OperationError:
    hint = "check any proxy settings, and run this again"
    return OperationError(BAD_REPLY.error(f"cannot {doing}: Google's reply {problem}", hint=hint))


class _Object(dict[str, Any]):
    """An object of a reply. A field that its reader relies on, and that it lacks, is the server's fault."""

    doing = ""

    def __missing__(self, key: str) -> NoReturn:
        raise bad_reply(self.doing, f"lacks the field {key}")


def read_reply(doing: str, content: bytes) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise bad_reply(doing, "is not JSON" if content.strip() else "is empty") from error
    if not isinstance(value, dict):
        raise bad_reply(doing, "is not a JSON object")
    reply: dict[str, Any] = _checked(doing, value)
    return reply


def require_fields(doing: str, reply: dict[str, Any], *fields: str) -> dict[str, Any]:
    for field in fields:
        if field not in reply:
            raise bad_reply(doing, f"lacks the field {field}")
    return reply


def items_of(doing: str, page: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """The objects on a page of a list. Google leaves the key out of an empty one."""
    items = page.get(key, [])
    is_page = not page or page.keys() & {key, *_PAGE_FIELDS}
    if not (is_page and _are_objects(items)):
        raise bad_reply(doing, "is not a page of a list")
    return list(items)


def _checked(doing: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_checked(doing, item) for item in value]
    if not isinstance(value, dict):
        return value
    checked = _Object()
    checked.doing = doing
    for key, item in value.items():
        if not isinstance(item, _TYPES.get(key, object)) or (key in _LISTS_OF_OBJECTS and not _are_objects(item)):
            raise bad_reply(doing, f"has a field {key} of the wrong type")
        is_users = key in _USERS_KEYS or (key == "metadata" and "bucket" in value)
        checked[key] = item if is_users else _checked(doing, item)
    return checked


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
