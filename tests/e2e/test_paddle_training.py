"""Imported Paddle models train as they do in Paddle."""

import numpy as np
import pytest

import oracle
from paddle_cases import BATCH, SUFFIXES, prediction_of, save_with_paddle, stored

DP = 'mesh: "dp=4"  shard { match: "x" spec: "dp" }'
DP_TP = """mesh: "dp=2, tp=2"  shard { match: "x" spec: "dp" }
shard { match: "linear_0.w_0" spec: "_, tp" }"""
STAGES = 'mesh: "pp=2"  pipeline { axis: "pp" micro_batches: 2 }'
HEADS = """mesh: "dp=2, tp=2"  shard { match: "x" spec: "dp" }
shard { match: "linear_{0,1,2,4}.w_0" spec: "_, tp" }
shard { match: "linear_{3,5}.w_0" spec: "tp, _" }"""


@pytest.mark.parametrize(("version", "layout"), [("v3", ""), ("v3", STAGES), ("v2", DP_TP)])
def test_a_stored_model_trains_as_in_paddle(workspace, version, layout):
    case = stored(version, "small")
    case.assert_matches(case.train(workspace, layout))


def test_on_the_gpu(gpu):
    case = stored("v3", "small")
    case.assert_matches(case.train(gpu, DP_TP))


def test_gradients_that_the_model_takes(workspace):
    case = stored("v3", "slope")
    case.assert_matches(case.train(workspace, DP))


def test_batch_norm_of_eval_mode_stays_fixed_with_a_warning(workspace):
    case = stored("v3", "small_in_eval_mode")
    plan = workspace.write_plan(case.inputs())
    said = workspace.warnings("dist-import", case.prefix, "--plan", plan, "-o", "model.mlir")
    assert "model.train()" in said
    case.assert_matches(case.train(workspace, model="model.mlir"))


@pytest.mark.parametrize(("version", "name"), [("v3", "small"), ("v2", "dropout")])
def test_without_an_optimizer_it_infers(workspace, version, name):
    case = stored(version, name)
    run = workspace.run(workspace.compile(case.prefix, case.inputs()), case.data)
    oracle.assert_close(prediction_of(run), case.results["inference"], "the prediction")


@pytest.mark.parametrize("version", SUFFIXES)
def test_dropout_is_on_in_training_only(workspace, version):
    case = stored(version, "dropout")
    plan = workspace.write_plan(case.plan())
    assert "dropout" in workspace.warnings("dist-compile", case.prefix, "--plan", plan, "-o", "p")
    inferred = case.results["inference"]
    evaluated = prediction_of(workspace.run("p", case.data, "--eval"))
    oracle.assert_close(evaluated, inferred, "the prediction")
    dropped = prediction_of(workspace.run("p", case.data))
    kept = dropped != 0
    assert BATCH * 4 < kept.sum() < BATCH * 8
    np.testing.assert_allclose(dropped[kept], inferred[kept] / 0.75, rtol=1e-4)


MODELS = {
    "small": DP,
    "tied_chain": STAGES,
    "masked_loss": DP_TP,
    "embedding_mlp": DP_TP,
    "row_norms": DP_TP,
    "slope": DP_TP,
    "alexnet": STAGES,
    "lenet": DP_TP,
    "resnet18": DP_TP,
    "resnet50": DP,
    "mobilenet": DP,
    "encoder": HEADS,
    "causal_encoder": STAGES,
    "transformer": DP_TP,
    "norms": DP,
    "elementwise": DP,
    "shapes": DP,
    "layers": DP,
}


@pytest.mark.full
@pytest.mark.parametrize("version", SUFFIXES)
@pytest.mark.parametrize("name", MODELS)
def test_against_paddle(workspace, tmp_path_factory, name, version):
    case = save_with_paddle(version, tmp_path_factory.mktemp("paddle"), name)
    for layout in ("", MODELS[name]):
        case.assert_matches(case.train(workspace, layout))


@pytest.mark.full
def test_a_buffer_that_forward_updates(workspace, tmp_path_factory):
    case = save_with_paddle("v2", tmp_path_factory.mktemp("paddle"), "counter")
    case.assert_matches(case.train(workspace, DP))


@pytest.mark.full
def test_a_resnet_in_float32(workspace, tmp_path_factory):
    case = save_with_paddle("v3", tmp_path_factory.mktemp("paddle"), "resnet18_float32")
    case.assert_matches(case.train(workspace, DP_TP))
