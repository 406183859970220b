"""Fitting an ensemble in which every stay is left out by some members."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from demur.engine.folded import Array
from demur.errors import InputError
from demur.risk.encoder import Encoder
from demur.risk.network import Network
from demur.risk.series import courses
from demur.stays.cohort import Cohort
from demur.stays.variables import Variables
from demur.training.hiding import hide
from demur.training.member import Examples, Member
from demur.training.recipe import Recipe
from demur.training.relevance import input_scales
from demur.training.targets import targets_of

Progress: TypeAlias = Callable[[str, int, int], None]  # the stage, what is done, and out of what
_CHUNK = 128  # stays encoded at once


def assign_folds(died: NDArray[np.bool_], folds: int, seed: int) -> NDArray[np.intp]:
    """Give each stay a fold at random, with the deaths shared out evenly."""
    order = np.lexsort((np.random.default_rng(seed).random(len(died)), died))
    return order.argsort() % folds


def fit_members(
    cohort: Cohort,
    grids: Array,
    fold: NDArray[np.intp],
    encoder: Encoder,
    recipe: Recipe,
    device: torch.device,
    progress: Progress,
) -> list[Network]:
    """Fit the members. Member m never sees the outcomes of fold m modulo `recipe.folds`."""
    random = np.random.default_rng(recipe.seed)
    lengths = np.array([stay.steps for stay in cohort.stays])
    targets = torch.tensor(targets_of(cohort.outcomes), device=device)
    series = len(courses(grids[:1], cohort.variables, encoder.derived))
    _, summary = _encode(encoder, cohort.variables, grids, lengths[:, None] - 1)

    members = []
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(recipe.seed)
        for index in range(recipe.members):
            rows = np.flatnonzero(fold != index % recipe.folds)
            seed, power = int(random.integers(2**31)), recipe.schedule.relevance_power
            scales = input_scales(summary[rows, 0], cohort.died[rows], series, power, seed)
            first, second = (torch.tensor(scale, device=device) for scale in scales)
            members.append(
                Member(recipe, torch.tensor(rows, device=device), (first, second), targets)
            )
            progress("Weighing inputs", index + 1, recipe.members)

        for epoch in range(recipe.schedule.epochs):
            step = _steps_to_score(lengths, recipe.schedule.earlier_steps, random)
            hidden = hide(grids, cohort.variables, recipe.hiding, random)
            sequence, summary = _encode(encoder, cohort.variables, hidden, step)
            inputs = (torch.as_tensor(part, device=device) for part in (sequence, summary, step))
            examples = Examples._make([*inputs, targets])
            for index, member in enumerate(members, epoch * len(members) + 1):
                member.run_epoch(examples)
                progress("Training", index, recipe.schedule.epochs * len(members))

    networks = [member.finish() for member in members]
    if not all(weight.isfinite().all() for network in networks for weight in network.parameters()):
        raise InputError("training diverged: lower the recipe's learning rate")
    return networks


def _steps_to_score(
    lengths: NDArray[np.intp], count: int, random: np.random.Generator
) -> NDArray[np.intp]:
    """Pick a step from each of `count` equal parts of every stay, and then its last."""
    places = (np.arange(count) + random.random((len(lengths), count))) / count
    return np.column_stack([(places * (lengths[:, None] - 1)).astype(np.intp), lengths - 1])


def _encode(
    encoder: Encoder, variables: Variables, grids: Array, step: NDArray[np.intp]
) -> tuple[Array, Array]:
    """Return the sequences [N, 48, I] and the summaries [N, K, J] at `step` [N, K]."""
    sequence_width, summary_width = encoder.widths(variables)
    sequence = np.zeros((*grids.shape[:2], sequence_width), np.float32)
    summary = np.empty((*step.shape, summary_width), np.float32)
    for start in range(0, len(grids), _CHUNK):
        part = slice(start, start + _CHUNK)
        row = np.indices(step[part].shape)[0]
        batch = encoder.encode(grids[part], variables, row.ravel(), step[part].ravel())
        sequence[part, : batch.sequence.shape[1]] = batch.sequence
        summary[part] = batch.summary.reshape(*row.shape, -1)
    return sequence, summary
