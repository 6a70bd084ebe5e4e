"""How long operations say what they are doing, without printing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Ignores everything. The command line overrides it to write to stderr."""

    def note(self, text: str) -> None:
        """Something happened."""

    @contextmanager
    def task(self, label: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        """Something is under way. Call the yielded function with the number of bytes done so far."""
        yield lambda done: None


SILENT = Progress()
