"""Makes the local servers misbehave on demand. Importing this gives every server `fail` and `heal`."""

import re
import threading
from dataclasses import dataclass, replace

from trustygen.lab.localcloud.compute.server import ComputeServer
from trustygen.lab.localcloud.messages import HttpError, Response
from trustygen.lab.localcloud.server import Server
from trustygen.lab.localcloud.storage import StorageServer
from trustygen.lab.localcloud.uploads import split_multipart

_LOCK = threading.Lock()
_answer = Server.answer


@dataclass
class Fault:
    """It spoils `times` matching requests (None: all), after letting `after` of them pass."""

    kind: str  # see `answer`
    times: int | None = 1
    method: str | None = None
    path: str = ""  # a regular expression to search for
    after: int = 0
    status: int = 503
    when: object = None  # a function of the request
    struck: int = 0  # how many requests it has spoilt

    def strikes(self, request):
        """Count the request, and say whether it is to be spoilt."""
        if self.struck == self.times or self.method not in (None, request.method):
            return False
        if not re.search(self.path, request.path) or (self.when and not self.when(request)):
            return False
        if self.after:
            self.after -= 1
            return False
        self.struck += 1
        return True


@dataclass(frozen=True)
class Truncated(Response):
    def write_body(self, stream):
        stream.write(self.body[: len(self.body) // 2])
        raise ConnectionAbortedError


@dataclass(frozen=True)
class Trickling(Response):
    stopping: threading.Event | None = None

    def write_body(self, stream):
        for offset in range(len(self.body)):
            stream.write(self.body[offset : offset + 1])
            if self.stopping.wait(0.25):
                break


def corrupted(content):
    """The same length, with the middle byte changed."""
    middle = len(content) // 2
    return content and content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def corrupted_upload(server, request):
    """Of an object, the content is damaged and not what describes it."""
    if request.query.get("uploadType") == "multipart":
        content = split_multipart(request)[1]
        before, _, after = request.body.rpartition(b"\r\n\r\n" + content)
        return replace(request, body=before + b"\r\n\r\n" + corrupted(content) + after)
    if isinstance(server, StorageServer) and request.method != "PUT":
        return request
    return replace(request, body=corrupted(request.body))


def answer(server, request):
    """ConnectionAbortedError makes the server hang up."""
    with _LOCK:
        fault = next((fault for fault in server.faults if fault.strikes(request)), Fault("none"))
    if fault.kind == "down":
        raise ConnectionAbortedError
    if fault.kind == "unavailable":
        return HttpError(fault.status, "backendError", "The service is unavailable.").response()
    response = _answer(server, corrupted_upload(server, request) if fault.kind == "corrupt-upload" else request)
    match fault.kind:
        case "lose-reply":
            raise ConnectionAbortedError
        case "corrupt-download":
            return replace(response, body=corrupted(bytes(response.body)))
        case "truncate":
            return Truncated(response.status, response.body, response.headers)
        case "trickle":
            return Trickling(response.status, response.body, response.headers, server.stopping)
    return response


def fail(server, kind, **options):
    server.faults = (*server.faults, Fault(kind, **options))
    return server.faults[-1]


def heal(server):
    server.faults = ()


def fail_operation(server, path, status, reason, message):
    """Accept the next change whose path matches this regular expression, and then let its operation fail."""
    finish = server._finish

    def refuse():
        raise HttpError(status, reason, message)

    def finish_or_fail(operation, changed, prepare):
        if re.search(path, changed):
            server._finish, prepare = finish, refuse
        finish(operation, changed, prepare)

    server._finish = finish_or_fail


Server.faults, Server.answer, Server.fail, Server.heal = (), answer, fail, heal
ComputeServer.fail_operation = fail_operation
