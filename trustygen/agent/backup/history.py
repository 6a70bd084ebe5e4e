"""The order of a cluster's backups, and which of them retention removes. The command line uses this module too.

Beside the backups, each restore leaves an empty object, `TIME-LINEAGE.restore`, with the lineage that it restored.
"""

from .archive import REPLACED, SUFFIX, BackupId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

RESTORE_SUFFIX = ".restore"
_KEPT_AFTER_RESTORE_SECONDS = 7 * 86400
_SLACK_SECONDS = 60


def folder_of(cluster_name: str, project: str = "") -> str:
    """Under the bucket's prefix. Without a project it is the parent, where trustygen 0.2 put every backup."""
    return "backups/{}/{}".format(cluster_name, project and project + "/")


class Entry:
    """A backup, or the record of a restore."""

    def __init__(self, name: str, size: int, created: float) -> None:
        """`name` is PROJECT/FILE or FILE. Raises ValueError for an object that is neither kind."""
        self.name, self.size, self.is_restore = name, size, name.endswith(RESTORE_SUFFIX)
        self.project, _, file_name = name.rpartition("/")
        stem, dot, extension = file_name.partition(".")
        if dot + extension not in (SUFFIX, RESTORE_SUFFIX):
            raise ValueError("not a backup's name")
        self.id = BackupId(stem)
        # 0.2 named backups by the master's clock, and none was taken after it arrived.
        self.time = self.id.time if self.id.time <= created + _SLACK_SECONDS else int(created)


def entries_of(objects: "Iterable[tuple[str, int, float]]") -> "list[Entry]":
    """Oldest first, from each object's name, size and time of creation."""
    entries = []
    for name, size, created in objects:
        try:
            entries.append(Entry(name, size, created))
        except ValueError:
            continue
    return sorted(entries, key=lambda entry: (entry.time, entry.id.text, entry.project))


def regular(entries: "list[Entry]") -> "list[Entry]":
    """The backups, without those of data that a restore replaced."""
    return [entry for entry in entries if not entry.is_restore and entry.id.reason != REPLACED]


def expired(entries: "list[Entry]", lineage: str, keep: int, now: float) -> "list[Entry]":
    """What retention removes. Another lineage's backups stay: they may be all that is left of it."""
    restores = [entry for entry in entries if entry.is_restore]
    recent = [entry for entry in restores if now - entry.time < _KEPT_AFTER_RESTORE_SECONDS]
    removed = [entry for entry in restores[:-1] if entry not in recent]  # `latest` follows the last one
    ours = [entry for entry in entries if entry.id.lineage == lineage]
    for alike in (regular(ours), [entry for entry in ours if entry.id.reason == REPLACED]):
        kept = set(alike[-keep:])
        for restore in recent:  # the user may have picked the wrong backup, and need one of the others
            kept.update([entry for entry in alike if entry.time < restore.time][-keep:])
        removed += [entry for entry in alike if entry not in kept]
    return removed
