"""The cluster's backups in Cloud Storage, through the same `transfer` as every download."""

import base64
import calendar
import json
import re
import tempfile
import time
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import urlencode

from ..base.machine import Machine
from ..base.system import Failure, digest_of
from ..clients import metadata
from ..clients.download import DENIED, TransferError, transfer
from ..nodes.identity import Identity
from .archive import SUFFIX, BackupId
from .history import RESTORE_SUFFIX, Entry, entries_of, folder_of

_ATTEMPTS = 4
_PRECONDITION_FAILED = 412
_GRANT = (
    "; the master needs the scope storage-rw, and its account roles/storage.objectUser on the bucket,"
    " unless you set master.backup: false"
)


class Forbidden(Failure):
    """The master's account or scopes do not allow the request."""


class Listing:
    """This project's backups, oldest first, and Cloud Storage's time, which no jump of the master's clock moves."""

    def __init__(self, entries: "list[Entry]", now: int) -> None:
        self.entries, self.now = entries, now

    def next_time(self, seconds_ago: float = 0) -> float:
        """The time to name a new entry by, so that it comes after all the others."""
        return max([self.now - seconds_ago] + [entry.time + 1 for entry in self.entries[-1:]])


class Bucket:
    """A `name` is that of an Entry."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        url = metadata.kube_env(machine, "BUCKET_URL")
        if not url:
            raise Failure("backup-failed", "kube-env names no bucket: set gce.bucket")
        self._folder, self._project = "{}/{}".format(url, folder_of(machine["CLUSTER_NAME"])), Identity(machine).project

    def listing(self) -> Listing:
        bucket, _, prefix = self._folder[len("gs://") :].partition("/")
        query, objects = {"prefix": prefix + self._project + "/"}, []
        while True:
            # `transfer` puts what follows gs:// after the server's address, so it reaches the JSON API too.
            url = "gs://storage/v1/b/{}/o?{}".format(bucket, urlencode(query))
            reply = self._transfer("list " + self._folder, url, "--include")
            headers, _, body = reply.rpartition("\r\n\r\n")
            page = json.loads(body)
            for item in page.get("items", []):
                created = calendar.timegm(time.strptime(item["timeCreated"][:19], "%Y-%m-%dT%H:%M:%S"))
                objects.append((item["name"][len(prefix) :], int(item["size"]), created))
            if "nextPageToken" not in page:
                return Listing(entries_of(objects), _date_in(headers))
            query["pageToken"] = page["nextPageToken"]

    def upload(self, backup: BackupId, path: str, suffix: str = SUFFIX) -> None:
        """Cloud Storage keeps it only if it has arrived whole."""
        url = "{}{}/{}{}".format(self._folder, self._project, backup.text, suffix)
        checksum = "Content-MD5: " + base64.b64encode(digest_of(path, "md5")).decode()
        self._transfer("write " + url, url, "--upload-file", path, "--header", checksum)

    def record_restore(self, backup: BackupId) -> None:
        with tempfile.NamedTemporaryFile() as empty:
            self.upload(BackupId.new(self.listing().next_time(), backup.lineage), empty.name, RESTORE_SUFFIX)

    def name_of(self, backup: BackupId, project: "str | None") -> str:
        """None stands for this master's project, and an empty one for the folder of trustygen 0.2."""
        return "/".join(filter(None, (self._project if project is None else project, backup.text + SUFFIX)))

    def download(self, name: str, path: str) -> None:
        self._transfer("read " + self._folder + name, self._folder + name, "--output", path)

    def size(self, name: str) -> int:
        headers = self._transfer("read " + self._folder + name, self._folder + name, "--head")
        return int(re.findall(r"(?im)^(?:x-goog-stored-)?content-length: *(\d+)", headers)[-1])

    def delete(self, name: str) -> None:
        self._transfer("delete " + self._folder + name, self._folder + name, "--request", "DELETE", tolerated=404)

    def _transfer(self, action: str, url: str, *options: str, tolerated: "int | None" = None) -> str:
        """Raises Failure, except for a reply with the tolerated status."""
        attempt = 1
        while True:
            try:
                return transfer(self._machine, url, *options)
            except TransferError as error:
                if error.status == tolerated:
                    return ""
                if error.code == DENIED or error.status == _PRECONDITION_FAILED or attempt == _ATTEMPTS:
                    kind, hint = (Forbidden, _GRANT) if error.status == 403 else (Failure, "")
                    raise kind("backup-failed", "cannot {}: {}{}".format(action, error, hint)) from error
            self._machine.clock.sleep(2**attempt - 1)
            attempt += 1


def _date_in(headers: str) -> int:
    """A proxy's own headers come before the server's."""
    date = parsedate_tz("".join(re.findall(r"(?im)^date: *(.*)", headers)[-1:]))
    if not date:
        raise Failure("backup-failed", "Cloud Storage's answer has no date")
    return mktime_tz(date)
