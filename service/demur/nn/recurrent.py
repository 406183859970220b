"""An LSTM and a GRU whose dropout masks hold over time."""

from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from demur.nn.layer import MaskedMatrix, Masks, StochasticLayer
from demur.nn.noise import Noise, checked_rate

State: TypeAlias = tuple[Tensor, ...]  # (h, c) for an LSTM, and (h,) for a GRU


class StochasticRecurrent(nn.RNNBase, StochasticLayer):
    """All of a stochastic LSTM or GRU but its step."""

    gates: ClassVar[int]
    states: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float | None = None,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        recurrent_dropout: float | None = None,
        noise: Noise = "bernoulli",
        tied: bool = False,
    ) -> None:
        mode, sizes = "LSTM" if self.states == 2 else "GRU", (input_size, hidden_size, num_layers)
        nn.RNNBase.__init__(
            self, mode, *sizes, bias, batch_first, 0, bidirectional, proj_size, device, dtype
        )
        self._add_noise(dropout, recurrent_dropout, noise, tied)

    def _add_noise(
        self, dropout: float | None, recurrent_dropout: float | None, noise: Noise, tied: bool
    ) -> None:
        if self.proj_size:
            raise ValueError("proj_size is not supported: follow the layer with a StochasticLinear")
        if recurrent_dropout is not None:
            checked_rate(recurrent_dropout, noise, "recurrent_dropout")
        self.dropout, self.recurrent_dropout = checked_rate(dropout, noise), recurrent_dropout
        self.noise, self.tied = noise, tied
        for suffix, p in self._fixed_rates().items():
            self._start_rate(suffix, p, getattr(self, f"weight{suffix}"))

    def _fixed_rates(self) -> dict[str, float]:
        """The rate that was asked for, by the end of each masked weight's name."""
        recurrent = self.dropout if self.recurrent_dropout is None else self.recurrent_dropout
        return {
            name.removeprefix("weight"): recurrent if "_hh" in name else self.dropout
            for name in self._flat_weights_names
            if name.startswith("weight") and ("_hh" in name or getattr(self, name).size(1) > 1)
        }

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "noise"):  # not yet, while `nn.RNNBase` sets itself up
            self._add_noise(self.dropout, self.recurrent_dropout, self.noise, self.tied)

    def masked(self) -> dict[str, MaskedMatrix]:
        gates, matrices = 1 if self.tied else self.gates, {}
        for suffix, fixed in self._fixed_rates().items():
            weight, p = getattr(self, f"weight{suffix}"), self._rate(suffix, fixed)
            matrices[f"weight{suffix}"] = MaskedMatrix(weight, gates, weight.size(1), p, self.noise)
        return matrices

    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, *, masks: Masks | None = None
    ) -> tuple[Any, Any]:
        """Return the output and the final state, as torch's own layer does.

        Args:
            input: A batch, a packed batch or a single sequence.
            hx: The initial state: (h, c) for an LSTM, h for a GRU. Zeros by default.
            masks: Draws from `draw_masks`, one for each sequence or one for all. Fresh by default.
        """
        start = None if hx is None else (hx,) if isinstance(hx, Tensor) else tuple(hx)
        data = input.data if isinstance(input, PackedSequence) else input
        if data.ndim not in (2, 3) or data.size(-1) != self.input_size:
            raise ValueError(
                f"expected 2 or 3 dimensions, the last of {self.input_size} features, "
                f"not {tuple(data.shape)}"
            )
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            padded, lengths = pad_packed_sequence(input)
            running = (torch.arange(len(padded))[:, None] < lengths).to(padded.device)
            padded, end = self._stack(padded, start, masks, running[:, :, None])
            order = slice(None) if input.sorted_indices is None else input.sorted_indices
            output = PackedSequence(padded[:, order][running[:, order]], *input[1:])
        elif input.ndim == 2:
            start = start and tuple(part[:, None] for part in start)
            padded, end = self._stack(input[:, None], start, masks)
            output, end = padded[:, 0], tuple(part[:, 0] for part in end)
        else:
            time = 1 if self.batch_first else 0
            padded, end = self._stack(input.transpose(0, time), start, masks)
            output = padded.transpose(0, time)
        return output, end if self.states > 1 else end[0]

    def extra_repr(self) -> str:
        rate = self.recurrent_dropout
        recurrent = "" if rate is None else f", recurrent_dropout={rate}"
        return f"{super().extra_repr()}{recurrent}, noise={self.noise}, tied={self.tied}"

    def _stack(
        self, x: Tensor, start: State | None, masks: Masks | None, running: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Run every layer and direction over x: [steps, batch, features]."""
        if not len(x):
            raise ValueError("a sequence needs at least one step")
        directions = ("", "_reverse") if self.bidirectional else ("",)
        shape = (self.num_layers * len(directions), x.size(1), self.hidden_size)
        start = start or (x.new_zeros(shape),) * self.states
        if [tuple(part.shape) for part in start] != [shape] * self.states:
            wanted = "(h, c), each" if self.states > 1 else "h,"
            raise ValueError(f"hx must be {wanted} of shape {shape}, less the batch if it has none")

        masks = self._masks_for(x.size(1), masks)
        ends: list[State] = []
        for layer in range(self.num_layers):
            outputs = []
            for direction in directions:
                state = tuple(part[len(ends)] for part in start)
                output, end = self._scan(f"l{layer}{direction}", x, state, masks, running)
                outputs.append(output)
                ends.append(end)
            x = torch.cat(outputs, dim=2)
        return x, tuple(torch.stack(parts).to(x.dtype) for parts in zip(*ends, strict=True))

    def _scan(
        self, name: str, x: Tensor, state: State, masks: Masks, running: Tensor | None
    ) -> tuple[Tensor, State]:
        """Run one direction of one layer. A sequence's state rests wherever it is not `running`."""
        w, u = (
            getattr(self, f"weight_{side}_{name}").unflatten(0, (self.gates, -1)).mT
            for side in ("ih", "hh")
        )  # [gates, features, hidden] and [gates, hidden, hidden]
        zx, zh = masks.get(f"weight_ih_{name}"), masks[f"weight_hh_{name}"].transpose(0, 1)
        masked = (
            x[None] if zx is None else x.contiguous() * zx.transpose(0, 1).contiguous()[:, None]
        )
        drive = (masked.flatten(1, 2) @ w).unflatten(1, x.shape[:2])  # [gates, steps, batch, H]
        precision = drive.dtype  # which autocast may have lowered
        biases = [
            getattr(self, f"bias_{side}_{name}") if self.bias else w.new_zeros(u[:, 0].numel())
            for side in ("ih", "hh")
        ]
        drive, inner = self._biased(drive, *(bias.view(self.gates, 1, 1, -1) for bias in biases))

        order = -1 if name.endswith("_reverse") else 1
        zh, outputs = zh.expand(self.gates, -1, -1).contiguous(), []
        for step, a in list(enumerate(drive.unbind(1)))[::order]:
            new = self._step(a, state[0] * zh, u, inner, state)
            if running is not None:
                new = tuple(n.where(running[step], old) for n, old in zip(new, state, strict=True))
            outputs.append((state := new)[0])
        return torch.stack(outputs[::order]).to(precision), state

    def _biased(self, drive: Tensor, outer: Tensor, inner: Tensor) -> tuple[Tensor, Tensor]:
        """Add what can be added for all steps at once, and give `_step` the rest."""
        return drive + outer, inner[:, 0]

    def _step(self, a: Tensor, masked: Tensor, u: Tensor, bias: Tensor, state: State) -> State:
        """Take one step, from the input's part `a` and the masked h, each [gates, batch, H]."""
        raise NotImplementedError


class StochasticLSTM(StochasticRecurrent, nn.LSTM):
    """`nn.LSTM` with Monte Carlo dropout, in `eval()` too. For each gate k of i, f, g and o:

        a_k(t) = W_k (x(t) * zx_k) + U_k (h(t-1) * zh_k) + b_k

    That is eight masks for each layer, direction and sequence, which hold for every time step.
    A single input feature is not masked. Inputs, outputs and the state dict are `nn.LSTM`'s.

    Args:
        dropout: The probability of dropping an input. Unlike `nn.LSTM`'s, it applies in every
            layer, the first included. Under Concrete noise it is where the learned rates start,
            0.1 by default. Otherwise the default is 0.
        recurrent_dropout: Likewise for the hidden state. The same as `dropout` by default.
        noise: `bernoulli`, `concrete` or `gaussian`. Concrete learns a rate for each matrix.
        tied: Share one input mask and one hidden mask among the gates.
            The other arguments are `nn.LSTM`'s, but `proj_size` must be 0.
    """

    gates, states = 4, 2

    def _biased(self, drive: Tensor, outer: Tensor, inner: Tensor) -> tuple[Tensor, Tensor]:
        return drive + (outer + inner), inner

    def _step(self, a: Tensor, masked: Tensor, u: Tensor, bias: Tensor, state: State) -> State:
        return lstm_step(torch.baddbmm(a, masked, u), state[1])


class StochasticGRU(StochasticRecurrent, nn.GRU):
    """`nn.GRU` with Monte Carlo dropout, in `eval()` too. The arguments are `StochasticLSTM`'s.

    Each gate of r, z and n has its own masks on x(t) and h(t-1). The h(t-1) that z carries over
    meets no weight, and so no mask.
    """

    gates, states = 3, 1

    def _step(self, a: Tensor, masked: Tensor, u: Tensor, bias: Tensor, state: State) -> State:
        (ar, az, an), (hr, hz, hn) = a.unbind(), torch.baddbmm(bias, masked, u).unbind()
        n = torch.addcmul(an, (ar + hr).sigmoid(), hn).tanh()
        return (torch.addcmul(n, (az + hz).sigmoid(), state[0] - n),)


def lstm_step(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next h and c, from the gates' activations [4, ...] in the order i, f, g, o."""
    i, f, g, o = gates.unbind()
    c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
    return o.sigmoid() * c.tanh(), c
