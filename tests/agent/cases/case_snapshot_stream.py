"""Reading etcd's snapshot from a reply that, like Python 3.4's, has no buffer of its own."""

import base64
import hashlib
import io
import json
import os
from unittest import mock

from agent.base.system import Failure, read_bytes
from agent.datastore import etcd
from support import MachineCase


class Reply(io.RawIOBase):
    def __init__(self, messages):
        self.body, self.reads = io.BytesIO("\n".join(map(json.dumps, messages)).encode()), 0

    def readinto(self, buffer):
        self.reads += 1
        return self.body.readinto(buffer)


class Streaming(MachineCase):
    def save(self, pieces, *more):
        reply = Reply([{"result": {"blob": base64.b64encode(piece).decode()}} for piece in pieces] + list(more))
        self.patch("agent.datastore.etcd._is_listening", lambda: True)
        self.patch("agent.datastore.etcd.client", lambda machine: mock.Mock(stream=lambda *request: reply))
        etcd.save_snapshot(None, self.root + "/snapshot")
        return reply.reads

    def test_it_is_read_in_blocks(self):
        pieces = [os.urandom(2**15) for _ in range(40)]
        pieces.append(hashlib.sha256(b"".join(pieces)).digest())
        self.assertLess(self.save(pieces), 40)
        self.assertEqual(read_bytes(self.root + "/snapshot"), b"".join(pieces))

    def test_one_that_breaks_off_is_not_kept(self):
        with self.assertRaisesRegex(Failure, "does not match its checksum"):
            self.save([b"data"])
        with self.assertRaisesRegex(Failure, "server stopped"):
            self.save([b"data"], {"error": {"message": "server stopped"}})
        self.assertIsNone(read_bytes(self.root + "/snapshot"))
