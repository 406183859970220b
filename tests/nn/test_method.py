"""The dense layer, the masks, the objective and the moments, against values worked out by hand."""

import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from demur.nn import (
    StochasticLinear,
    StochasticLSTM,
    StochasticMask,
    draw_masks,
    dropout_rates,
    fit_temperature,
    likelihood_loss,
    log_likelihood,
    moments,
    penalty,
)
from demur.nn.noise import mask_from


def dense(weight, p):
    layer = StochasticLinear(len(weight[0]), len(weight), dropout=p)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.ones(len(weight))})
    return layer


def test_the_dense_mask_holds_over_time():
    masks = {"weight": torch.tensor([[[2.0, 0.0]], [[0.0, 2.0]]])}
    output = dense([[1.0, 10.0]], 0.5)(torch.ones(2, 3, 2), masks=masks)
    assert output[:, :, 0].tolist() == [[3, 3, 3], [21, 21, 21]]


def test_a_mask_drops_its_share_and_has_a_mean_of_one():
    mask = draw_masks(StochasticLinear(100, 1, dropout=0.2), 1000)["weight"]
    assert mask.unique().tolist() == [0, 1.25]
    assert mask.mean().item() == pytest.approx(1, abs=0.01)


def test_stratified_masks_drop_each_unit_in_its_exact_share():
    masks = draw_masks(StochasticLSTM(9, 5, dropout=0.25), 64, stratified=True)
    assert {count for z in masks.values() for count in (z == 0).sum(0).flatten().tolist()} == {16}


def test_the_penalty_of_a_dense_layer():
    # (0.5 * 25 / 0.5 + 2 * 2 * log 0.5) / 10
    assert penalty(dense([[3.0, 4.0]], 0.5), 10).item() == pytest.approx(2.2227411)


def test_the_penalty_of_an_lstm_counts_eight_masks_and_no_bias():
    lstm = StochasticLSTM(3, 2, dropout=0.2)
    torch.nn.init.ones_(lstm.weight_ih_l0)
    torch.nn.init.constant_(lstm.weight_hh_l0, 2)
    torch.nn.init.constant_(lstm.bias_ih_l0, 99)
    # (0.5 * (24 + 64) / 0.8 + 2 * (12 + 8) * -0.5004024) / 100
    assert penalty(lstm, 100).item() == pytest.approx(0.349839)


def test_the_split_of_the_variance():
    split = moments(torch.tensor([math.log(1 / 4), math.log(3 / 2)]), "binary")  # 0.2 and 0.6
    assert_close(torch.stack(split), torch.tensor([0.4, 0.2, 0.04]))


def test_the_variances_add_up_at_extreme_logits_too():
    logits = torch.cat(
        [5 * torch.randn(64, 9), torch.full((64, 1), 30), torch.full((64, 1), -30)], 1
    )
    mean, aleatoric, epistemic = moments(logits.double(), "binary")
    assert_close(aleatoric + epistemic, mean * (1 - mean), atol=1e-12, rtol=0)


def test_a_time_first_dense_mask_holds_over_time_too():
    output = StochasticLinear(50, 1, dropout=0.5, batch_first=False)(torch.ones(3, 2, 50))[:, :, 0]
    assert_close(output, output[0].expand(3, 2))
    assert output[0, 0] != output[0, 1]


def test_a_mask_drops_whole_channels_and_counts_the_layer_it_feeds():
    convolution = torch.nn.Conv2d(40, 1, 2)
    torch.nn.init.ones_(convolution.weight)
    mask = StochasticMask(40, 0.5, dim=1, feeds=convolution)
    output = mask(torch.ones(2, 40, 3, 3))
    assert torch.equal(output, output[:, :, :1, :1].expand_as(output))
    assert output.unique().tolist() == [0, 2]
    assert not list(mask.parameters())
    # (0.5 * 160 / 0.5 + 2 * 40 * log 0.5) / 10
    assert penalty(mask, 10).item() == pytest.approx(10.454823)


def test_the_concrete_and_gaussian_masks():
    # logit 0.2 + logit 0.8 = 0, and the normal quantile of 0.8413 is 1
    assert mask_from(torch.tensor(0.8), 0.2, "concrete").item() == pytest.approx(0.625, abs=1e-5)
    assert mask_from(torch.tensor(0.8413447), 0.2, "gaussian").item() == pytest.approx(1.5)
    for noise, variance in ("concrete", 0.22), ("gaussian", 0.25):
        mask = draw_masks(StochasticLinear(100, 1, dropout=0.2, noise=noise), 1000)["weight"]
        assert [mask.mean().item(), mask.var().item()] == pytest.approx([1, variance], abs=0.012)


