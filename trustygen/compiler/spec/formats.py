"""The schema's string formats. Each normalises a value's spelling, or raises BadFormat."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, ip_address, ip_network
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
}

# The bounds on digits keep a hostile exponent from becoming a huge number.
_QUANTITY = re.compile(r"([+-]?(?:\d{1,64}(?:\.\d{0,64})?|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([A-Za-z]*))", re.ASCII)


class BadFormat(Exception):
    def __init__(self, expected: str, hint: str | None = None) -> None:
        super().__init__(expected)
        self.expected = expected
        self.hint = hint


def _quantity(text: str) -> str:
    text = re.sub(r"(?<=[0-9])\s+(?=[A-Za-z])", "", text)
    value = parse_quantity(text)
    if value is not None and value >= 0:
        return text
    hint = "write CPU as 100m or 0.1, and memory as 64Mi or 1Gi"
    if value is None and (match := re.fullmatch(r"([0-9.]+)([A-Za-z]+)", text)):
        unit = match[2].lower().removesuffix("b")
        meant = [match[1] + suffix for suffix in SUFFIXES if suffix and suffix.lower() == unit]
        hint = f"units are case-sensitive and have no B: {hint}" if meant else hint
    raise BadFormat("a Kubernetes quantity of zero or more", hint)


def _kubernetes_version(text: str) -> str:
    match = re.fullmatch(r"[vV]?(1\.(0|[1-9][0-9]{0,2})(\.(0|[1-9][0-9]{0,3}))?)", text)
    if not match:
        raise BadFormat("a Kubernetes version", "write a minor, such as 1.23, or a full version, such as 1.23.17")
    return match[1]


def seconds_of(interval: str) -> int:
    """The length of a normalised interval, such as 1h30m."""
    return sum(int(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(r"([0-9]+)([dhms])", interval))


def _interval(text: str, least: str = "1m", most: str = "30d") -> str:
    interval = "".join(text.lower().split())
    is_sound = re.fullmatch(r"([0-9]{1,7}[dhms]){1,4}", interval)
    if not (is_sound and seconds_of(least) <= seconds_of(interval) <= seconds_of(most)):
        hint = "write a whole number and its unit, such as 30m, 1h or 1d"
        raise BadFormat(f"an interval from {least} to {most}", hint)
    return interval


def _address(text: str) -> str:
    try:
        return str(IPv4Address(text))
    except ValueError:
        raise BadFormat("an IPv4 address", "write four numbers, such as 10.0.0.10") from None


def _range(text: str) -> str:
    text = re.sub(r"\s*/\s*", "/", text, count=1) if len(text) < 50 else text
    try:
        network = IPv4Network(text, strict=False) if "/" in text else None
    except ValueError:
        network = None
    if network is None:
        raise BadFormat("an IPv4 range", "write an address and a prefix length, such as 10.64.0.0/14")
    if str(network.network_address) != text.partition("/")[0]:
        raise BadFormat(f"the start of a /{network.prefixlen} range", f"the range that holds it is {network}")
    return str(network)


def _addresses(text: str) -> str:
    return _range(text if "/" in text else f"{text}/32")


def _domain(text: str) -> str:
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(rf"({DNS_LABEL}\.)*{DNS_LABEL}", name) or name.split(".")[-1].isdigit():
        raise BadFormat("a DNS name", "use letters, digits and hyphens, in parts of up to 63 joined by dots")
    return name


def _host(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        wildcard = "*." if text.startswith("*.") else ""
    try:
        return wildcard + _domain(text.removeprefix(wildcard))
    except BadFormat:
        raise BadFormat("a DNS name or an address", "write it bare, such as api.example.com") from None


def _bucket(text: str) -> str:
    bare = re.sub(r"(?i)^(gs://|https://storage\.googleapis\.com/)", "", text)
    name, _, prefix = bare.partition("/")
    folders = [folder for folder in prefix.split("/") if folder]
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9]", name.lower()):
        raise BadFormat("a Cloud Storage bucket", "write gs://BUCKET or gs://BUCKET/FOLDER")
    if any(folder in (".", "..") or not re.fullmatch(r"[-A-Za-z0-9_.~+=@]+", folder) for folder in folders):
        raise BadFormat("a folder that fits in a URL", "name folders with letters, digits and - _ . ~ + = @")
    return "/".join((f"gs://{name.lower()}", *folders))


def _url(text: str, schemes: tuple[str, ...], example: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", text):
        raise BadFormat(f"an {' or '.join(schemes)} URL", f"write it in full with no spaces, such as {example}")
    return parts.scheme + text[len(parts.scheme) :]


def _api_url(text: str) -> str:
    return _url(text if "://" in text else f"https://{text}", ("https", "http"), "https://10.0.0.2:6443").rstrip("/")


def _proxy_url(text: str) -> str:
    url = _url(text if "://" in text else f"http://{text}", ("http", "https"), "http://proxy.example.com:3128")
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise BadFormat("a proxy's address", "write its host and port alone; a PAC file cannot be used")
    return url.rstrip("/")


def _proxy_exception(text: str) -> str:
    """Normalise a proxy exception: `*.example.com` becomes `.example.com`, which curl and Go both understand."""
    with suppress(ValueError):
        return str(ip_network(text, strict=False) if "/" in text else ip_address(text))
    name, colon, port = text.removeprefix("*").partition(":")
    with suppress(BadFormat):
        if not colon or re.fullmatch(r"[0-9]{1,5}", port):
            host = _domain(name[1:]) if name.startswith(".") else _host(name)
            return "." * name.startswith(".") + host + colon + port
    raise BadFormat("a host, domain, address or range", "give each as an item of a list: [.example.com, 10.1.0.0/16]")


def _dns_server(text: str) -> str:
    address, colon, port = text.partition(":")
    with suppress(ValueError):
        if not colon or 0 < int(port) < 2**16:
            return f"{IPv4Address(address)}:{int(port)}" if colon else str(IPv4Address(address))
    raise BadFormat("a DNS server's address", "write an IPv4 address and maybe a port, such as 10.1.0.53:5353")


def _machine_path(text: str) -> str:
    if not text.startswith("/") or text.endswith(("/", "/.")) or ".." in text.split("/"):
        raise BadFormat("the absolute path of a file", "start with /, end with the file's name, and leave out ..")
    if not re.fullmatch(r"[ -~]{1,1000}", text) or any(len(part) > 255 for part in text.split("/")):
        raise BadFormat("a path that cloud-init can write", "use printable ASCII, and up to 255 characters a name")
    return posixpath.normpath("/" + text.lstrip("/"))


def _specifier(text: str) -> str:
    if re.fullmatch(r"v?[0-9]+(\.[0-9]+)*", text):
        return f"=={text.lstrip('v')}" + (".*" if text.count(".") < 2 else "")
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise BadFormat("a range of versions", 'write it as pip would take it, such as ">=0.2,<0.3"') from None
    return text


def _taint(text: str) -> str:
    """Normalise a taint's spelling. The checks validate it, so that their finding can be waived."""
    parts = [part.strip() for part in re.split(r"([=:])", text)]
    parts[-1] = next((effect for effect in TAINT_EFFECTS if effect.lower() == parts[-1].lower()), parts[-1])
    return "".join(parts)


FORMATS: dict[str, Callable[[str], str]] = {
    "addresses": _addresses,
    "api-url": _api_url,
    "bucket": _bucket,
    "digest": lambda text: re.sub(r"^sha(256|512):", "", text.lower()),
    "dns-server": _dns_server,
    "domain": _domain,
    "download-url": lambda text: _url(text, ("https", "http", "gs"), "https://example.com/archive.tar.gz"),
    "flag-name": lambda text: text.lstrip("-").replace("_", "-"),
    "host": _host,
    "interval": _interval,
    "ipv4": _address,
    "kubernetes-version": _kubernetes_version,
    "lifetime": lambda text: _interval(text, "2m", "3650d"),
    "lower-case": str.lower,
    "machine-path": _machine_path,
    "proxy-exception": _proxy_exception,
    "proxy-url": _proxy_url,
    "quantity": _quantity,
    "range": _range,
    "specifier": _specifier,
    "taint": _taint,
}


def parse_quantity(text: str) -> Fraction | None:
    """The exact value in cores or bytes, or None if Kubernetes would refuse the text."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else SUFFIXES.get(suffix)
    return None if scale is None else Fraction(number) * scale
