"""A web server on loopback, and small root filesystems for it to serve."""

import functools
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler

from tests.archives import tar_of
from tests.loopback import http_server

CLOUD_INIT = "usr/lib/python3/dist-packages/cloudinit/sources/DataSourceGCE.py"
UPSTART_ROOT = dict.fromkeys(("sbin/init", "sbin/initctl", CLOUD_INIT), b"")
SYSTEMD_ROOT = dict.fromkeys(("sbin/init", "lib/systemd/systemd", CLOUD_INIT), b"")


def write_tarball(path, members):
    """A member is a file's bytes, or a link's target as text. The name's ending chooses the compression."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_of(members, {".tar": "w", ".xz": "w:xz"}.get(path.suffix, "w:gz")))
    return path


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        self.server.paths.append(self.path)

    def copyfile(self, source, outputfile):
        outputfile.write(source.read(10 if self.path in self.server.cut_short else -1))


@contextmanager
def serving(folder):
    """The server has its `url`, the `paths` that it was asked for, and a set of paths to `cut_short`."""
    folder.mkdir(parents=True, exist_ok=True)
    with http_server(functools.partial(_Handler, directory=folder)) as server:
        server.folder, server.paths, server.cut_short = folder, [], set()
        yield server
