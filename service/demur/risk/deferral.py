"""The three reasons to defer that have a fitted threshold."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field

from demur.risk.calibration import ByHour
from demur.risk.familiarity import Suspicion
from demur.risk.prediction import Reason, ReasonCode
from demur.risk.spread import Spread
from demur.risk.stored import Stored
from demur.scores import Floats

_UNCERTAIN = "Too close to call: the model cannot tell whether this patient is at low or high risk."
_HIGH_VARIANCE = "The model's estimates for this patient disagree far more than they usually do."


class Cap(Stored):
    """A split-conformal bound on the share of deaths that are called low risk at 48 hours."""

    share: float
    deaths: int  # that it was set on, which neither the weights nor the calibration saw


class Overrides(Stored):
    """An operator's thresholds, each in place of the checkpoint's at every hour."""

    risk_threshold: float | None = Field(None, gt=0, lt=1)
    uncertain_threshold: float | None = Field(None, ge=0, le=1)
    high_variance_threshold: float | None = Field(None, ge=0)
    unfamiliar_threshold: float | None = None


class Thresholds(Stored):
    """Where high risk begins, and the figures above which the model defers."""

    risk: float = Field(gt=0, lt=1)
    uncertain: ByHour
    high_variance: ByHour
    unfamiliar: ByHour
    budget: float | None  # the share of stays that they were fitted to defer, for all reasons
    cap: Cap | None = None

    def overridden(self, overrides: Overrides) -> Self:
        """Apply `overrides`. The budget and the cap held for the fitted values, so they go."""
        changes = {
            key.removesuffix("_threshold"): value
            if key == "risk_threshold"
            else ByHour.always(value)
            for key, value in overrides.model_dump(exclude_none=True).items()
        }
        return self.model_copy(update=changes | {"budget": None, "cap": None}) if changes else self

    def reasons(
        self, spread: Spread, suspicions: Sequence[Suspicion], hours: Floats
    ) -> list[list[Reason]]:
        """Return the reasons that apply to each answer."""
        chance = spread.crossing_chance(self.risk)
        limits = self.uncertain(hours), self.high_variance(hours), self.unfamiliar(hours)
        found = []
        for row, (evidence, oddity) in enumerate(suspicions):
            figures: tuple[tuple[ReasonCode, str, float], ...] = (
                ("uncertain", _UNCERTAIN, chance[row]),
                ("high_variance", _HIGH_VARIANCE, spread.epistemic[row]),
                ("unfamiliar", oddity, evidence),
            )
            found.append(
                [
                    Reason(code=code, message=message, value=value, threshold=limit[row])
                    for (code, message, value), limit in zip(figures, limits, strict=True)
                    if value > limit[row] and message
                ]
            )
        return found
