import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence
from torch.testing import assert_close

from demur.nn import StochasticLSTM, draw_masks, fold

sizes = st.integers(1, 5)


@given(sizes, sizes, st.integers(1, 3), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_without_dropout_it_equals_torch(inputs, hidden, layers, bias, first, both, start):
    arguments = inputs, hidden, layers, bias, first, 0.0, both
    ours, theirs = StochasticLSTM(*arguments), nn.LSTM(*arguments)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(4, 6, inputs)
    state = tuple(torch.randn(2, layers * (1 + both), 4 if first else 6, hidden)) if start else None
    assert_close(ours(x, state), theirs(x, state))
    assert_close(ours(x[0]), theirs(x[0]))


def test_eight_masks_hold_over_time():
    lstm, x = StochasticLSTM(3, 2, dropout=0.5), torch.randn(5, 1, 3)
    masks = draw_masks(lstm, 1)
    zx, zh = masks["weight_ih_l0"][0], masks["weight_hh_l0"][0]
    assert (zx.shape, zh.shape) == ((4, 3), (4, 2))

    w, u = lstm.weight_ih_l0.chunk(4), lstm.weight_hh_l0.chunk(4)
    b = (lstm.bias_ih_l0 + lstm.bias_hh_l0).chunk(4)
    h, c, expected = torch.zeros(2), torch.zeros(2), []
    for step in x[:, 0]:
        i, f, g, o = (w[k] @ (step * zx[k]) + u[k] @ (h * zh[k]) + b[k] for k in range(4))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        expected.append(h)
    assert_close(lstm(x, masks=masks)[0][:, 0], torch.stack(expected))


def test_a_draw_is_an_ordinary_network():
    lstm, x = StochasticLSTM(3, 4, 2, dropout=0.4, bidirectional=True), torch.randn(7, 2, 3)
    masks, plain = draw_masks(lstm, 1), nn.LSTM(3, 4, 2, bidirectional=True)
    plain.load_state_dict({name: value[0] for name, value in fold(lstm, masks).items()})
    assert_close(lstm(x, masks=masks), plain(x))


@pytest.mark.parametrize("layers", [1, 2])
def test_it_samples_after_eval(layers):
    lstm, x = StochasticLSTM(8, 8, layers, dropout=0.3).eval(), torch.randn(5, 1, 8)
    assert not torch.equal(lstm(x)[0], lstm(x)[0])


def test_each_sequence_gets_its_own_masks():
    output, _ = StochasticLSTM(8, 8, dropout=0.3)(torch.randn(5, 1, 8).expand(5, 2, 8))
    assert not torch.equal(output[:, 0], output[:, 1])


def test_predicting_leaves_the_weights_alone():
    lstm = StochasticLSTM(3, 4, dropout=0.5)
    before = {name: value.clone() for name, value in lstm.state_dict().items()}
    for _ in range(100):
        lstm(torch.randn(2, 1, 3))
    assert_close(lstm.state_dict(), before, rtol=0, atol=0)


def test_packed_sequences_equal_each_alone():
    lstm = StochasticLSTM(3, 4, 2, dropout=0.3, bidirectional=True)
    sequences, masks = [torch.randn(length, 3) for length in (3, 48, 1)], draw_masks(lstm, 3)
    packed, (h, _) = lstm(pack_sequence(sequences, enforce_sorted=False), masks=masks)
    padded, _ = pad_packed_sequence(packed)
    for at, x in enumerate(sequences):
        alone, (last, _) = lstm(x, masks={name: z[at : at + 1] for name, z in masks.items()})
        assert_close(padded[: len(x), at], alone)
        assert_close(h[:, at], last)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="dropout"):
        StochasticLSTM(3, 4, dropout=1)
    lstm = StochasticLSTM(3, 4, dropout=0.1)
    with pytest.raises(ValueError, match="3 features"):
        lstm(torch.randn(5, 2, 7))
    with pytest.raises(ValueError, match="weight_ih_l0"):
        lstm(torch.randn(5, 2, 3), masks=draw_masks(lstm, 3))
