"""What a decision asks for."""

from dataclasses import dataclass

from ..api.model import Json
from .observed import Child, Pod


@dataclass(frozen=True)
class Create:
    manifest: Json


@dataclass(frozen=True)
class CreatePods:
    ranks: tuple[int, ...]
    attempt: int


@dataclass(frozen=True)
class Delete:
    child: Child


@dataclass(frozen=True)
class Stop:
    """End a pod's containers and keep its logs."""

    pod: Pod


@dataclass(frozen=True)
class TellMasterIp:
    pod: Pod
    ip: str


@dataclass(frozen=True)
class DeleteJob:
    pass


Action = Create | CreatePods | Delete | Stop | TellMasterIp | DeleteJob
