"""A master's port for nodes that ask for their credentials."""

import binascii
import collections
import os
import socket
import ssl
import threading

from ..base.machine import PKI, Machine
from ..base.records import Record
from ..base.system import Failure, log
from ..clients.web import Unreachable, server_context
from . import protocol
from .admission import Admission
from .google_tokens import Refused
from .issuing import ADMISSION_CERTIFICATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Further callers wait in the kernel's queue, or come again. Only a few at a time take the processor from the API.
_MOST_CONNECTIONS, _MOST_AT_WORK, _QUEUE = 32, 2, 1024
_LONGEST_REQUEST = 16384
_REFUSALS_SHOWN = 10


class AdmissionServer:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._admission = machine, Admission(machine)
        self._connections, self._work = threading.Semaphore(_MOST_CONNECTIONS), threading.Semaphore(_MOST_AT_WORK)
        self._refusals = collections.OrderedDict()  # type: collections.OrderedDict[str, float]
        self._lock = threading.Lock()

    def warnings(self) -> "list[tuple[str, str]]":
        """The latest refusals, for the report."""
        since = self._machine.clock.uptime() - self._machine.number("MONITOR_FLAP_WINDOW")
        with self._lock:
            return sorted(("machine-refused", text) for text, moment in self._refusals.items() if moment >= since)

    def run(self) -> None:
        machine = self._machine
        while Record(machine, "kube-prepare").state != "done":
            machine.clock.sleep(0.5)
        while True:
            try:
                with socket.socket() as listener:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    listener.bind((machine["MASTER_ADDRESS"], protocol.PORT))
                    self.serve(listener)
            except OSError as error:
                log("cannot listen on port {}: {}".format(protocol.PORT, error))
                machine.clock.sleep(5)

    def serve(self, listener: socket.socket) -> None:
        listener.listen(_QUEUE)
        while True:
            connection, (address, _) = listener.accept()
            self._connections.acquire()
            threading.Thread(target=self._converse, args=(connection, address), daemon=True).start()

    def _converse(self, plain: socket.socket, address: str) -> None:
        try:
            plain.settimeout(protocol.TIMEOUT_SECONDS / 2)
            paths = [self._machine.path(PKI, name) for name in ("ca.crt", ADMISSION_CERTIFICATE, "apiserver.key")]
            with server_context(ssl.CERT_OPTIONAL, *paths).wrap_socket(plain, server_side=True) as connection:
                nonce = binascii.hexlify(os.urandom(16)).decode()
                protocol.send(connection, nonce=nonce)
                message = protocol.receive(connection, _LONGEST_REQUEST)
                with self._work:
                    answer = self._answer(message, nonce, address, _holder(connection.getpeercert()))
                protocol.send(connection, **answer)
        except (OSError, RuntimeError, ValueError):
            return  # the caller has gone, or is no node
        finally:
            plain.close()
            self._connections.release()

    def _answer(self, message: "Any", nonce: str, address: str, holder: str) -> "dict[str, object]":
        try:
            answer = self._admission.grant(message, nonce, address, holder)
        except Unreachable as error:
            return {"wait": str(error)}
        except (Failure, Refused) as refusal:
            reason = str(refusal)
        except (AttributeError, KeyError, TypeError):
            reason = "its request is malformed"
        else:
            log("issued credentials to {} at {}".format(message["request"]["name"], address))
            return answer
        text = "refused a request from {}: {}".format(address, reason)
        with self._lock:
            if self._refusals.pop(text, None) is None:
                log(text)
            self._refusals[text] = self._machine.clock.uptime()
            if len(self._refusals) > _REFUSALS_SHOWN:
                self._refusals.popitem(last=False)
        return {"refused": reason}


def _holder(certificate: "Any") -> str:
    subject = dict(pair for part in (certificate or {}).get("subject", ()) for pair in part)
    return str(subject.get("commonName", ""))
