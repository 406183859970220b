"""The exceptions that demur raises on purpose.

DemurError
├── InputError        a stay, a table, a recipe or a setting cannot be used
├── CheckpointError   a checkpoint is missing or damaged, or cannot be written
└── DeviceError       the device that was asked for is not there

No message quotes a patient's data, so all of them are safe to log.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypedDict

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_PROBLEMS = 20
MAX_NAME_LENGTH = 64


class Problem(TypedDict):
    """One fault in the input, in the shape of an entry of FastAPI's `detail`."""

    loc: list[str | int]
    msg: str
    type: str


class DemurError(Exception):
    """The root of the tree."""


class InputError(DemurError):
    """Input cannot be used. `problems` says where and why."""

    def __init__(self, message: str, *loc: str | int, kind: str = "value_error") -> None:
        super().__init__(message)
        self.problems = [Problem(loc=list(loc), msg=message, type=kind)]

    @classmethod
    def from_validation(cls, error: "ValidationError", *loc: str | int) -> Self:
        """Keep where and why pydantic refused the input, and leave out the input itself."""
        faults = error.errors(include_input=False)[:MAX_PROBLEMS]
        result = cls("")
        result.problems = [
            Problem(loc=[*loc, *_shortened(fault["loc"])], msg=fault["msg"], type=fault["type"])
            for fault in faults
        ]
        return result

    def __str__(self) -> str:
        return "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
            for problem in self.problems
        )


class CheckpointError(DemurError):
    """A checkpoint is missing or damaged, or cannot be written. The message names the file."""


class DeviceError(DemurError):
    """The device that was asked for is not there."""


def _shortened(loc: Sequence[str | int]) -> list[str | int]:
    return [part[:MAX_NAME_LENGTH] if isinstance(part, str) else part for part in loc]
