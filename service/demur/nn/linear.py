"""A dense layer with a mask on its input."""

import torch
from torch import Tensor, nn

from demur.nn.masks import MaskedMatrix, Masks, StochasticLayer, checked_rate


class StochasticLinear(nn.Linear, StochasticLayer):
    """`nn.Linear` with Monte Carlo dropout: y = W (x * z) + b, in `eval()` too.

    Each entry of the first dimension gets one mask z, which holds over any further dimensions,
    such as time. A single input feature is not masked.

    Args:
        dropout: The probability of dropping an input. The other arguments are `nn.Linear`'s.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.dropout = checked_rate(dropout)

    def masked(self) -> dict[str, MaskedMatrix]:
        if self.in_features == 1:
            return {}
        return {"weight": MaskedMatrix(self.weight, 1, self.dropout)}

    def forward(self, input: Tensor, *, masks: Masks | None = None) -> Tensor:
        """Map [batch, ..., in_features] to [batch, ..., out_features].

        Args:
            input: The batch, or a single vector.
            masks: Draws from `draw_masks`, one for each entry or one for all. Fresh by default.
        """
        mask = self._masks_for(len(input) if input.ndim > 1 else 1, masks).get("weight")
        if mask is not None:
            input = input * mask.reshape(-1, *[1] * (input.ndim - 2), self.in_features).squeeze(0)
        return super().forward(input)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dropout={self.dropout}"
