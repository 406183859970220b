"""Other ways to run a folded network in torch, each giving the logits [B, T] at the last step."""

from collections.abc import Callable

import torch
from torch import nn

from demur.engine.folded import Array, Batch, FoldedNetwork

Run = Callable[[Batch], Array]


def torch_lstms(network: FoldedNetwork, device: str = "cpu") -> Run:
    """An `nn.LSTM` for each draw, on oneDNN or cuDNN, and one product for the branches."""
    w, u, b, branch, branch_bias, head, head_bias = (
        torch.tensor(x, device=device) for x in network
    )
    lstms = [nn.LSTM(w.size(2), u.size(2), device=device) for _ in w]
    for lstm, *own in zip(lstms, w, u, b, 0 * b, strict=True):
        lstm.load_state_dict(dict(zip(lstm.state_dict(), own, strict=True)))

    @torch.inference_mode()
    def run(batch: Batch) -> Array:
        sequence, summary = (torch.as_tensor(part, device=device) for part in batch[:2])
        sequence = sequence.transpose(0, 1).contiguous()
        memory = torch.stack([lstm(sequence)[1][0][0] for lstm in lstms], dim=1)
        units = nn.functional.linear(summary, branch.flatten(0, 1), branch_bias.flatten()).relu()
        joined = torch.cat([memory, units.unflatten(1, branch_bias.shape)], dim=2)
        return ((joined * head).sum(dim=2) + head_bias).cpu().numpy()

    return run


def plain_loop(network: FoldedNetwork) -> Run:
    """A Python loop over draws and hours, as one would first write it."""
    parts = [torch.tensor(array) for array in network]

    @torch.inference_mode()
    def run(batch: Batch) -> Array:
        sequence, summary = map(torch.as_tensor, batch[:2])
        logits = []
        for w, u, b, branch, branch_bias, head, head_bias in zip(*parts, strict=True):
            h = c = torch.zeros(len(sequence), u.size(1))
            for x in sequence.unbind(1):
                i, f, g, o = (x @ w.T + h @ u.T + b).chunk(4, dim=1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
            units = (summary @ branch.T + branch_bias).relu()
            logits.append(torch.cat([h, units], dim=1) @ head + head_bias)
        return torch.stack(logits, dim=1).numpy()

    return run
