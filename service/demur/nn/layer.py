"""What all stochastic layers share: their rates, and an account of what they mask."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from demur.nn.noise import Noise, learned_rate, mask_from

Masks: TypeAlias = Mapping[str, Tensor]
"""Masks of shape [draws, gates, inputs], under the names of the weights that they multiply."""

_RATE = "p_logit"  # holds neither "weight" nor "bias", by which people pick what to initialise


class MaskedMatrix(NamedTuple):
    """A weight, and the masks on what it multiplies."""

    weight: Tensor  # [outputs, inputs]
    gates: int  # equal blocks of rows, each with a mask of its own
    inputs: int
    p: float | Tensor  # a tensor when it is learned: one rate, or one for each input
    noise: Noise

    def draw(
        self, draws: int, *, stratified: bool = False, generator: torch.Generator | None = None
    ) -> Tensor:
        """Return [draws, gates, inputs]. See `draw_masks`."""
        shape = (draws, self.gates, self.inputs)
        device = self.weight.device if generator is None else generator.device
        u = torch.rand(shape, generator=generator, device=device, dtype=torch.float32)
        if stratified:
            rank = torch.rand(shape, generator=generator, device=device).argsort(dim=0)
            u = (rank + u) / draws
        u = u.to(self.weight.device, torch.promote_types(self.weight.dtype, torch.float32))
        return mask_from(u, self.p, self.noise).to(self.weight.dtype)


class StochasticLayer(nn.Module):
    """A layer that masks the inputs of its weight matrices."""

    noise: Noise

    def masked(self) -> dict[str, MaskedMatrix]:
        """Return the matrices that have a mask, by parameter name."""
        raise NotImplementedError

    def _start_rate(self, suffix: str, p: float, like: Tensor, shape: tuple[int, ...] = ()) -> None:
        """Under Concrete noise, make the parameter that learns one rate, or set it back to `p`."""
        if self.noise != "concrete":
            return
        if not hasattr(self, _RATE + suffix):
            self.register_parameter(_RATE + suffix, nn.Parameter(like.new_empty(shape)))
        nn.init.constant_(getattr(self, _RATE + suffix), math.log(p / (1 - p)))

    def _rate(self, suffix: str, fixed: float) -> float | Tensor:
        return learned_rate(getattr(self, _RATE + suffix)) if self.noise == "concrete" else fixed

    def _masks_for(self, batch: int, given: Masks | None) -> Masks:
        """Draw one mask for each sequence, or check the ones that the caller gave."""
        if given is None:
            return {name: matrix.draw(batch) for name, matrix in self.masked().items()}
        for name, matrix in self.masked().items():
            shapes = [(draws, matrix.gates, matrix.inputs) for draws in (batch, 1)]
            if name not in given or given[name].shape not in shapes:
                raise ValueError(f"masks[{name!r}] must have shape {shapes[0]} or {shapes[1]}")
        return {name: given[name] for name in self.masked()}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The state dict of torch's own layer has no learned rates, so they stay as they are."""
        for name, parameter in self.named_parameters(recurse=False):
            if name.startswith(_RATE):
                state_dict.setdefault(prefix + name, parameter.detach())
        super()._load_from_state_dict(state_dict, prefix, *rest)


def masked_matrices(model: nn.Module) -> Iterator[tuple[str, MaskedMatrix]]:
    """Yield every masked matrix of `model`, under its name in the state dict."""
    for prefix, layer in model.named_modules():
        if isinstance(layer, StochasticLayer):
            for name, matrix in layer.masked().items():
                yield f"{prefix}.{name}".removeprefix("."), matrix


def dropout_rates(model: nn.Module) -> dict[str, float]:
    """Return the present rate, fixed or learned, of each masked matrix of a layer or a model."""
    return {
        name: matrix.p.mean().item() if isinstance(matrix.p, Tensor) else matrix.p
        for name, matrix in masked_matrices(model)
    }
