"""Dropout masks. One mask for every weight matrix is a draw: one sample of the weights."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

Masks: TypeAlias = Mapping[str, Tensor]
"""Masks of shape [draws, gates, inputs], under the names of the weights that they multiply."""


class MaskedMatrix(NamedTuple):
    """A weight of shape [gates * outputs, inputs], each gate of which has a mask of its own."""

    weight: Tensor
    gates: int
    p: float


class StochasticLayer(nn.Module):
    """A layer that masks the inputs of its weight matrices."""

    def masked(self) -> dict[str, MaskedMatrix]:
        """Return the matrices that have a mask, by parameter name."""
        raise NotImplementedError

    def _masks_for(self, batch: int, given: Masks | None) -> Masks:
        """Draw one mask for each sequence, or check the ones that the caller gave."""
        if given is None:
            return draw_masks(self, batch)
        for name, (weight, gates, _) in self.masked().items():
            shapes = [(draws, gates, weight.shape[1]) for draws in (batch, 1)]
            if name not in given or given[name].shape not in shapes:
                raise ValueError(f"masks[{name!r}] must have shape {shapes[0]} or {shapes[1]}")
        return given


def checked_rate(p: float) -> float:
    """Return `p` if it can be a probability of dropping."""
    if not 0 <= p < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {p}")
    return float(p)


def masked_matrices(model: nn.Module) -> Iterator[tuple[str, MaskedMatrix]]:
    """Yield every masked matrix of `model`, under its name in the state dict."""
    for prefix, layer in model.named_modules():
        if isinstance(layer, StochasticLayer):
            for name, matrix in layer.masked().items():
                yield f"{prefix}.{name}".removeprefix("."), matrix


def draw_masks(
    model: nn.Module,
    draws: int,
    *,
    stratified: bool = False,
    generator: torch.Generator | None = None,
) -> dict[str, Tensor]:
    """Draw Bernoulli masks, 0 with probability p and else 1 / (1 - p), for a layer or a model.

    Args:
        model: A stochastic layer, or any module that holds some.
        draws: How many masks to make for each matrix.
        stratified: Drop each unit in its share p of the draws, as nearly as their number allows,
            by u = (permuted rank + uniform) / draws. Means over the draws then settle sooner.
        generator: The source of randomness. A CPU generator gives the same masks on any device.
    """
    masks = {}
    for name, (weight, gates, p) in masked_matrices(model):
        shape = (draws, gates, weight.shape[1])
        device = weight.device if generator is None else generator.device
        u = torch.rand(shape, generator=generator, device=device)
        if stratified:
            rank = torch.rand(shape, generator=generator, device=device).argsort(dim=0)
            u = (rank + u) / draws
        masks[name] = (u >= p).to(weight) / (1 - p)
    return masks


def masks_of(layer: str, masks: Masks | None) -> Masks | None:
    """Pick, from a whole model's masks, those to pass to its submodule named `layer`."""
    if masks is None:
        return None
    prefix = f"{layer}."
    return {name.removeprefix(prefix): z for name, z in masks.items() if name.startswith(prefix)}


def fold(model: nn.Module, masks: Masks) -> dict[str, Tensor]:
    """Multiply the masks into the weights, which makes each draw an ordinary network.

    Returns the model's state dict with a leading dimension of draws on every tensor.
    """
    draws = max((len(mask) for mask in masks.values()), default=1)
    folded = {name: value.expand(draws, *value.shape) for name, value in model.state_dict().items()}
    for name, (weight, gates, _) in masked_matrices(model):
        by_gate = torch.unflatten(weight.detach(), 0, (gates, -1))  # [gates, outputs, inputs]
        folded[name] = (by_gate * masks[name][:, :, None]).flatten(1, 2)
    return folded