def test_tied_masks_have_a_quarter_of_the_entropy_and_gaussian_ones_none():
    def entropy(**options):
        return penalty(StochasticLSTM(3, 2, dropout=0.5, **options), 1, weight_scale=0).item()

    assert entropy(noise="concrete") == pytest.approx(-40 * math.log(2))
    assert entropy(noise="concrete", tied=True) == pytest.approx(-10 * math.log(2))
    assert entropy(noise="gaussian") == 0


def test_the_penalty_reaches_the_weights_and_the_rate_but_no_bias():
    layer = StochasticLinear(3, 2, dropout=0.2, noise="concrete")
    penalty(layer, 10).backward()
    assert_close(layer.weight.grad, layer.weight.detach() / 8)
    assert layer.p_logit.grad != 0
    assert layer.bias.grad is None


def test_a_learned_rate_falls_with_more_data():
    def fitted(n):
        x = torch.randn(n, 8)
        y = x.sum(dim=1) + torch.randn(n)
        layer = StochasticLinear(8, 2, noise="concrete")
        optimizer = torch.optim.Adam(layer.parameters(), 0.03)
        for _ in range(400):
            optimizer.zero_grad()
            (likelihood_loss(layer(x), y, "regression") + penalty(layer, n)).backward()
            optimizer.step()
        return dropout_rates(layer)["weight"]

    few, many = fitted(20), fitted(2000)
    assert few > 0.02
    assert many < few / 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("noise", ["bernoulli", "concrete", "gaussian"])
@pytest.mark.parametrize("logit", [-30, 30])
@pytest.mark.parametrize("u", [0.0, 1.0])
def test_extremes_give_a_finite_loss_and_gradients(monkeypatch, dtype, noise, logit, u):
    layer = StochasticLinear(4, 1, dropout=0.3, noise=noise, dtype=dtype)
    for name, parameter in layer.named_parameters():
        if name != "weight":  # the output's logit, and the rate's
            torch.nn.init.constant_(parameter, logit)
    monkeypatch.setattr(torch, "rand", lambda shape, **_: torch.full(shape, u))
    output = layer(torch.randn(2, 4, dtype=dtype))
    loss = likelihood_loss(output, torch.tensor([0, 1]), "binary") + penalty(layer, 20)
    loss.backward()
    assert all(value.isfinite().all() for value in [loss, *(p.grad for p in layer.parameters())])


def test_the_moments_of_each_task():
    draws = torch.tensor([[[0.2, 0.3, 0.5]], [[0.6, 0.3, 0.1]]])
    expected = torch.tensor([[[0.4, 0.3, 0.3]], [[0.2, 0.21, 0.17]], [[0.04, 0, 0.04]]])
    assert_close(torch.stack(moments(draws.log(), "multiclass")), expected)
    assert_close(torch.stack(moments(draws.logit(), "multilabel")), expected)
    draws = torch.tensor([[[1, math.log(2)]], [[5, math.log(4)]]])
    assert torch.cat(moments(draws, "regression")).flatten().tolist() == pytest.approx([3, 3, 4])
    wider = moments(draws, "regression", temperature=2)
    assert torch.cat(wider).flatten().tolist() == pytest.approx([3, 12, 16])


def test_the_likelihoods_of_each_task():
    q = torch.tensor([[[0.2, 0.8]], [[0.6, 0.4]]])
    for draws, target, task, chance in (
        (q.logit()[..., :1], [1], "binary", 0.4),
        (q.logit()[..., 0], [[0]], "binary", 0.6),
        (q.log(), [1], "multiclass", 0.6),
        (q.logit(), [[1, 0]], "multilabel", (0.2 * 0.2 + 0.6 * 0.6) / 2),
        (torch.tensor([[[1, math.log(4)]]]), [3.0], "regression", 0.1209854),
    ):
        found = log_likelihood(draws, torch.tensor(target), task)
        assert found.exp().tolist() == pytest.approx([chance])
    loss = likelihood_loss(torch.tensor([[1, math.log(4)]]), torch.tensor([3.0]), "regression")
    assert loss.item() == pytest.approx((math.log(4) + 1) / 2)
    with pytest.raises(ValueError, match="target's shape"):
        likelihood_loss(torch.zeros(3, 2), torch.zeros(3, 2), "regression")


def test_the_temperature_undoes_overconfidence():
    z = 2 * torch.randn(20_000)
    found = fit_temperature(3 * z[None], torch.bernoulli(z.sigmoid()), "binary")
    assert found == pytest.approx(3, rel=0.05)
    assert fit_temperature(torch.zeros(1, len(z), 2), z, "regression") == pytest.approx(2, rel=0.02)


def test_the_layers_load_nothing_of_the_service():
    code = "import sys, demur.nn; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "pydantic", "demur.risk", "demur.stays"} & set(modules)
