"""The CUDA engine against cuDNN on the same folded networks. It has never been run."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer

import demur
from benchmarks.speed.rivals import torch_lstms
from benchmarks.speed.workload import batches_of, first_stays, folded, in_turns


def main(data: Path, device: str = "cuda") -> None:
    """DATA holds set B. Times run from a batch on the host to its logits on the host."""
    predictor = demur.load(device=device)
    torch.backends.cudnn.allow_tf32 = False  # the engine works in full single precision too
    ways = {
        "demur": predictor.scorer.engine.logits,
        "nn.LSTM": torch_lstms(folded(predictor), device),
    }
    for size in (1, predictor.scorer.batch_size):
        [batch] = batches_of(predictor, first_stays(data, size), size)
        np.testing.assert_allclose(*(run(batch) for run in ways.values()), atol=1e-4)
        seconds = in_turns({name: partial(run, batch) for name, run in ways.items()}, 20)
        for name, taken in seconds.items():
            print(
                f"{name}, batch {size}: {1000 * taken:.2f} ms, {size / taken:,.0f} stays a second"
            )


if __name__ == "__main__":
    try:
        typer.run(main)
    except demur.DemurError as error:
        raise SystemExit(f"Error: {error}") from None
