import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from demur.nn import StochasticLSTM, draw_masks
from demur.nn.channels import ChannelwiseLSTM

CHANNELS, HIDDEN = torch.tensor([0, 1, 1, 1, 2, 0, 1, 2]), 3


def test_it_equals_one_bidirectional_lstm_for_each_channel():
    layer = ChannelwiseLSTM(CHANNELS.tolist(), HIDDEN, 0.3, "bernoulli")
    x, lengths, masks = torch.randn(3, 6, 8), torch.tensor([6, 1, 4]), draw_masks(layer, 3)
    outputs = []
    for channel in range(3):
        columns = {"ih": channel == CHANNELS, "hh": slice(channel * HIDDEN, (channel + 1) * HIDDEN)}
        own = x[:, :, columns["ih"]]
        lstm = StochasticLSTM(own.size(2), HIDDEN, batch_first=True, bidirectional=True)
        state, drawn = {}, {}
        for way in ("", "_reverse"):
            state[f"bias_ih_l0{way}"] = layer.get_parameter(f"bias{way}").view(-1, 3)[:, channel]
            state[f"bias_hh_l0{way}"] = torch.zeros(4 * HIDDEN)
            for side, at in columns.items():
                state[f"weight_{side}_l0{way}"] = layer.get_parameter(f"weight_{side}{way}")[:, at]
                drawn[f"weight_{side}_l0{way}"] = masks[f"weight_{side}{way}"][:, :, at]
        lstm.load_state_dict(state)
        packed = pack_padded_sequence(own, lengths, batch_first=True, enforce_sorted=False)
        outputs.append(pad_packed_sequence(lstm(packed, masks=drawn)[0], batch_first=True)[0])
    running = torch.arange(6) < lengths[:, None]
    found = layer(x, lengths, masks=masks)
    torch.testing.assert_close(found[running], torch.cat(outputs, dim=2)[running])
