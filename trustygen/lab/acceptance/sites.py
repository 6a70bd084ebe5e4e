"""Where the scenario is played: in a project, or in a rehearsal."""

from __future__ import annotations

import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from trustygen.cluster.gce.storage import Storage
from trustygen.errors import OperationError, TrustygenError
from trustygen.findings import Code
from trustygen.lab.acceptance.console import Console

LEFT_BEHIND = Code(
    "left-behind",
    cause="The acceptance scenario could not delete all that it made, which goes on costing money.",
    cure="Run the commands in the hint.",
)
OWN_KEYS = ("name", "gce.project", "gce.zone", "gce.bucket", "secrets_folder")
_DEFAULTS = ("os=noble", "pools.default.size=2")  # Trusty has no public image
_DOWN = ("down", "--yes", "--delete-disk", "--delete-releases")


@dataclass(kw_only=True)
class Site(ABC):
    """A cluster under a new name. `overrides` are the user's."""

    console: Console
    overrides: Sequence[str]
    name: str = field(default_factory=lambda: f"accept-{secrets.token_hex(3)}")

    def write_spec(self) -> None:
        self.console.run("trustygen", "init", "--format=json", *_setting(self.settings()))

    def settings(self) -> list[str]:
        """The whole spec, as overrides. What says where the cluster is comes last, and so holds."""
        return [*_DEFAULTS, *self.overrides, f"name={self.name}"]

    @abstractmethod
    def prepare(self) -> None:
        """Do what comes before the first `up`."""

    @abstractmethod
    def trustygen(self, *arguments: str) -> str: ...

    @abstractmethod
    def kubectl(self, *arguments: str) -> str: ...

    @abstractmethod
    def clean_up(self) -> None: ...


@dataclass(kw_only=True)
class ProjectSite(Site):
    project: str
    zone: str
    api_network: str
    bucket_suffix: str = field(default_factory=lambda: secrets.token_hex(6))  # so that nobody has the name

    @property
    def bucket(self) -> str:
        return f"gs://{self.name}-{self.bucket_suffix}"

    @property
    def commands_to_clean_up(self) -> str:
        """They need neither the spec nor the secrets."""
        down = shlex.join(["trustygen", *_DOWN, "-c", "/dev/null", *_setting([f"name={self.name}", *self._place()])])
        return f"{down} && gcloud storage rm --recursive {self.bucket}"

    def settings(self) -> list[str]:
        return [*super().settings(), *self._place(), f"gce.api_networks=[{self.api_network}]", "secrets_folder=secrets"]

    def prepare(self) -> None:
        self.trustygen("secrets", "init")

    def trustygen(self, *arguments: str) -> str:
        return self.console.run("trustygen", *arguments)

    def kubectl(self, *arguments: str) -> str:
        return self.console.run("kubectl", "--kubeconfig=secrets/admin.kubeconfig", "--cache-dir=cache", *arguments)

    def clean_up(self) -> None:
        try:
            self.trustygen(*_DOWN)
            self.console.note(f"deleting {self.bucket}")
            Storage(self.bucket).delete_bucket()  # no command does that, as a bucket holds backups
        except TrustygenError as error:
            message = f"{self.project} may still hold parts of {self.name}: {error}"
            raise OperationError(LEFT_BEHIND.error(message, hint=self.commands_to_clean_up)) from error

    def _place(self) -> list[str]:
        return [f"gce.project={self.project}", f"gce.zone={self.zone}", f"gce.bucket={self.bucket}"]


@dataclass(kw_only=True)
class RehearsalSite(Site):
    options: Sequence[str]  # of `rehearse`

    def prepare(self) -> None:
        self.console.run("trustygen", "rehearse", "--fleet", "--keep", *self.options)

    def trustygen(self, *arguments: str) -> str:
        return self.console.run("trustygen", "rehearse", "run", "--", *arguments)

    def kubectl(self, *arguments: str) -> str:
        return self.console.run("trustygen", "rehearse", "exec", f"{self.name}-master", "--", "kubectl", *arguments)

    def clean_up(self) -> None:
        try:
            self.console.run("trustygen", "rehearse", "down")
        except TrustygenError as error:
            raise OperationError(LEFT_BEHIND.error(str(error), hint="trustygen rehearse down")) from error


def _setting(overrides: Sequence[str]) -> list[str]:
    return [f"--set={override}" for override in overrides]
