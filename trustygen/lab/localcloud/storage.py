"""Cloud Storage: the JSON API for the user, and the XML API's plain requests for machines.

Clients send an emulator no credentials, so on the JSON API a caller that is not a machine counts as the user.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
import threading
import uuid
from ipaddress import ip_address
from urllib.parse import unquote

from trustygen.lab.localcloud.buckets import Bucket, ProjectRoles, StoredObject, default_bindings
from trustygen.lab.localcloud.iam import Accounts, Json
from trustygen.lab.localcloud.identity import KEYS_PATH, public_keys
from trustygen.lab.localcloud.machines import Machine, Machines
from trustygen.lab.localcloud.messages import HttpError, Request, Response, json_response
from trustygen.lab.localcloud.project_buckets import ProjectBuckets
from trustygen.lab.localcloud.server import Server
from trustygen.lab.localcloud.uploads import Upload, split_multipart

_JSON_API = re.compile(r"(?P<service>/upload|/download)?/storage/v1/b/(?P<bucket>[^/]+)(?P<rest>/.*)?")


class StorageServer(Server):
    page_size = 1000

    def __init__(self, machines: Machines | None = None, address: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__(address, port)
        self.machines = Machines() if machines is None else machines
        self.buckets: dict[str, Bucket] = {}
        self.project = ProjectBuckets(self.buckets)
        self.accounts: Accounts | None = None  # those that a policy may name; None: any
        self._uploads: dict[str, Upload] = {}
        self._lock = threading.Lock()

    def create_bucket(self, name: str, *, uniform_access: bool = True) -> Bucket:
        """Make a bucket. As at Google, machines need a grant or a basic role on the project to read it."""
        bindings = default_bindings(uniform_access=uniform_access)
        return self.buckets.setdefault(name, Bucket(name, bindings=bindings, has_uniform_access=uniform_access))

    @property
    def _project_roles(self) -> ProjectRoles:
        return self.accounts.roles if self.accounts else {}

    def handle(self, request: Request) -> Response:
        if request.path == KEYS_PATH:  # machines know one address for all of Google's APIs
            return Response(200, json.dumps(public_keys()).encode(), {"Content-Type": "application/json"})
        with self._lock:
            if request.path == "/storage/v1/b":
                return json_response(self._project_call(request))
            call = _JSON_API.fullmatch(request.path)
            if not call:
                return self._plain_request(request)
            machine = self._machine_calling(request)
            bucket, rest = self._bucket(call["bucket"]), call["rest"] or ""
            if machine:
                if request.method != "GET" or not rest.startswith("/o"):
                    raise HttpError(403, "forbidden", "A machine may only read objects.")
                bucket.require_reader(machine, unquote(rest.removeprefix("/o").removeprefix("/")), self._project_roles)
            elif not ip_address(request.caller).is_loopback and self.machines.at(request.caller):
                raise HttpError(401, "required", "An anonymous caller has no access to this bucket.")
            if call["service"] == "/upload" and rest == "/o":
                return self._upload(request, bucket)
            if re.fullmatch("/o/[^/]+", rest):
                return _object_call(request, bucket, unquote(rest.removeprefix("/o/")))
            return self._bucket_call(request, bucket, rest)

    def _project_call(self, request: Request) -> Json:
        if self._machine_calling(request) or (
            not ip_address(request.caller).is_loopback and self.machines.at(request.caller)
        ):
            raise HttpError(403, "forbidden", "A machine may only read objects.")
        return self.project.handle(request, self.accounts.project if self.accounts else "local-project")

    def _bucket(self, name: str) -> Bucket:
        if name not in self.buckets:
            raise HttpError(404, "notFound", "The specified bucket does not exist.")
        return self.buckets[name]

    def _machine_calling(self, request: Request) -> Machine | None:
        if "authorization" not in request.headers:
            return None
        machine = self.machines.with_token(request.token or "")
        if machine is None:
            raise HttpError(401, "authError", "Invalid Credentials")
        return machine

    def _plain_request(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD", "PUT", "DELETE"):
            raise HttpError(405, "methodNotAllowed", "Only whole objects are served at this address.")
        bucket_name, _, name = request.path.removeprefix("/").partition("/")
        machine = self._machine_calling(request)
        bucket = self._bucket(bucket_name)
        if request.method in ("GET", "HEAD"):
            bucket.require_reader(machine, unquote(name), self._project_roles)
            return _media(request, bucket.find(unquote(name)))
        bucket.require_writer(machine, unquote(name), self._project_roles)
        if request.method == "DELETE":
            del bucket.objects[bucket.find(unquote(name)).name]
            return Response(204)
        checksum = base64.b64encode(hashlib.md5(request.body, usedforsecurity=False).digest()).decode()
        if request.headers.get("content-md5", checksum) != checksum:
            raise HttpError(400, "BadDigest", "The content does not match its Content-MD5.")
        bucket.put(unquote(name), request.body)
        return Response()

    def _upload(self, request: Request, bucket: Bucket) -> Response:
        kind = request.query.get("uploadType")
        if request.method == "PUT" and request.query.get("upload_id") in self._uploads:
            return self._uploads[request.query["upload_id"]].take_chunk(request)
        if request.method == "POST" and kind == "multipart":
            resource, content = split_multipart(request)
            return Upload(bucket, resource, request.query).finish(content)
        if request.method == "POST" and kind == "resumable":
            resource = {"contentType": request.headers.get("x-upload-content-type"), **request.json()}
            session = uuid.uuid4().hex
            self._uploads[session] = Upload(bucket, resource, request.query)
            location = f"http://{request.headers['host']}{request.path}?uploadType=resumable&upload_id={session}"
            return Response(headers={"Location": location})
        raise HttpError(400, "invalid", "No such kind of upload, or no such upload.")

    def _bucket_call(self, request: Request, bucket: Bucket, rest: str) -> Response:
        match request.method, rest:
            case "GET", "":
                bucket.require("storage.buckets.get")
                return json_response(bucket.resource(full=request.query.get("projection") == "full"))
            case "DELETE", "":
                bucket.require("storage.buckets.delete")
                if bucket.objects:
                    raise HttpError(409, "conflict", "The bucket you tried to delete is not empty.")
                del self.buckets[bucket.name]
                return Response(204)
            case "GET", "/o":
                bucket.require("storage.objects.list")
                return self._list(request, bucket)
            case "GET", "/iam":
                bucket.require("storage.buckets.getIamPolicy")
                return json_response(bucket.policy(int(request.query.get("optionsRequestedPolicyVersion", 1))))
            case "PUT", "/iam":
                bucket.require("storage.buckets.setIamPolicy")
                if self.accounts:
                    self.accounts.require_members(request.json()["bindings"], bucket.policy()["bindings"], "storage")
                bucket.set_policy(request.json())
                return json_response(bucket.policy())
            case "GET", "/iam/testPermissions":
                asked = request.every("permissions")
                if not asked or not all(name.startswith("storage.") for name in asked):
                    raise HttpError(400, "invalid", "Only Cloud Storage's permissions can be tested on a bucket.")
                held = [name for name in asked if name not in bucket.denied]
                return json_response(
                    {"kind": "storage#testIamPermissionsResponse", **({"permissions": held} if held else {})}
                )
        raise HttpError(404, "notFound", "Not Found")

    def _list(self, request: Request, bucket: Bucket) -> Response:
        prefix, after = request.query.get("prefix", ""), request.query.get("pageToken", "")
        names = sorted(name for name in bucket.objects if name.startswith(prefix) and name > after)
        page = names[: min(self.page_size, int(request.query.get("maxResults", self.page_size)))]
        items = {"items": [bucket.objects[name].resource(bucket.name) for name in page]} if page else {}
        more = {"nextPageToken": page[-1]} if page and page != names else {}
        return json_response({"kind": "storage#objects", **items, **more})


def _object_call(request: Request, bucket: Bucket, name: str) -> Response:
    if request.method not in ("GET", "DELETE"):
        raise HttpError(405, "methodNotAllowed", "Objects can only be read and deleted here.")
    bucket.require("storage.objects.get" if request.method == "GET" else "storage.objects.delete")
    stored = bucket.find(name)
    if request.query.get("generation") not in (None, str(stored.generation)):
        raise HttpError(404, "notFound", f"No such object: {bucket.name}/{name}")
    bucket.require_generation(name, request.query)
    if request.method == "DELETE":
        del bucket.objects[name]
        return Response(204)
    if request.query.get("alt") == "media":
        return _media(request, stored)
    return json_response(stored.resource(bucket.name))


def _media(request: Request, stored: StoredObject) -> Response:
    size = len(stored.content)
    headers = {
        "Content-Type": stored.content_type,
        "Accept-Ranges": "bytes",
        "X-Goog-Generation": str(stored.generation),
        "X-Goog-Hash": f"crc32c={stored.crc32c}",
        "X-Goog-Stored-Content-Length": str(size),
        "X-Goog-Stored-Content-Encoding": "identity",
    }
    span = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", request.headers.get("range", ""))
    if not span:
        return Response(200, stored.content, headers)
    start = int(span[1]) if span[1] else max(0, size - int(span[3]))
    end = min(size, int(span[2]) + 1) if span[2] else size
    if start >= end:
        return Response(416, headers={"Content-Range": f"bytes */{size}"})
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    return Response(206, memoryview(stored.content)[start:end], headers)
