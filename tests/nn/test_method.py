"""The dense layer, the masks, the objective and the moments, against values worked out by hand."""

import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from demur.nn import StochasticLinear, StochasticLSTM, binary_moments, draw_masks, penalty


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
    moments = binary_moments(torch.tensor([math.log(1 / 4), math.log(3 / 2)]))  # 0.2 and 0.6
    assert_close(torch.stack(moments), torch.tensor([0.4, 0.2, 0.04]))


def test_the_variances_add_up_at_extreme_logits_too():
    logits = torch.cat(
        [5 * torch.randn(64, 9), torch.full((64, 1), 30), torch.full((64, 1), -30)], 1
    )
    mean, aleatoric, epistemic = binary_moments(logits.double())
    assert_close(aleatoric + epistemic, mean * (1 - mean), atol=1e-12, rtol=0)


def test_the_layers_load_nothing_of_the_service():
    code = "import sys, demur.nn; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "pydantic", "demur.risk", "demur.stays"} & set(modules)
