"""A dense layer with a mask on its input, and a mask that can stand before any other layer."""

import torch
from torch import Tensor, nn

from demur.nn.layer import MaskedMatrix, Masks, StochasticLayer
from demur.nn.noise import Noise, checked_rate


class StochasticLinear(nn.Linear, StochasticLayer):
    """`nn.Linear` with Monte Carlo dropout: y = W (x * z) + b, in `eval()` too.

    Each entry of the batch gets one mask z, which holds over any further dimensions, such as
    time. A single input feature is not masked.

    Args:
        dropout: The probability of dropping an input. Under Concrete noise it is where the learned
            rate starts, 0.1 by default. Otherwise the default is 0.
        noise: `bernoulli`, `concrete` or `gaussian`.
        batch_first: False if an input of three or more dimensions is [time, batch, ...].
            The other arguments are `nn.Linear`'s.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        dropout: float | None = None,
        noise: Noise = "bernoulli",
        batch_first: bool = True,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._add_noise(dropout, noise, batch_first)

    def _add_noise(self, dropout: float | None, noise: Noise, batch_first: bool) -> None:
        self.dropout, self.noise = checked_rate(dropout, noise), noise
        self.batch_first = batch_first
        if self.in_features > 1:
            self._start_rate("", self.dropout, self.weight)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "noise"):  # not yet, while `nn.Linear` sets itself up
            self._add_noise(self.dropout, self.noise, self.batch_first)

    def masked(self) -> dict[str, MaskedMatrix]:
        if self.in_features <= 1:
            return {}
        p = self._rate("", self.dropout)
        return {"weight": MaskedMatrix(self.weight, 1, self.in_features, p, self.noise)}

    def forward(self, input: Tensor, *, masks: Masks | None = None) -> Tensor:
        """Map [batch, ..., in_features] to [batch, ..., out_features].

        Args:
            input: The batch, or a single vector.
            masks: Draws from `draw_masks`, one for each entry or one for all. Fresh by default.
        """
        return super().forward(_masked(self, input, self.in_features, -1, masks))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dropout={self.dropout}, noise={self.noise}"


class StochasticMask(StochasticLayer):
    """Monte Carlo dropout on whatever comes next, in `eval()` too.

    Each entry of the batch gets one mask over its features, which holds over all other dimensions,
    such as time or an image's pixels. A single feature is not masked.

    Args:
        features: The size of the dimension to mask.
        dropout: As for `StochasticLinear`, and so are `noise` and `batch_first`.
        dim: The dimension to mask: 1 for the channels before a convolution.
        feeds: The layer that comes next. It is not called here, but `penalty` then counts its
            weight matrices, without which a learned rate has too little to hold it down.
    """

    _blank: Tensor

    def __init__(
        self,
        features: int,
        dropout: float | None = None,
        *,
        noise: Noise = "bernoulli",
        dim: int = -1,
        batch_first: bool = True,
        feeds: nn.Module | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.features, self.dim, self.batch_first = features, dim, batch_first
        self.dropout, self.noise = checked_rate(dropout, noise), noise
        self._feeds = [] if feeds is None else [feeds]  # in a list, so as not to own its weights
        # Follows the model from one device or precision to another.
        self.register_buffer("_blank", torch.empty(0, device=device, dtype=dtype), persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.features > 1:
            self._start_rate("", self.dropout, self._blank)

    def masked(self) -> dict[str, MaskedMatrix]:
        if self.features <= 1:
            return {}
        fed = [w.flatten() for layer in self._feeds for w in layer.parameters() if w.ndim > 1]
        weight, p = torch.cat([self._blank, *fed])[:, None], self._rate("", self.dropout)
        return {"weight": MaskedMatrix(weight, 1, self.features, p, self.noise)}

    def forward(self, input: Tensor, *, masks: Masks | None = None) -> Tensor:
        """Return `input` times its masks, which are fresh unless `masks` gives them."""
        return _masked(self, input, self.features, self.dim, masks)

    def extra_repr(self) -> str:
        return f"{self.features}, dropout={self.dropout}, noise={self.noise}, dim={self.dim}"


def _masked(
    layer: StochasticLinear | StochasticMask,
    input: Tensor,
    features: int,
    dim: int,
    masks: Masks | None,
) -> Tensor:
    if not -input.ndim <= dim < input.ndim or input.size(dim) != features:
        raise ValueError(
            f"expected {features} features in dimension {dim}, not the shape {tuple(input.shape)}"
        )
    dim, batch = dim % input.ndim, int(input.ndim > 2 and not layer.batch_first)
    entries = 1 if dim == batch else input.size(batch)  # with no batch, the features come first
    mask = layer._masks_for(entries, masks).get("weight")
    if mask is None:
        return input
    shape = [1] * input.ndim
    shape[batch], shape[dim] = len(mask), features
    return input * (mask[:, 0] if batch <= dim else mask[:, 0].T).reshape(shape)
