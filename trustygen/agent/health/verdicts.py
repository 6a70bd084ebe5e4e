"""What one look at the machine concludes about each of its parts."""

from ..base.system import Clock
from ..clients.web import HEALTHY

OK, WAITING, FAILED = "ok", "waiting", "failed"
EXCUSED = "excused"  # not healthy, through another part's fault


class Verdict:
    def __init__(self, state: str, message: str = "", code: str = "-") -> None:
        self.state, self.message, self.code = state, message, code


def failed(code: str, message: str) -> Verdict:
    return Verdict(FAILED, message, code)


class Part:
    """A daemon, a static pod, or something else that the report's state depends on."""

    def __init__(self, step: str, verdict: "Verdict | None" = None) -> None:
        self.step = step  # a job's name, or pod/NAME
        self.verdict = verdict or Verdict(OK)
        self.run = ""  # tells one run of the process from the next; empty while none has begun
        self.health = HEALTHY  # what its probe found, unless another part is to blame


class Deadlines:
    """Turns a wait that lasts too long into a failure."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since = {}  # type: dict[str, float]
        self._renewed = set()  # type: set[str]

    def wait(self, key: str, seconds: int, code: str, message: str) -> Verdict:
        now = self._clock.uptime()
        self._renewed.add(key)
        if now - self._since.setdefault(key, now) < seconds:
            return Verdict(WAITING, message)
        return failed(code, "after {} s, {}".format(seconds, message))

    def end_look(self, restart_all: bool = False) -> None:
        """Forget each wait that this look did not repeat."""
        self._since = {} if restart_all else {key: self._since[key] for key in self._renewed}
        self._renewed = set()
