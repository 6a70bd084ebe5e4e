"""Serves what the monitor knows in Prometheus' text format. docs/how-to/prometheus.md lists the metrics."""

import socketserver

from ..base.machine import BACKUP_LINES, Machine
from ..base.records import Record, starts
from ..base.system import log, read_text
from .certificates import Certificates
from .notices import Notices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_HEAD = "HTTP/1.0 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\r\n"
_LONGEST_LINE, _MOST_HEADERS = 8192, 50
_RETRY_SECONDS = 10


class Metrics:
    def __init__(self, machine: Machine, notices: Notices, certificates: Certificates) -> None:
        self._machine, self._notices, self._certificates = machine, notices, certificates

    def run(self) -> None:
        """It listens only once kube-prepare has closed the port to all but the cluster."""
        machine = self._machine
        while True:
            try:
                if Record(machine, "kube-prepare").state == "done":
                    self.server(machine["NODE_ADDRESS"], machine.number("METRICS_PORT")).serve_forever(_RETRY_SECONDS)
            except OSError as error:
                log("cannot serve metrics: {}".format(error))
            machine.clock.sleep(_RETRY_SECONDS)

    def server(self, address: str, port: int) -> socketserver.TCPServer:
        """It takes one request at a time, so that no client can use up the monitor's threads or files."""
        text = self.text

        class Handler(socketserver.StreamRequestHandler):
            timeout = 2

            def handle(self) -> None:
                try:
                    is_known = self.rfile.readline(_LONGEST_LINE).startswith((b"GET /metrics ", b"GET /metrics?"))
                    for _ in range(_MOST_HEADERS):
                        if not self.rfile.readline(_LONGEST_LINE).strip():
                            break
                    body = text().encode("utf-8", "replace") if is_known else b""
                    self.request.sendall(
                        _HEAD.format("200 OK" if is_known else "404 Not Found", len(body)).encode() + body
                    )
                except OSError:
                    return  # the client has gone

        class Server(socketserver.TCPServer):
            allow_reuse_address = True

        return Server((address, port), Handler)

    def text(self) -> str:
        machine, notices = self._machine, self._notices
        services = {job.name: max(0, len(starts(machine, job.name)) - 1) for job in machine.jobs if job.is_service}
        pods = {pod.name: max(0, len(notices.pod_starts("pod/" + pod.name)) - 1) for pod in machine.pods}
        ends = {name: end for end, name in self._certificates.ends()}
        families = list(self._backups()) + [
            _family("certificate_expiry_timestamp_seconds", "When a certificate ends.", ends, "file"),
            _family("service_restarts_total", "Restarts of a service in this boot.", services, "name"),
            _family("static_pod_restarts_total", "Restarts of a static pod that the monitor saw.", pods, "name"),
            _family("monitor_restarts_total", "Restarts that the monitor made.", {"": notices.counts["restarted"]}),
            _family("monitor_repairs_total", "Files and routes that it put back.", {"": notices.counts["repaired"]}),
        ]
        return "".join(families)

    def _backups(self) -> "Iterator[str]":
        rows = (line.split() for line in read_text(self._machine.path(BACKUP_LINES)).splitlines())
        for _, newest, since, every in (row for row in rows if row[:1] == ["backup"]):
            age = max(0, int(self._machine.clock.time()) - int(since))
            yield _family("backup_age_seconds", "Since the newest backup, or else the first try.", {"": age})
            yield _family("backup_exists", "Whether the master knows of a backup.", {"": int(newest != "-")})
            yield _family("backup_interval_seconds", "The time between backups.", {"": int(every)})


def _family(name: str, meaning: str, samples: "Mapping[str, int]", label: str = "") -> str:
    """`samples` are by the value of `label`."""
    name, kind = "trustygen_" + name, "counter" if name.endswith("_total") else "gauge"
    lines = ["# HELP {} {}".format(name, meaning), "# TYPE {} {}".format(name, kind)]
    for value, number in sorted(samples.items()):
        escaped = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        lines.append("{}{} {}".format(name, '{{{}="{}"}}'.format(label, escaped) if label else "", number))
    return "\n".join(lines) + "\n"
