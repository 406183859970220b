"""The torch engine on a GPU: one transfer each way, CUDA graphs, and less at once if need be.

It has never been run on a GPU. On another device it does the same without the graphs.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from demur.engine.folded import Array, Batch, FoldedNetwork
from demur.engine.torch_engine import TorchEngine

_WARM_UPS = 3  # before a capture, so that cuBLAS has chosen its kernels


class _Size(NamedTuple):
    rows: int
    steps: int
    places: int


class _Graph(NamedTuple):
    inputs: Tensor
    run: Callable[[], Tensor]  # over whatever `inputs` then holds


class CudaEngine:
    """Keeps the weights on the device, and a graph for each of a few batch sizes.

    A batch is padded to the next size. One with more places, as for a trajectory, runs as it is.

    Args:
        rows: The sequences of the largest graph.
        steps: The length of every graph's sequences.
    """

    name = "cuda-graphs"

    def __init__(self, network: FoldedNetwork, device: torch.device, rows: int, steps: int) -> None:
        self.device, self.draws = device, len(network.head_bias)
        self._engine = TorchEngine(network, device)
        self._widths = network.input_weight.shape[2], network.branch_weight.shape[2]
        self._lock = threading.Lock()  # a graph has one set of buffers
        self._graphs: dict[_Size, _Graph] = {}
        for count in sorted({1, math.ceil(rows / 64), math.ceil(rows / 8), rows}):
            with suppress(torch.OutOfMemoryError):  # such batches then run in halves
                self._graphs[_Size(count, steps, count)] = self._capture(_Size(count, steps, count))

    def logits(self, batch: Batch) -> Array:
        """Return every draw's logit at each wanted place: [Q, T]."""
        sequence, summary, row, step = batch
        try:
            return self._run(batch)
        except torch.OutOfMemoryError:
            if len(sequence) == 1:
                raise
        # Only out here are the failed attempt's tensors free again.
        logits, half = np.empty((len(row), self.draws), np.float32), len(sequence) // 2
        for start, stop in (0, half), (half, len(sequence)):
            if (own := (start <= row) & (row < stop)).any():
                part = Batch(sequence[start:stop], summary[own], row[own] - start, step[own])
                logits[own] = self.logits(part)
        return logits

    def _run(self, batch: Batch) -> Array:
        exact = _Size(len(batch.sequence), batch.sequence.shape[1], len(batch.row))
        size = next((one for one in self._graphs if one.rows >= exact.rows), exact)
        if size.steps < exact.steps or size.places < exact.places:
            size = exact
        staged = torch.zeros(sum(map(math.prod, self._shapes(size))))
        for room, part in zip(self._parts(staged, size), batch, strict=True):
            room.numpy()[tuple(map(slice, np.asarray(part).shape))] = part
        with self._lock:
            if graph := self._graphs.get(size):
                graph.inputs.copy_(staged)
                logits = graph.run()
            else:
                logits = self._forward(staged.to(self.device), size)
            return logits.cpu().numpy()[: exact.places]

    def _capture(self, size: _Size) -> _Graph:
        inputs = torch.zeros(sum(map(math.prod, self._shapes(size))), device=self.device)
        forward = partial(self._forward, inputs, size)
        if self.device.type != "cuda":
            return _Graph(inputs, forward)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            for _ in range(_WARM_UPS):
                forward()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # it waits for the warm-up
            logits = forward()

        def replay() -> Tensor:
            graph.replay()
            return logits

        return _Graph(inputs, replay)

    def _forward(self, inputs: Tensor, size: _Size) -> Tensor:
        sequence, summary, row, step = self._parts(inputs, size)
        return self._engine.forward(sequence, summary, row.long(), step.long()).contiguous()

    def _parts(self, inputs: Tensor, size: _Size) -> list[Tensor]:
        """View one buffer as a `Batch`. The places are floats too, so that one transfer does."""
        shapes = self._shapes(size)
        parts = torch.split(inputs, [math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def _shapes(self, size: _Size) -> list[tuple[int, ...]]:
        rows, steps, places = size
        return [(rows, steps, self._widths[0]), (places, self._widths[1]), (places,), (places,)]
