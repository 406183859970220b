import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence
from torch.testing import assert_close

from demur.nn import StochasticGRU, StochasticLSTM, draw_masks, dropout_rates, fold

sizes, flags = st.integers(1, 5), st.booleans()
PAIRS = [(StochasticLSTM, nn.LSTM), (StochasticGRU, nn.GRU)]
NOISES = ["bernoulli", "concrete", "gaussian"]
each_layer = pytest.mark.parametrize("kind", [StochasticLSTM, StochasticGRU])
each_pair = pytest.mark.parametrize(("kind", "plain_kind"), PAIRS)


@each_pair
@given(
    sizes,
    sizes,
    st.integers(1, 3),
    flags,
    flags,
    flags,
    flags,
    flags,
    st.lists(sizes, min_size=1, max_size=4),
)
def test_without_dropout_it_equals_torch(
    kind, plain_kind, inputs, hidden, layers, bias, first, both, start, tied, lengths
):
    arguments = inputs, hidden, layers, bias, first, 0.0, both
    ours, theirs = kind(*arguments, tied=tied), plain_kind(*arguments)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())

    def state(*batch):
        h, c = torch.randn(2, layers * (1 + both), *batch, hidden)
        return None if not start else (h, c) if plain_kind is nn.LSTM else h

    x = torch.randn(4, 6, inputs)
    packed = pack_sequence([torch.randn(n, inputs) for n in lengths], enforce_sorted=False)
    for call in (x, state(4 if first else 6)), (x[0], state()), (packed, state(len(lengths))):
        assert_close(ours(*call), theirs(*call))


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


@each_pair
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("tied", [False, True])
def test_a_draw_is_an_ordinary_network(kind, plain_kind, noise, tied):
    layer = kind(3, 4, 2, dropout=0.4, bidirectional=True, noise=noise, tied=tied)
    masks, plain, x = (
        draw_masks(layer, 1),
        plain_kind(3, 4, 2, bidirectional=True),
        torch.randn(7, 2, 3),
    )
    assert masks["weight_hh_l1"].shape == (1, 1 if tied else layer.gates, 4)
    plain.load_state_dict({name: value[0] for name, value in fold(layer, masks).items()})
    assert_close(layer(x, masks=masks), plain(x))


@each_layer
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("layers", [1, 2])
def test_it_samples_after_eval(kind, noise, layers):
    layer, x = kind(8, 8, layers, dropout=0.3, noise=noise).eval(), torch.randn(5, 1, 8)
    assert not torch.equal(layer(x)[0], layer(x)[0])


def test_the_two_rates_are_apart_and_a_single_feature_has_no_mask():
    rates = dropout_rates(StochasticGRU(1, 4, 2, dropout=0.1, recurrent_dropout=0.4))
    assert rates == {"weight_hh_l0": 0.4, "weight_ih_l1": 0.1, "weight_hh_l1": 0.4}


def test_each_sequence_gets_its_own_masks():
    output, _ = StochasticLSTM(8, 8, dropout=0.3)(torch.randn(5, 1, 8).expand(5, 2, 8))
    assert not torch.equal(output[:, 0], output[:, 1])


def test_predicting_leaves_the_weights_alone():
    lstm = StochasticLSTM(3, 4, dropout=0.5)
    before = {name: value.clone() for name, value in lstm.state_dict().items()}
    for _ in range(100):
        lstm(torch.randn(2, 1, 3))
    assert_close(lstm.state_dict(), before, rtol=0, atol=0)


@each_layer
def test_packed_sequences_equal_each_alone(kind):
    layer = kind(3, 4, 2, dropout=0.3, bidirectional=True)
    sequences, masks = [torch.randn(length, 3) for length in (3, 48, 1)], draw_masks(layer, 3)
    packed, state = layer(pack_sequence(sequences, enforce_sorted=False), masks=masks)
    padded, _ = pad_packed_sequence(packed)
    for at, x in enumerate(sequences):
        alone, last = layer(x, masks={name: z[at : at + 1] for name, z in masks.items()})
        assert_close(padded[: len(x), at], alone)
        assert_close(torch.stack(list(state))[..., at, :], torch.stack(list(last)))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="dropout"):
        StochasticLSTM(3, 4, dropout=1)
    lstm = StochasticLSTM(3, 4, dropout=0.1)
    with pytest.raises(ValueError, match="3 features"):
        lstm(torch.randn(5, 2, 7))
    with pytest.raises(ValueError, match="weight_ih_l0"):
        lstm(torch.randn(5, 2, 3), masks=draw_masks(lstm, 3))
    with pytest.raises(ValueError, match=r"hx must be \(h, c\)"):
        lstm(torch.randn(5, 2, 3), torch.zeros(1, 2, 4))
    with pytest.raises(ValueError, match="one step"):
        lstm(torch.randn(0, 2, 3))
    for name, value in ("proj_size", 2), ("noise", "pink"), ("recurrent_dropout", -1):
        with pytest.raises(ValueError, match=name):
            StochasticLSTM(3, 4, **{name: value})
    with pytest.raises(ValueError, match="learned rate starts"):
        StochasticLSTM(3, 4, dropout=0, noise="concrete")
