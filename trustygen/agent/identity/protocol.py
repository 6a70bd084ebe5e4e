"""How a node asks a master for its credentials: three lines of JSON over TLS.

The master sends a nonce. The node answers with its request, and with a token that Google has issued for that nonce and
that request alone. So a token serves once, at whichever master, and masters need remember nothing.
"""

import json

from ..base.keyring import digest_of
from ..base.system import to_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from socket import socket
    from typing import Any

FORMAT = 1
PORT = 6444
TIMEOUT_SECONDS = 20


def audience(nonce: str, request: "Any") -> str:
    return "trustygen:" + digest_of(json.dumps([nonce, request], sort_keys=True))


def send(connection: "socket", **message: object) -> None:
    connection.sendall(json.dumps(dict(message, format=FORMAT)).encode() + b"\n")


def receive(connection: "socket", most_bytes: int) -> "Any":
    """Raises OSError or ValueError."""
    with connection.makefile("rb") as stream:
        message = json.loads(to_text(stream.readline(most_bytes)))
    if not isinstance(message, dict) or message.get("format") != FORMAT:
        raise ValueError("a message of another format")
    return message
