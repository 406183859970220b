"""Many small bidirectional LSTMs, each over its own columns, run as one computation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from demur.nn.layer import MaskedMatrix, Masks, StochasticLayer
from demur.nn.noise import Noise, checked_rate
from demur.nn.recurrent import lstm_step

_DIRECTIONS = ("", "_reverse")


class ChannelwiseLSTM(StochasticLayer):
    """C of `StochasticLSTM(width, hidden, bidirectional=True)`, with their outputs joined.

    The channels' matrices stand side by side: a column of `weight_ih` or `weight_hh` feeds the
    gates of its own channel alone. Under Concrete noise each channel learns its own rates.

    Args:
        channels: For each input column, the number of its channel, from 0 up.
        hidden: The units of one channel in one direction.
    """

    _channel: Tensor  # [inputs]
    _columns: Tensor  # [C, widest]: each channel's columns, padded with one past the last

    def __init__(self, channels: Sequence[int], hidden: int, dropout: float, noise: Noise) -> None:
        super().__init__()
        self.count, self.hidden = max(channels) + 1, hidden
        self.dropout, self.noise = checked_rate(dropout, noise), noise
        channel = torch.tensor(channels)
        own = [(channel == one).nonzero()[:, 0] for one in range(self.count)]
        columns = nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=len(channels))
        self.register_buffer("_channel", channel, persistent=False)
        self.register_buffer("_columns", columns, persistent=False)

        widths = {"weight_ih": len(channels), "weight_hh": self.count * hidden, "bias": self.count}
        for direction in _DIRECTIONS:
            for name, width in widths.items():
                values = torch.empty(4 * hidden, width).uniform_(-1, 1) / hidden**0.5
                values = values.flatten() if name == "bias" else values
                self.register_parameter(name + direction, nn.Parameter(values))
            for side in ("_ih", "_hh"):
                self._start_rate(side + direction, self.dropout, values, (self.count,))

    def masked(self) -> dict[str, MaskedMatrix]:
        matrices = {}
        for suffix in (side + direction for direction in _DIRECTIONS for side in ("_ih", "_hh")):
            weight, p = getattr(self, f"weight{suffix}"), self._rate(suffix, self.dropout)
            if isinstance(p, Tensor):
                p = p[self._channel] if "ih" in suffix else p.repeat_interleave(self.hidden)
            matrices[f"weight{suffix}"] = MaskedMatrix(weight, 4, weight.size(1), p, self.noise)
        return matrices

    def forward(self, x: Tensor, lengths: Tensor, *, masks: Masks | None = None) -> Tensor:
        """Map [B, steps, inputs] to [B, steps, C * 2 * hidden]. Steps past `lengths` are padding.

        The batch is the last dimension throughout, since it alone is wide enough to vectorise.
        """
        batch, steps, _ = x.shape
        masks = self._masks_for(batch, masks)
        forward = torch.arange(steps, device=x.device).expand(batch, -1)
        backward = (lengths[:, None] - 1 - forward) % steps  # [B, steps]; its own inverse

        def both(name: str) -> Tensor:
            return torch.stack([getattr(self, name + direction) for direction in _DIRECTIONS])

        zx, zh = (
            torch.stack([masks[name + way].permute(1, 2, 0) for way in _DIRECTIONS], dim=1)
            for name in ("weight_ih", "weight_hh")
        )  # [4, 2, columns, B]
        w, u, bias = (
            both(name).view(2, 4, self.hidden, -1).permute(1, 0, 3, 2)
            for name in ("weight_ih", "weight_hh", "bias")
        )  # [4, 2, columns, H]
        x = torch.stack([x, x.take_along_dim(backward[:, :, None], dim=1)]).permute(2, 0, 3, 1)
        x, zx, w = map(self._by_channel, (x, zx, w))  # [..., 2, C, widest, B or H]

        # Each step is one product for each gate, direction and channel, over [x, h, 1].
        u, zh = (torch.unflatten(part, 2, (self.count, self.hidden)) for part in (u, zh))
        weights = torch.cat([w, u, bias[:, :, :, None]], dim=3).mT.flatten(0, 2)
        z = torch.cat([zx, zh, torch.ones_like(zh[:, :, :, :1])], dim=3)
        h = c = x.new_zeros(2, self.count, self.hidden, batch)
        ones, states = torch.ones_like(h[:, :, :1]), []
        for now in x.unbind():
            masked = torch.cat([now, h, ones], dim=2) * z
            h, c = lstm_step(torch.bmm(weights, masked.flatten(0, 2)).view(4, *h.shape), c)
            states.append(h)

        ahead, behind = torch.stack(states).permute(1, 4, 0, 2, 3)  # each [B, steps, C, H]
        behind = behind[torch.arange(batch, device=x.device)[:, None], backward]
        return torch.cat([ahead, behind], dim=3).flatten(2)

    def _by_channel(self, values: Tensor) -> Tensor:
        """Turn [a, b, inputs, c] into [a, b, C, widest, c], with zeros as padding."""
        return nn.functional.pad(values, (0, 0, 0, 1))[:, :, self._columns]
