"""An LSTM whose dropout masks hold over time."""

from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from demur.nn.masks import MaskedMatrix, Masks, StochasticLayer, checked_rate

GATES = 4  # i, f, g, o, in torch's order
State: TypeAlias = tuple[Tensor, Tensor]


class StochasticLSTM(nn.LSTM, StochasticLayer):
    """`nn.LSTM` with Monte Carlo dropout, in `eval()` too. For each gate k of i, f, g and o:

        a_k(t) = W_k (x(t) * zx_k) + U_k (h(t-1) * zh_k) + b_k

    That is eight masks for each layer, direction and sequence, which hold for every time step.
    A single input feature is not masked. Inputs, outputs and the state dict are `nn.LSTM`'s.

    Args:
        dropout: The probability of dropping an input or a hidden unit. Unlike `nn.LSTM`'s, it
            applies in every layer, the first included. The other arguments are `nn.LSTM`'s.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            input_size,
            hidden_size,
            num_layers,
            bias,
            batch_first,
            bidirectional=bidirectional,
            device=device,
            dtype=dtype,
        )
        self.dropout = checked_rate(dropout)

    def masked(self) -> dict[str, MaskedMatrix]:
        weights = {name: getattr(self, name) for name in self._flat_weights_names}
        return {
            name: MaskedMatrix(weight, GATES, self.dropout)
            for name, weight in weights.items()
            if name.startswith("weight_hh") or (name.startswith("weight_ih") and weight.size(1) > 1)
        }

    def forward(  # type: ignore[override]
        self,
        input: Tensor | PackedSequence,
        hx: State | None = None,
        *,
        masks: Masks | None = None,
    ) -> tuple[Tensor | PackedSequence, State]:
        """Return the output and the final (h, c), as `nn.LSTM` does.

        Args:
            input: A batch, a packed batch or a single sequence.
            hx: The initial (h, c). Zeros by default.
            masks: Draws from `draw_masks`, one for each sequence or one for all. Fresh by default.
        """
        if isinstance(input, PackedSequence):
            padded, lengths = pad_packed_sequence(input)
            running = (torch.arange(len(padded))[:, None] < lengths).to(padded.device)
            output, state = self._stack(padded, hx, masks, running[:, :, None])
            order = slice(None) if input.sorted_indices is None else input.sorted_indices
            return PackedSequence(output[:, order][running[:, order]], *input[1:]), state
        if input.ndim not in (2, 3) or input.size(-1) != self.input_size:
            raise ValueError(
                f"expected 2 or 3 dimensions, the last of {self.input_size} features, "
                f"not {tuple(input.shape)}"
            )
        if input.ndim == 2:
            hx = hx and (hx[0][:, None], hx[1][:, None])
            output, (h, c) = self._stack(input[:, None], hx, masks)
            return output[:, 0], (h[:, 0], c[:, 0])
        time = 1 if self.batch_first else 0
        output, state = self._stack(input.transpose(0, time), hx, masks)
        return output.transpose(0, time), state

    def _stack(
        self, x: Tensor, hx: State | None, masks: Masks | None, running: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Run every layer and direction over x: [steps, batch, features]."""
        masks = self._masks_for(x.size(1), masks)
        shape = self.get_expected_hidden_size(x.transpose(0, int(self.batch_first)), None)
        h0, c0 = hx or (x.new_zeros(shape), x.new_zeros(shape))
        self.check_hidden_size(h0, shape)
        self.check_hidden_size(c0, shape)
        starts, ends = zip(h0, c0, strict=True), []
        for layer in range(self.num_layers):
            outputs = []
            for direction in ("", "_reverse") if self.bidirectional else ("",):
                output, end = self._scan(f"l{layer}{direction}", x, next(starts), masks, running)
                outputs.append(output)
                ends.append(end)
            x = torch.cat(outputs, dim=2)
        h, c = zip(*ends, strict=True)
        return x, (torch.stack(h), torch.stack(c))

    def _scan(
        self, name: str, x: Tensor, state: State, masks: Masks, running: Tensor | None
    ) -> tuple[Tensor, State]:
        """Run one direction of one layer. A sequence's state rests wherever it is not `running`."""
        w, u = (
            getattr(self, f"weight_{side}_{name}").unflatten(0, (GATES, -1)).mT
            for side in ("ih", "hh")
        )  # [4, features, hidden] and [4, hidden, hidden]
        zx, zh = masks.get(f"weight_ih_{name}"), masks[f"weight_hh_{name}"].transpose(0, 1)
        masked = x[None] if zx is None else x * zx.transpose(0, 1).contiguous()[:, None]
        drive = (masked.flatten(1, 2) @ w).unflatten(1, x.shape[:2])  # [4, steps, batch, hidden]
        if self.bias:
            bias = getattr(self, f"bias_ih_{name}") + getattr(self, f"bias_hh_{name}")
            drive = drive + bias.view(GATES, 1, 1, -1)

        order = -1 if name.endswith("_reverse") else 1
        (h, c), zh, outputs = state, zh.contiguous(), []
        for step, a in list(enumerate(drive.unbind(1)))[::order]:
            i, f, g, o = torch.baddbmm(a, h * zh, u).unbind()  # each [batch, hidden]
            new_c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
            new_h = o.sigmoid() * new_c.tanh()
            if running is None:
                h, c = new_h, new_c
            else:
                h, c = new_h.where(running[step], h), new_c.where(running[step], c)
            outputs.append(h)
        return torch.stack(outputs[::order]), (h, c)
