"""Compares normalised POSIX paths as text, since they name files on a machine and not on this computer."""

from collections.abc import Iterator


def is_within(path: str, *folders: str) -> bool:
    """Whether `path` is one of the folders, or lies under one."""
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def parents(path: str) -> Iterator[str]:
    """Yield the folders above `path`, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path
