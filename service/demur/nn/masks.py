"""Dropout masks. One mask for every weight matrix is a draw: one sample of the weights."""

import torch
from torch import Tensor, nn

from demur.nn.layer import Masks, masked_matrices
from demur.nn.noise import Noise, checked_rate


def draw_masks(
    model: nn.Module,
    draws: int,
    *,
    stratified: bool = False,
    generator: torch.Generator | None = None,
    noise: Noise | None = None,
) -> dict[str, Tensor]:
    """Draw masks for a layer or a model, to pass as a layer's `masks` or to `fold`.

    Args:
        model: A stochastic layer, or any module that holds some.
        draws: How many masks to make for each matrix.
        stratified: Drop each unit in its share p of the draws, as nearly as their number allows,
            by u = (permuted rank + uniform) / draws. Means over the draws then settle sooner.
        generator: The source of randomness. A CPU generator gives the same masks on any device.
        noise: Another kind than the layers' own, at their present rates.
    """
    checked_rate(None, noise or "bernoulli")
    return {
        name: matrix._replace(noise=noise or matrix.noise).draw(
            draws, stratified=stratified, generator=generator
        )
        for name, matrix in masked_matrices(model)
    }


def masks_of(layer: str, masks: Masks | None) -> Masks | None:
    """Pick, from a whole model's masks, those to pass to its submodule named `layer`."""
    if masks is None:
        return None
    prefix = f"{layer}."
    return {name.removeprefix(prefix): z for name, z in masks.items() if name.startswith(prefix)}


@torch.no_grad()
def fold(model: nn.Module, masks: Masks) -> dict[str, Tensor]:
    """Multiply the masks into the weights, which makes each draw an ordinary network.

    Returns the state dict that torch's own layers would have, with a leading dimension of draws
    on every tensor.
    """
    draws = max((len(mask) for mask in masks.values()), default=1)
    folded = {
        name: value.expand(draws, *value.shape)
        for name, value in model.state_dict().items()
        if not name.rpartition(".")[2].startswith("p_logit")
    }
    for name, matrix in masked_matrices(model):
        if name not in folded:
            raise ValueError(f"{name!r} belongs to a StochasticMask, which has no weight to fold")
        by_gate = torch.unflatten(matrix.weight, 0, (matrix.gates, -1))  # [gates, outputs, inputs]
        folded[name] = (by_gate * masks[name][:, :, None]).flatten(1, 2)
    return folded
