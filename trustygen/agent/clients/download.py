"""Transfers through curl, with the spec's proxy and CAs; and downloads that are verified before they are used."""

import binascii
import ipaddress
import re
from urllib.parse import urlsplit

from ..base.machine import RUN, Machine
from ..base.system import Failure, digest_of, log, read_bytes, remove, run, write_file
from . import metadata
from .web import Unreachable

# The codes of failed downloads, the most telling first. Only the last may pass by itself.
MISMATCH, UNTRUSTED, DENIED, PASSING = "digest-mismatch", "certificate-untrusted", "download-denied", "download-failed"
DEAD_MIRROR_SECONDS = 15  # for this long silent mirrors are tried again, once another has given a final answer
_SLOWEST_BYTES_PER_SECOND = "16384"
_CURL_UNTRUSTED = (51, 60)
_FINAL_STATUSES = (401, 403, 404, 410)


class TransferError(Exception):
    def __init__(self, code: str, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.code, self.status = code, status  # the status is HTTP's


def transfer(machine: Machine, url: str, *options: str) -> str:
    """What curl prints. The service account's token goes to Cloud Storage alone. Raises TransferError."""
    if url.startswith("gs://"):
        endpoint = metadata.kube_env(machine, "STORAGE_ENDPOINT") or "https://storage.googleapis.com"
        return call_google(machine, endpoint + "/" + url[len("gs://") :], *options)
    if not url.startswith(("http://", "https://")):
        raise TransferError(DENIED, "kube-env names no bucket: set gce.bucket, then stage and inject")
    return _curl(machine, url, ("--location", "--proto-redir", "=http,https") + options)


def call_google(machine: Machine, url: str, *options: str) -> str:
    """As `transfer`, with the service account's token. It follows no redirect."""
    try:
        token = metadata.access_token(machine)
    except Unreachable:
        raise TransferError(PASSING, "the metadata server gave no token") from None
    if not token:
        raise TransferError(DENIED, "this machine has no service account", 403)
    # On stdin, where ps does not show it.
    return _curl(machine, url, ("--config", "-") + options, 'header = "Authorization: Bearer {}"\n'.format(token))


def _curl(machine: Machine, url: str, options: "tuple[str, ...]", config: str = "") -> str:
    command = ["curl", "--silent", "--show-error", "--fail", "--globoff", "--write-out", r"\n%{http_code}"]
    command += ["--connect-timeout", "10", "--speed-limit", _SLOWEST_BYTES_PER_SECOND]
    command += ["--speed-time", machine["DEADLINE_STALL"]] + list(options) + [url]
    result = run(command, environment=host_settings(machine, url), stdin=config.encode())
    output, _, digits = result.output.rpartition("\n")
    if result.ok:
        return output
    status = int(digits or 0)
    code = UNTRUSTED if result.status in _CURL_UNTRUSTED else DENIED if status in _FINAL_STATUSES else PASSING
    raise TransferError(code, result.errors.strip().partition("\n")[0], status)


def host_settings(machine: Machine, url: str) -> "dict[str, str]":
    """curl's environment. Downloads begin before the system's store has the spec's CAs."""
    environment = {}
    if machine["PROXY_URL"] and not _is_in_excepted_range(machine, url):
        proxy = machine["PROXY_URL"]
        environment = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": machine["PROXY_EXCEPT"]}
    own = read_bytes(machine.settings_file("ca-certificates.pem"))
    if own:
        bundle = environment["CURL_CA_BUNDLE"] = machine.path(RUN, "ca-bundle.pem")
        write_file(bundle, (read_bytes(machine.path("/etc/ssl/certs/ca-certificates.crt")) or b"") + own)
    return environment


def _is_in_excepted_range(machine: Machine, url: str) -> bool:
    """Before 7.86, curl takes no range of addresses in no_proxy."""
    try:
        address = ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return False
    ranges = [word for word in machine["PROXY_EXCEPT"].split(",") if re.match(r"[\d.]+/\d+$", word)]
    return any(address in ipaddress.ip_network(word, strict=False) for word in ranges)


def download(machine: Machine, path: str, digest: str, seconds: int, urls: "list[str]") -> None:
    """Try each address in turn, and again those whose failure may pass. `digest` is ALGORITHM:HEX. Raises Failure."""
    clock, pause = machine.clock, 1
    limit = last_try = clock.uptime() + seconds
    errors = {}  # type: dict[str, TransferError]
    urls = pending = [re.sub("^staged:", lambda _: metadata.kube_env(machine, "BUCKET_URL") + "/", url) for url in urls]
    while True:
        for url in pending:
            try:
                return _fetch(machine, url, path, digest, max(10, int(limit - clock.uptime())))
            except TransferError as error:
                remove(path)
                errors[url] = error
                log(_describe(url, error))
            if errors[url].code != PASSING:
                last_try = min(last_try, clock.uptime() + DEAD_MIRROR_SECONDS)
        pending = [url for url in pending if errors[url].code == PASSING]
        if not pending or clock.uptime() >= last_try:
            break
        clock.sleep(pause)
        pause = min(2 * pause, 8)
    urls = sorted(urls, key=lambda url: (MISMATCH, UNTRUSTED, DENIED, PASSING).index(errors[url].code))
    raise Failure(errors[urls[0]].code, "; ".join(_describe(url, errors[url]) for url in urls))


def _fetch(machine: Machine, url: str, path: str, digest: str, seconds: int) -> None:
    transfer(machine, url, "--max-time", str(seconds), "--output", path)
    algorithm, _, wanted = digest.partition(":")
    found = binascii.hexlify(digest_of(path, algorithm)).decode()
    if found != wanted:
        raise TransferError(MISMATCH, "its digest is {}, not {}".format(found, wanted))


def _describe(url: str, error: TransferError) -> str:
    """Without the address's query or user name, which may be a credential."""
    return "{}: {}".format(re.sub("//[^/]*@", "//", url.partition("?")[0]), error)
