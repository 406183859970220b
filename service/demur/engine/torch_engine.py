"""The engine in plain torch: the CUDA engine runs it, and the fused one is checked against it."""

import torch
from torch import Tensor

from demur.engine.folded import Array, Batch, FoldedNetwork


class TorchEngine:
    """Keeps the folded weights on `device`, and runs all draws of all sequences at once."""

    name = "torch"

    def __init__(self, network: FoldedNetwork, device: torch.device) -> None:
        self.device = device
        self.draws = len(network.head_bias)
        w, u, b, branch, branch_bias, head, head_bias = (
            torch.tensor(array, device=device) for array in network
        )
        self._input_weight = w.mT.contiguous()  # [T, I, 4H]
        self._hidden_weight = u.mT.contiguous()  # [T, H, 4H]
        self._gate_bias = b[:, None]  # [T, 1, 4H]
        self._branch_weight = branch.mT.contiguous()  # [T, J, W]
        self._branch_bias = branch_bias[:, None]  # [T, 1, W]
        self._head_weight = head[:, None]  # [T, 1, H + W]
        self._head_bias = head_bias[:, None]  # [T, 1]

    def logits(self, batch: Batch) -> Array:
        """Return every draw's logit at each wanted place: [Q, T]."""
        parts = (torch.as_tensor(part, device=self.device) for part in batch)
        return self.forward(*parts).cpu().numpy()

    @torch.inference_mode()
    def forward(self, sequence: Tensor, summary: Tensor, row: Tensor, step: Tensor) -> Tensor:
        """Compute `logits` from a `Batch` on the device. Nothing here waits for the device."""
        rows, steps, _ = sequence.shape

        x = sequence.transpose(0, 1).flatten(0, 1).expand(self.draws, -1, -1)  # [T, steps * B, I]
        drive = torch.baddbmm(self._gate_bias, x, self._input_weight).view(
            self.draws, steps, rows, -1
        )
        h = c = drive.new_zeros(self.draws, rows, self._hidden_weight.size(1))  # [T, B, H]
        states = []
        for a in drive.unbind(1):
            gates = torch.baddbmm(a, h, self._hidden_weight)  # [T, B, 4H]
            i, f, _, o = gates.sigmoid().chunk(4, dim=2)
            c = torch.addcmul(f * c, i, gates.chunk(4, dim=2)[2].contiguous().tanh())
            h = o * c.tanh()
            states.append(h)

        memory = torch.stack(states, dim=1)[:, step, row]  # [T, Q, H]
        summary = summary.expand(self.draws, -1, -1)
        branch = torch.baddbmm(self._branch_bias, summary, self._branch_weight).relu()  # [T, Q, W]
        joined = torch.cat([memory, branch], dim=2)
        return ((joined * self._head_weight).sum(dim=2) + self._head_bias).T
