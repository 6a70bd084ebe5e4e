"""The control plane that runs in the sandbox, with the objects that the spec declares for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from trustygen.cluster.secrets import pki
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.addon_objects import AddonObject, addon_objects
from trustygen.findings import Origin
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.objects import MISSING_PREREQUISITE
from trustygen.lab.deep.sandbox import ClosedError
from trustygen.lab.deep.verdict import Notes
from trustygen.lab.deep.waiting import LIMIT, Clock
from trustygen.lab.deep.web import Client
from trustygen.waiting import polls

Json = dict[str, Any]

_WALL_LIMIT = 300.0


class LiveCluster:
    def __init__(self, master: Machine, api: Client, keys: Mapping[str, bytes], notes: Notes) -> None:
        """`api` acts as an administrator, and `keys` hold the throwaway CA."""
        self.cluster, self.api, self.notes = master.cluster, api, notes
        self._master, self._keys = master, keys
        # Of two declarations of an object, the later one counts.
        self.objects = list({(o.group, o.kind, o.namespace, o.name): o for o in addon_objects(master.plan)}.values())
        self.has_remote_addons = any(not addon.path for addon in master.plan.addon_files)
        self._clients: dict[str, Client] = {}
        self._rights: dict[tuple[str, ...], bool] = {}

    def declared(self, group: str, *kinds: str) -> list[AddonObject]:
        return [each for each in self.objects if each.group == group and each.kind in kinds]

    def is_ours(self, declared: AddonObject) -> bool:
        return not declared.addon.user and self.cluster.manifests is None

    def read(self, declared: AddonObject) -> Json:
        """An object of a built-in kind with namespaces, as the server has it. Empty if it was refused."""
        reply = self.api.request(path_of(declared))
        return reply.data if reply.ok and declared.name else {}

    def items(self, path: str) -> list[Json]:
        return list(self.api.request(path).data.get("items") or ())

    def as_user(self, user: str, *groups: str) -> Client:
        if user not in self._clients:
            pair = pki.new_client("user", user, groups, pki.now() + timedelta(days=1), self._keys)
            local_api = str(self._master.plan.settings["LOCAL_API"])
            self._clients[user] = Client(self._master.sandbox, local_api, pair["user.crt"] + pair["user.key"])
        return self._clients[user]

    def as_controller(self, name: str) -> Client:
        return self.as_user(*_account("kube-system", name))

    def polls(self, limit: float = LIMIT) -> Iterator[float]:
        """Yield the seconds waited, up to `limit`. Time in which a component waits for a processor does not count."""
        clock = Clock([self._master.sandbox])
        for _ in polls(_WALL_LIMIT, 0.2):
            if self._master.sandbox.closed:
                raise ClosedError
            yield (seconds := clock.seconds())
            if seconds >= limit:
                return

    def wait(self, seconds: float) -> None:
        """Wait for a cache of the API server, which does not tell when it is up to date."""
        for _ in self.polls(seconds):
            pass

    def may_make(
        self, resource: str, namespace: str = "", near: AddonObject | None = None, verb: str = "create"
    ) -> bool:
        """Whether the pods of some add-on have the right to make such an object. `resource` is GROUP/PLURAL.

        With `near`, only the pods of that object's add-on or namespace count.
        """
        accounts = {
            (each.namespace, str(value_at(each.data, *each.pod_template, "spec", "serviceAccountName") or "default"))
            for each in self.objects
            if each.pod_template is not None and (not near or each.addon is near.addon or each.namespace == namespace)
        }
        return any(self._allows(*account, verb, resource, namespace) for account in sorted(accounts))

    def lacks(self, subject: object, what: str, origin: Origin | None, hint: str | None = None) -> None:
        """Report that `subject` refers to something that does not exist."""
        if self.has_remote_addons:
            self.notes.skip(str(subject), f"it needs {what}, which an add-on at a URL may make")
        else:
            message = f"{subject} needs {what}, which nothing in the spec makes"
            self.notes.add(MISSING_PREREQUISITE.warning(message, origin, hint))

    def namesake(self, kind: str, name: str, namespace: str) -> AddonObject | None:
        """The declared object that was probably meant, but that is in another namespace."""
        alike = (each for each in self.objects if (each.kind, each.name) == (kind, name))
        return next((each for each in alike if each.namespace != namespace), None)

    def _allows(self, *question: str) -> bool:
        if question not in self._rights:
            home, name, verb, resource, namespace = question
            (user, *groups), (group, _, plural) = _account(home, name), resource.rpartition("/")
            attributes = {"verb": verb, "group": group, "resource": plural, "namespace": namespace}
            review = {"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}}
            reply = self.api.request("/apis/authorization.k8s.io/v1/subjectaccessreviews", "POST", review)
            self._rights[question] = bool(value_at(reply.data, "status", "allowed"))
        return self._rights[question]


def path_of(declared: AddonObject) -> str:
    root = "apis" if declared.group else "api"
    plural = declared.kind.lower() + ("es" if declared.kind.endswith("s") else "s")
    return f"/{root}/{declared.api_version}/namespaces/{declared.namespace}/{plural}/{declared.name}"


def pod_path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def misplaced(namesake: AddonObject | None) -> str | None:
    """The hint for a reference whose target is in another namespace."""
    if namesake is None:
        return None
    if value_at(namesake.data, "metadata", "namespace"):
        return f"{namesake} at {namesake.origin()} is in the namespace {namesake.namespace}"
    return f"{namesake} at {namesake.origin()} names no namespace, so it lands in default; give its add-on `namespace`"


def _account(namespace: str, name: str) -> tuple[str, ...]:
    """A service account's user name, and then its groups."""
    return f"system:serviceaccount:{namespace}:{name}", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"
