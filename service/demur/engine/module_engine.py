"""The torch engine for networks that do not fold: it calls their own `forward`."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from demur.engine.folded import Array, Batch
from demur.nn import Masks

_SEQUENCES = 256  # places times draws in one pass, which bounds its memory


class ModuleEngine:
    """Gives each place a pass of its own, over the sequence cut there, with all draws at once.

    Args:
        members: Each maps sequences, their lengths and a mask for each sequence to logits.
        draws: Each member's masks.
    """

    name = "torch"

    def __init__(
        self, members: Sequence[nn.Module], draws: Sequence[Masks], device: torch.device
    ) -> None:
        self.device = device
        self._members = [
            (copy.deepcopy(member).to(device), {name: z.to(device) for name, z in masks.items()})
            for member, masks in zip(members, draws, strict=False)
        ]
        self.draws = sum(_count(masks) for _, masks in self._members)

    @torch.inference_mode()
    def logits(self, batch: Batch) -> Array:
        """Return every draw's logit at each wanted place: [Q, T]."""
        sequence, _, row, step = (torch.as_tensor(part, device=self.device) for part in batch)
        size = max(1, _SEQUENCES * len(self._members) // self.draws)
        parts = zip(torch.split(row, size), torch.split(step, size), strict=True)
        logits = [self._pass(sequence[rows, : steps.max() + 1], steps + 1) for rows, steps in parts]
        return torch.cat(logits).cpu().numpy()

    def _pass(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        columns = []
        for member, masks in self._members:
            inputs = (part.repeat_interleave(_count(masks), 0) for part in (sequence, lengths))
            tiled = {name: z.repeat(len(sequence), 1, 1) for name, z in masks.items()}
            columns.append(member(*inputs, tiled).view(len(sequence), -1))
        return torch.cat(columns, dim=1)


def _count(masks: Masks) -> int:
    return len(next(iter(masks.values())))
