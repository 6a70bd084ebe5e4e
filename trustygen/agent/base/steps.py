"""The one interface of the agent's work. A step takes the machine, is safe to repeat, and raises Failure."""

from concurrent.futures import ThreadPoolExecutor

from .machine import Machine
from .records import record_failure
from .system import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeVar

    Step = Callable[[Machine], None]
    Item = TypeVar("Item")


def in_order(*steps: "Step") -> "Step":
    def run(machine: Machine) -> None:
        for step in steps:
            step(machine)

    return run


def side_by_side(*steps: "Step") -> "Step":
    return lambda machine: for_each(machine, lambda step: step(machine), steps)


def when(applies: "Callable[[Machine], object]", *steps: "Step") -> "Step":
    return lambda machine: in_order(*steps)(machine) if applies(machine) else None


def for_each(machine: Machine, work: "Callable[[Item], None]", items: "Iterable[Item]") -> None:
    """Work on all items at once. A failure is reported as it happens, and raised when all work has ended."""

    def reporting(item: "Item") -> None:
        try:
            work(item)
        except Failure as failure:
            record_failure(machine, failure)
            raise

    items = list(items)
    with ThreadPoolExecutor(max(1, len(items))) as threads:
        results = [threads.submit(reporting, item) for item in items]
    for result in results:
        result.result()
