"""Takes secrets and control characters out of text. A machine does so before it reports, and the reader again."""

import re

_WORDS = r"(?:password|passwd|secret|token|signature|credential|(?:api|access|private)[-_]?key|key-data)"
# A word of a command line or of a JSON list, and what lies between two.
_ARGUMENT, _GAP = r"""(?!-)(?:"[^"\n]*"|'[^'\n]*'|[^\s,]\S*)""", r"""(?:\\?["'])?,? +"""
# For most programs -p is a port or a switch.
_TAKES_PASSWORD = r"\b(?:mysql\w*|mariadb[\w-]*|mongo\w*|sshpass|login)\b[^\n|;&]{0,300}?[ \"']-p"
_KEPT_THEN_SECRET = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # Up to the key's end, or as far as it looks like one.
        r"(BEGIN [A-Z ]*PRIVATE KEY-----)(?:[\s\S]{0,8000}?(?=-----END [A-Z ]*PRIVATE)|.+)",
        r"()(?:LS0tLS1CRUdJT|ya29\.|\beyJ[\w-]+\.eyJ)[\w+/=.-]*",  # base64 of a PEM, an access token, a JWT
        r"\b([a-z0-9]{6}\.)[a-z0-9]{16}\b",  # a bootstrap token
        r"(Bearer |Authorization: Basic |join-token(?:\.previous)? )[\w+/=.-]{12,}",
        r"(?i)(" + _WORDS + r"""(?:=|\\?": ?)[\\"']*)[^\s\\"'&,]+""",
        r"(?i)(" + _WORDS + r""": )(?:\S+|["'].*)$""",
        r"""(?i)(name"?: .*(?:password|secret|token|key).*\n.*value"?: ).+""",  # a container's environment
        r"(?i)((?<![\w-])--[\w-]{0,60}?" + _WORDS + _GAP + ")" + _ARGUMENT,
        "(" + _TAKES_PASSWORD + "(?:" + _GAP + ")?)" + _ARGUMENT,
        r"(\bcurl\b[^\n|;&]{0,300}? (?:-u|--user) ?[^\s:]{0,200}:)\S+",
        r"(://[^\s/:@]*:)[^\s/@]+(?=@)",
        r"(^| )(?![0-9a-f]{64}$)[A-Za-z0-9+/]{62}[A-Za-z0-9+/=]{2}$",  # a line of a PEM whose first was cut off
    )
)
_UNPRINTABLE = re.compile(r"[^\n -~]")


def redact(text: str) -> str:
    """Also leaves only printable ASCII, so that the text cannot drive a terminal."""
    text = _UNPRINTABLE.sub("?", text.replace("\r\n", "\n").replace("\t", " "))
    for pattern in _KEPT_THEN_SECRET:
        text = pattern.sub(r"\g<1>[redacted]", text)
    return text
