"""A backup opens with any Python and any openssl that a master may have."""

import base64
import os
import random
import sys

from agent.backup import archive, worker  # noqa: F401 (every module must load)
from agent.base.system import Failure, read_bytes
from support import MachineCase

KEY = b"-----BEGIN PRIVATE KEY-----\nbm90IGEgcmVh\nbCBrZXk=\n-----END PRIVATE KEY-----\n"
ID = "20260101T000000Z-0123abcd"
# Sealed on Python 3.4, with OpenSSL 1.0.2u.
FORMAT_1 = base64.b64decode(
    "eyJlbmNyeXB0aW9uIjogIiIsICJldGNkIjogIjMuNSIsICJmb3JtYXQiOiAxLCAiaWQiOiAiMjAyNjAxMDFUMDAwMDAwWi0wMTIzYWJjZCIsICJr"
    "ZXkiOiAiMjllZjllMDkwZWY0YzI4NiIsICJrdWJlcm5ldGVzIjogInYxLjIzLjE3IiwgIm5vbmNlIjogIjU5NjIwMzNjNzY3N2QxMTZkNTkyZDQw"
    "Mzk2NGUxMGQ0In0Krpr2XASvm5tXanUNwPq0WjXLYLMw0Oo+G4ehKVE9Kj2Sg3Dlk2QmjC70"
)


class Format(MachineCase):
    def setUp(self):
        super().setUp()
        # Python 3.4's conda environment has an openssl of Trusty's generation.
        self.addCleanup(os.environ.__setitem__, "PATH", os.environ["PATH"])
        os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]

    def seal(self, content):
        self.write("/snapshot", content)
        description = {"id": ID, "kubernetes": "v1.23.17", "etcd": "3.5", "encryption": ""}
        archive.seal(archive.Keys(KEY), description, self.root + "/snapshot", self.root + "/sealed")
        return read_bytes(self.root + "/sealed")

    def unseal(self, sealed, key=KEY):
        self.write("/sealed", sealed)
        keys, path = archive.Keys(key), self.root + "/sealed"
        return b"".join(archive.unseal(keys, archive.verify(keys, path, ID), path))

    def test_a_stored_backup_opens_whatever_an_editor_did_to_the_key(self):
        for key in (KEY, b"\xef\xbb\xbf" + KEY.replace(b"\n", b"\r\n").strip()):
            self.assertEqual(self.unseal(FORMAT_1, key), b"a snapshot")

    def test_any_length_comes_back_and_no_two_are_alike(self):
        for size in (1, 33, 2**20 - 16, 2**20 + 1):
            self.assertEqual(self.unseal(self.seal(b"x" * size)), b"x" * size)
        self.assertNotEqual(self.seal(b"x" * 64)[-96:-32], self.seal(b"x" * 64)[-96:-32])

    def test_every_change_is_noticed(self):
        chance = random.Random(1)
        for position in range(len(FORMAT_1)):
            changed = bytearray(FORMAT_1)
            changed[position] ^= chance.randrange(1, 256)
            for damaged in (bytes(changed), FORMAT_1[:position]):
                verifier = archive.Verifier(archive.Keys(KEY))
                verifier.write(damaged)
                self.assertRaises(Failure, verifier.header, ID)
