"""From an ordinary torch model to a stochastic one with the same weights."""

import copy
import warnings
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from torch import nn

from demur.nn.layer import StochasticLayer
from demur.nn.linear import StochasticLinear, StochasticMask
from demur.nn.noise import Noise
from demur.nn.recurrent import StochasticGRU, StochasticLSTM

Model = TypeVar("Model", bound=nn.Module)

_RECURRENT: dict[type, type[StochasticLSTM | StochasticGRU]] = {
    nn.LSTM: StochasticLSTM,
    nn.GRU: StochasticGRU,
}
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
# These read their parts' weights without calling them, so a mask there would do nothing.
_SEALED = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
_UNSUPPORTED = (nn.Linear, nn.RNNBase, nn.RNNCellBase, nn.modules.conv._ConvNd, *_SEALED)


def convert(
    model: Model,
    dropout: float | None = None,
    *,
    recurrent_dropout: float | None = None,
    noise: Noise = "bernoulli",
    tied: bool = False,
    batch_first: bool | None = None,
    skip: Collection[str] = (),
) -> Model:
    """Return a copy of `model` whose LSTMs, GRUs, dense layers and convolutions are stochastic.

    The weights and their names stay the same. A convolution gets a mask on its input channels.
    A warning names the layers that are like these but cannot be converted, such as subclasses.

    Args:
        model: Any module. It is left as it is, so make the optimiser from the copy.
        dropout: As for `StochasticLSTM`, and so are `recurrent_dropout`, `noise` and `tied`.
        batch_first: For the dense layers. By default they follow the model's recurrent layers.
        skip: The names of submodules to leave alone.
    """
    if dropout is None and recurrent_dropout is None and noise != "concrete":
        raise ValueError("give a dropout rate, or noise='concrete' to learn it")
    if unknown := set(skip) - {name for name, _ in model.named_modules(remove_duplicate=False)}:
        raise ValueError(f"the model has no submodule named {sorted(unknown)[0]!r} to skip")
    model = copy.deepcopy(model)
    if batch_first is None:
        batch_first = all(one.batch_first for one in model.modules() if isinstance(one, nn.RNNBase))

    left, before = [], _count_stochastic(model)
    for name, layer in list(_layers(model, "", skip)):
        kind = type(layer)
        # Changing the class in place keeps shared weights, frozen ones and hooks as they are.
        if kind in _RECURRENT:
            layer.__class__ = _RECURRENT[kind]
            layer._add_noise(dropout, recurrent_dropout, noise, tied)
        elif kind is nn.Linear:
            layer.__class__ = StochasticLinear
            layer._add_noise(dropout, noise, batch_first)
        elif kind in _CONVOLUTIONS:
            _mask_channels(layer, dropout, noise)
        elif isinstance(layer, _UNSUPPORTED) and not isinstance(layer, StochasticLayer):
            left.append(f"{name or 'the model'} ({kind.__name__})")
    if _count_stochastic(model) == before:
        raise ValueError(
            "the model has no nn.LSTM, nn.GRU, nn.Linear or convolution to convert"
            + (". For another rate, convert the original" if before else "")
        )
    if left:
        warnings.warn(f"these layers stay deterministic: {', '.join(left)}", stacklevel=2)
    return model


def _count_stochastic(model: nn.Module) -> int:
    return sum(isinstance(layer, StochasticLayer) for layer in model.modules())


def _layers(module: nn.Module, name: str, skip: Collection[str]) -> Iterator[tuple[str, Any]]:
    if name in skip:
        return
    yield name, module
    if not isinstance(module, _SEALED):
        for own, child in module.named_children():
            yield from _layers(child, f"{name}.{own}".removeprefix("."), skip)


def _mask_channels(layer: Any, dropout: float | None, noise: Noise) -> None:
    if hasattr(layer, "input_mask"):
        return
    weight = layer.weight
    layer.input_mask = StochasticMask(
        layer.in_channels,
        dropout,
        noise=noise,
        dim=1 - weight.ndim,  # from the end, as a convolution's input need not have a batch
        feeds=layer,
        device=weight.device,
        dtype=weight.dtype,
    )
    layer.register_forward_pre_hook(_through_mask)


def _through_mask(layer: Any, inputs: tuple[Any, ...]) -> Any:
    return layer.input_mask(*inputs)
