"""The exceptions that demur raises on purpose.

DemurError
├── InputError        a stay, a table, a recipe or a setting cannot be used
├── CheckpointError   a checkpoint is missing or damaged, or cannot be written
└── DeviceError       the device that was asked for is not there

No message quotes a patient's data, so all of them are safe to log.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from typing_extensions import TypedDict  # the one that pydantic can describe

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

    def __str__(self) -> str:
        return "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
            for problem in self.problems
        )


class CheckpointError(DemurError):
    """A checkpoint is missing or damaged, or cannot be written. The message names the file."""


class DeviceError(DemurError):
    """The device that was asked for is not there."""


@contextmanager
def refusing() -> Iterator[None]:
    """Turn pydantic's refusal into an `InputError`, which says where and why but holds no input."""
    from pydantic import ValidationError  # here, so that `demur.nn` loads without pydantic

    try:
        yield
    except ValidationError as error:
        refusal = InputError("")
        refusal.problems = problems_of(error.errors(include_input=False))
        raise refusal from None


def problems_of(faults: Sequence[Mapping[str, Any]]) -> list[Problem]:
    """Reduce pydantic's account of some faults to a bounded one that holds no input."""
    return [
        Problem(
            loc=[
                part[:MAX_NAME_LENGTH] if isinstance(part, str) else part for part in fault["loc"]
            ],
            msg=fault["msg"].removeprefix("Value error, "),
            type=fault["type"],
        )
        for fault in faults[:MAX_PROBLEMS]
    ]
