"""A recipe: everything that decides a training run but the data."""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from demur.errors import InputError, refusing
from demur.risk.network import Architecture
from demur.risk.series import Derived
from demur.risk.stored import Stored
from demur.stays.table import decode


class Schedule(Stored):
    """How each member is fitted: AdamW under a one-cycle learning rate."""

    epochs: int = Field(20, ge=1)
    batch_size: int = Field(128, ge=1)
    learning_rate: float = Field(5e-3, gt=0)
    weight_decay: float = Field(0.2, ge=0)
    earlier_steps: int = Field(3, ge=1, le=48)  # scored in each stay and epoch, beside its last
    last_step_weight: float = Field(0.4, ge=0, le=1)
    extra_target_weight: float = Field(0.5, ge=0)
    relevance_power: float = Field(0.7, ge=0, le=2)


class Hiding(Stored):
    """How data are hidden in training, to prepare for hospitals that chart less."""

    variables: float = Field(0.1, ge=0, le=0.5)  # the mean share of a stay's variables
    thinned_stays: float = Field(0.5, ge=0, le=1)  # the share of stays that lose single values


class Recipe(Stored):
    """The contents of a recipe file. `docs/training.md` explains each key."""

    name: str = Field("icu-mortality", pattern=r"^[\w.-]{1,64}$")
    seed: int = Field(0, ge=0, lt=2**32)
    members: int = Field(16, ge=1)
    folds: int = Field(8, ge=2)
    draws: int = Field(64, ge=1, le=1024)
    risk_threshold: float = Field(0.2, gt=0, lt=1)
    deferral_budget: float = Field(0.19, ge=0, lt=1)
    derived: Derived = Derived()
    network: Architecture = Architecture()
    schedule: Schedule = Schedule()
    hiding: Hiding = Hiding()

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.draws % self.members:
            raise ValueError("`draws` must be a multiple of `members`")
        return self


def read_recipe(path: Path) -> Recipe:
    """Read a recipe from a TOML file."""
    try:
        with refusing():
            return Recipe.model_validate(tomllib.loads(decode(path.read_bytes())))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
