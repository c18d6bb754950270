"""The comparison accepts PyTorch's own float32 run, and rejects runs that are slightly wrong."""

import dataclasses

import numpy as np
import pytest
import torch

import oracle
from cases import OPTIMIZERS, build_case

KEY_BIAS = "blocks.0.k.bias"


def float32_and_reference(optimizer, **faults):
    case = build_case("gpt-uneven")
    return case.reference(optimizer, dtype=torch.float32, **faults), case.reference(optimizer)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_float32_rounding_is_accepted(optimizer):
    oracle.assert_matches(*float32_and_reference(OPTIMIZERS[optimizer]))


@pytest.mark.parametrize("scale", [0.5, 1.02, 2])
def test_wrong_gradient_scale_shows_in_the_updates_under_sgd(scale):
    run, reference = float32_and_reference(OPTIMIZERS["sgd"], gradient_scale=scale)
    with pytest.raises(AssertionError, match="the update of"):
        oracle.assert_parameters_match(run, reference)
    with pytest.raises(AssertionError, match="the loss of step 1"):
        oracle.assert_matches(run, reference)


def test_wrong_gradient_scale_shows_in_the_norm_under_adamw():
    run, reference = float32_and_reference(OPTIMIZERS["adamw"], gradient_scale=2)
    with pytest.raises(AssertionError, match=r"grad_norm of step 0|the loss of step"):
        oracle.assert_matches(run, reference)
    for line, wanted in zip(run.metrics, reference.metrics, strict=True):
        line["loss"] = wanted["loss"]
    with pytest.raises(AssertionError, match="grad_norm of step 0"):
        oracle.assert_matches(run, reference)


def test_only_adamw_exempts_a_zero_gradient():
    run, reference = float32_and_reference(OPTIMIZERS["adamw"])
    assert reference.zero_gradient == {KEY_BIAS, "blocks.1.k.bias"}
    run.parameters[KEY_BIAS] += 1e-5
    oracle.assert_matches(run, reference)

    run, reference = float32_and_reference(OPTIMIZERS["sgd"])
    run.parameters[KEY_BIAS] += 1e-5
    with pytest.raises(AssertionError, match=KEY_BIAS):
        oracle.assert_matches(run, reference)


def test_nan_and_missing_parameters_are_rejected():
    run, reference = float32_and_reference(OPTIMIZERS["sgd"])
    run.parameters["norm.bias"][0] = np.nan
    with pytest.raises(AssertionError, match=r"norm\.bias"):
        oracle.assert_matches(run, reference)
    del run.parameters["norm.bias"]
    with pytest.raises(AssertionError, match="missing"):
        oracle.assert_matches(run, reference)


def test_cosine_schedule_at_its_landmarks():
    optimizer = dataclasses.replace(OPTIMIZERS["cosine"], lr=1.0, cosine_steps=8, warmup=2)
    rates = [optimizer.lr_at(step) for step in (0, 1, 2, 4, 5, 8, 20)]
    assert rates == pytest.approx([0, 0.5, 1, 0.75, 0.5, 0, 0])
