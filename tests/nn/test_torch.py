"""The layers among the rest of torch."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from demur.nn import (
    StochasticGRU,
    StochasticLinear,
    StochasticLSTM,
    StochasticMask,
    dropout_rates,
    penalty,
)

pytestmark = pytest.mark.parametrize("kind", [StochasticLSTM, StochasticGRU])


class Model(nn.Module):
    def __init__(self, kind, noise="concrete", layers=2, **where):
        super().__init__()
        options = {"dropout": 0.3, "noise": noise, **where}
        self.mask = StochasticMask(2, **options)
        self.rnn = kind(2, 2, layers, batch_first=True, bidirectional=layers > 1, **options)
        self.head = StochasticLinear(2 * layers, 1, **options)

    def forward(self, x):
        return self.head(self.rnn(self.mask(x))[0]).sum() + penalty(self, 10)


def seeded(function, *inputs):
    torch.manual_seed(1)
    return function(*inputs)


@pytest.mark.parametrize("noise", ["bernoulli", "concrete", "gaussian"])
def test_gradients(kind, noise):
    model = Model(kind, noise, dtype=torch.float64)
    names, values = zip(*model.named_parameters(), strict=True)

    def loss(x, *values):
        return seeded(functional_call, model, dict(zip(names, values, strict=True)), x)

    x = torch.randn(2, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(loss, (x, *values), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(kind, dtype):
    model, x = Model(kind), torch.randn(2, 9, 2)
    with torch.autocast("cpu", dtype):
        output, state = model.rnn(x)
        assert model.rnn(output[..., :2], state)[0].dtype == dtype
        loss = seeded(model, x)
    assert_close(loss, seeded(model, x), atol=0.1, rtol=0.02)
    loss.backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


@pytest.mark.parametrize("whole", [False, True])
def test_compile(kind, whole):
    torch.compiler.reset()
    model, x = Model(kind, layers=1), torch.randn(2, 2, 2)
    with torch._dynamo.config.patch(allow_rnn=whole):
        compiled = torch.compile(model, backend="aot_eager", fullgraph=whole)
        found, expected = seeded(compiled, x), seeded(model, x)
        assert compiled(x) != compiled(x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, model.parameters()) for loss in (found, expected)))


def test_copies_keep_weights_and_learned_rates(kind):
    model, x, file = Model(kind), torch.randn(2, 3, 2), io.BytesIO()
    nn.init.zeros_(model.rnn.p_logit_hh_l0)
    loaded = Model(kind)
    loaded.load_state_dict(model.state_dict())
    torch.save(model, file)
    file.seek(0)
    for other in copy.deepcopy(model), loaded, torch.load(file, weights_only=False):
        assert seeded(other, x) == seeded(model, x)
        assert dropout_rates(other)["rnn.weight_hh_l0"] == 0.5


def test_a_learned_rate_outlives_torchs_state_dict_and_a_reset(kind):
    layer = kind(2, 3, dropout=0.25, noise="concrete")
    layer.load_state_dict(getattr(nn, layer.mode)(2, 3).state_dict())
    layer.reset_parameters()
    assert list(dropout_rates(layer).values()) == pytest.approx([0.25, 0.25])


@pytest.mark.parametrize("noise", ["bernoulli", "concrete", "gaussian"])
def test_every_tensor_is_made_on_the_device(kind, noise):
    # Mixing the meta device with the CPU fails, as mixing CUDA with it does.
    for model in Model(kind, noise, device="meta"), Model(kind, noise).to("meta"):
        assert model(torch.empty(2, 3, 2, device="meta")).is_meta
