"""One member of the ensemble while it is being fitted."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from demur.nn import penalty
from demur.risk.network import Network
from demur.training.recipe import Recipe
from demur.training.targets import ExtraTargets, base_logits

_LEAST_BATCHES = 24  # in an epoch: a small cohort gets smaller batches, and not too few updates


class Examples(NamedTuple):
    """All N stays, encoded for one epoch at K steps each. The last of the K ends the stay."""

    sequence: Tensor  # [N, 48, I]
    summary: Tensor  # [N, K, J]
    step: Tensor  # [N, K]
    targets: Tensor  # [N, targets]


class Member:
    """A network, the stays that it may learn from, and its optimiser."""

    def __init__(
        self, recipe: Recipe, rows: Tensor, scales: tuple[Tensor, Tensor], targets: Tensor
    ) -> None:
        self.schedule, self.rows = recipe.schedule, rows
        self.sequence_scale, self.summary_scale = scales
        self.network = Network(len(scales[0]), len(scales[1]), recipe.network)
        with torch.no_grad():
            self.network.head.bias.fill_(base_logits(targets[rows])[0].item())
            self.network.lstm.get_parameter("bias_hh_l0").view(4, -1)[1] += (
                1  # start by remembering
            )
        self.extra = None
        self.model = nn.ModuleList([self.network])
        if targets.size(1) > 1:
            features, dropout = self.network.head.in_features, recipe.network.head_dropout
            self.extra = ExtraTargets(features, targets[rows], dropout)
            self.model.append(self.extra)
        self.model.to(targets.device)

        parameters = list(self.model.parameters())
        matrices = [p for p in parameters if p.ndim > 1]
        self.optimizer = torch.optim.AdamW(
            matrices, weight_decay=self.schedule.weight_decay, fused=True
        )
        biases = [p for p in parameters if p.ndim == 1]
        self.optimizer.add_param_group({"params": biases, "weight_decay": 0})
        size = self.schedule.batch_size
        self.batches = min(len(rows), max(_LEAST_BATCHES, math.ceil(len(rows) / size)))
        steps = max(10, self.schedule.epochs * self.batches)  # a shorter cycle has no warm-up
        self.cycle = torch.optim.lr_scheduler.OneCycleLR(
            self.optimizer, self.schedule.learning_rate, total_steps=steps, pct_start=0.2
        )

    def run_epoch(self, examples: Examples) -> None:
        for rows in self.rows[torch.randperm(len(self.rows))].tensor_split(self.batches):
            loss = self._likelihood_loss(Examples(*(part[rows] for part in examples)))
            self.optimizer.zero_grad()
            torch.autograd.backward(loss + penalty(self.model, len(self.rows)))
            self.optimizer.step()
            self.cycle.step()

    def finish(self) -> Network:
        """Return the network, on the CPU and with the input scales moved into its weights."""
        with torch.no_grad():
            self.network.lstm.get_parameter("weight_ih_l0").mul_(self.sequence_scale)
            self.network.branch.weight.mul_(self.summary_scale)
        return self.network.cpu()

    def _likelihood_loss(self, batch: Examples) -> Tensor:
        sequence, summary = batch.sequence * self.sequence_scale, batch.summary * self.summary_scale
        logit, features = self.network(sequence, summary, batch.step)
        logits = logit[:, :, None]
        if self.extra is not None:
            logits = torch.cat([logits, self.extra(logit, features)], dim=2)  # [B, K, targets]

        targets = batch.targets[:, None].expand_as(logits)
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, targets.nan_to_num(), weight=(~targets.isnan()).float(), reduction="none"
        )
        by_step = losses[:, :, 0] + self.schedule.extra_target_weight * losses[:, :, 1:].sum(dim=2)
        return by_step[:, :-1].mean().lerp(by_step[:, -1].mean(), self.schedule.last_step_weight)
