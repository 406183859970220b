"""T draws of any model in one pass, by repeating each entry of its batch T times."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from demur.nn.layer import StochasticLayer
from demur.nn.linear import StochasticLinear, StochasticMask
from demur.nn.recurrent import StochasticRecurrent
from demur.nn.tasks import Task
from demur.nn.variance import Moments, moments

BatchDims = int | Sequence[int | None] | None


def sample(model: nn.Module, *inputs: Any, draws: int = 64, batch_dim: BatchDims = None) -> Any:
    """Return `draws` outputs of `model(*inputs)`, stacked in a new first dimension.

    The model runs once, on a batch that is `draws` times as large, so it must treat the entries of
    a batch apart: call `eval()` first if it has batch norm. Gradients flow as usual.

    Args:
        model: A stochastic layer, or any module that holds some.
        inputs: Batched tensors, packed sequences, or tuples, lists and dicts of them. Outputs may
            be the same, and a packed one comes back padded: [draws, batch, steps, features].
        draws: T.
        batch_dim: The inputs' batch dimension, 0 by default, or one for each input. None among
            those passes an input as it is. A vector, such as of lengths, is repeated along itself.
    """
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}")
    if not any(isinstance(layer, StochasticLayer) for layer in model.modules()):
        raise ValueError("the model has no stochastic layer: see demur.nn.convert")
    dims, sizes = _batch_dims(model, inputs, batch_dim), set[int]()

    def repeated(value: Tensor | PackedSequence, dim: int) -> Tensor | PackedSequence:
        if isinstance(value, PackedSequence):
            sizes.add(int(value.batch_sizes[0]))
            return _repeat_packed(value, draws)
        if value.ndim == 0:
            return value
        sizes.add(value.size(dim := dim if value.ndim > 1 else 0))
        return value.repeat_interleave(draws, dim)

    copies = [
        value if dim is None else _map(lambda leaf, dim=dim: repeated(leaf, dim), value)
        for value, dim in zip(inputs, dims, strict=True)
    ]
    if len(sizes) != 1:
        raise ValueError(f"the inputs have batches of {sorted(sizes)}: give each one's batch_dim")
    with _watching_axes(model, (batch := sizes.pop()) * draws):
        output = _map(_padded, model(*copies))
    return _split(output, batch, draws, lambda: _map(_padded, model(*inputs)))


@torch.no_grad()
def predict(
    model: nn.Module,
    *inputs: Any,
    task: Task,
    draws: int = 64,
    temperature: float = 1.0,
    batch_dim: BatchDims = None,
) -> Moments:
    """Return the mean and both variances of a model's output: the `moments` of a `sample`.

    Any batch norm uses its running figures, and leaves them as they are.
    """
    with ExitStack() as restoring:
        for layer in model.modules():
            if isinstance(layer, nn.modules.batchnorm._NormBase):
                restoring.callback(layer.train, layer.training)
                layer.eval()
        outputs = sample(model, *inputs, draws=draws, batch_dim=batch_dim)
    if not isinstance(outputs, Tensor):
        raise TypeError("the model must return one tensor: use `sample`, and then `moments`")
    return moments(outputs, task, temperature=temperature)


@contextmanager
def _watching_axes(model: nn.Module, entries: int) -> Iterator[None]:
    """Refuse a dense layer that takes another axis for the batch: its draws would share masks."""

    def check(name: str, layer: Any, inputs: tuple[Any, ...]) -> None:
        shape = tuple(inputs[0].shape) if inputs else ()
        if len(shape) > 2 and shape[int(not layer.batch_first)] % entries and entries in shape[:2]:
            raise ValueError(
                f"the layer {name!r} has batch_first={layer.batch_first}, but its input has the "
                f"shape {shape} for a batch of {entries}: set its batch_first to "
                f"{not layer.batch_first}, or give it h_n[-1] in place of h_n"
            )

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, StochasticLinear | StochasticMask) and layer.masked():
                hooks.enter_context(layer.register_forward_pre_hook(partial(check, name)))
        yield


def _batch_dims(model: nn.Module, inputs: Sequence[Any], given: BatchDims) -> Sequence[int | None]:
    if isinstance(model, StochasticRecurrent) and inputs:
        if isinstance(inputs[0], Tensor) and inputs[0].ndim == 2:
            raise ValueError("the input needs a batch dimension, even for one sequence")
        if given is None:
            return [int(not model.batch_first), 1][: len(inputs)]
    time_first = any(not getattr(layer, "batch_first", True) for layer in model.modules())
    if given is None and time_first and not all(isinstance(x, PackedSequence) for x in inputs):
        raise ValueError("the model has a layer with batch_first=False, so give batch_dim")
    if given is None or isinstance(given, int):
        return [given or 0] * len(inputs)
    if len(given) != len(inputs):
        raise ValueError(f"batch_dim has {len(given)} entries for {len(inputs)} inputs")
    return given


def _split(output: Any, batch: int, draws: int, unrepeated: Callable[[], Any]) -> Any:
    """Find each output's batch dimension by its size, and take the draws out of it."""

    def candidates(value: Tensor) -> list[int]:
        return [dim for dim, size in enumerate(value.shape) if size == batch * draws]

    if draws == 1:
        return _map(lambda value: value[None], output)
    leaves, plain = list[Tensor](), list[Tensor]()
    _map(leaves.append, output)
    if any(len(candidates(leaf)) > 1 for leaf in leaves):  # a plain pass shows which one grew
        _map(plain.append, unrepeated())

    def split(value: Tensor) -> Tensor:
        dims = candidates(value)
        if plain:
            before = plain.pop(0).shape
            dims = [dim for dim in dims if len(before) < value.ndim or before[dim] == batch]
        if len(dims) != 1:
            raise ValueError(
                f"an output of shape {tuple(value.shape)} has no one dimension for the "
                f"{batch} x {draws} entries: is batch_dim right, and is every input a tensor?"
            )
        return torch.unflatten(value, dims[0], (batch, draws)).movedim(dims[0] + 1, 0)

    return _map(split, output)


def _repeat_packed(packed: PackedSequence, draws: int) -> PackedSequence:
    order = packed.sorted_indices
    if order is not None:
        order = (order[:, None] * draws + torch.arange(draws, device=order.device)).flatten()
    return PackedSequence(
        packed.data.repeat_interleave(draws, 0), packed.batch_sizes * draws, order
    )


def _padded(value: Tensor | PackedSequence) -> Tensor:
    packed = isinstance(value, PackedSequence)
    return pad_packed_sequence(value, batch_first=True)[0] if packed else value  # type: ignore


def _map(function: Callable[..., Any], tree: Any) -> Any:
    """Apply `function` to the tensors and packed sequences in some tuples, lists and dicts."""
    if isinstance(tree, Tensor | PackedSequence):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: _map(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        values = [_map(function, value) for value in tree]
        return getattr(tree, "_make", type(tree))(values)
    return tree
