"""The ways to name a Paddle model, its parameters' names, and files that are damaged."""

import json
import pickle
import random
import shutil

import pytest

from paddle_cases import STORED, SUFFIXES, stored

SIZES = 'input { name: "x" shape: [6, 2, 4, 4] }'


def copy_of(workspace, version):
    for file in (STORED / version).glob("small.[jp]*"):
        shutil.copy(file, workspace.folder)
    return workspace.folder / f"small{SUFFIXES[version]}"


def refused(workspace, *mentions, plan=SIZES):
    arguments = ("small", "--plan", workspace.write_plan(plan), "-o", "model.mlir")
    return workspace.refused("dist-import", *arguments, mentions=mentions)


@pytest.mark.parametrize("version", SUFFIXES)
def test_any_file_the_prefix_or_the_folder_names_the_model(workspace, version):
    names = [copy_of(workspace, version), "small", "small.pdiparams", "."]
    assert len({workspace.tool("dist-import", name, "--summary") for name in names}) == 1


def test_no_file_of_the_model_is_written_over(workspace):
    copy_of(workspace, "v3")
    flags = ("--plan", workspace.write_plan(SIZES), "-o")
    for tool, *outputs in (
        ("dist-compile", "program", "--report", "small.json"),
        ("dist-import", "small.pdiparams"),
    ):
        workspace.refused(tool, "small", *flags, *outputs, mentions=[outputs[-1], "destroy"])


def test_structured_names_serve_in_plans_and_merged_files(workspace):
    case = stored("v2", "small")
    run = case.train(workspace, 'freeze: "net.head.weight"')
    initial = case.group("initial")
    assert (run.parameters["linear_0.w_0"] == initial["linear_0.w_0"]).all()
    assert (run.parameters["net.blocks.0.weight"] == run.parameters["conv2d_0.w_0"]).all()
    assert (run.parameters["conv2d_0.w_0"] != initial["conv2d_0.w_0"]).any()


def test_without_the_info_file_it_warns_of_frozen_parameters(workspace):
    copy_of(workspace, "v2")
    (workspace.folder / "small.pdiparams.info").unlink()
    assert "`freeze`" in workspace.warnings("dist-import", "small", "--summary")


def test_an_info_file_that_names_code_is_refused(workspace):
    copy_of(workspace, "v2")
    (workspace.folder / "small.pdiparams.info").write_bytes(pickle.dumps({"a": print}, 2))
    refused(workspace, "small.pdiparams.info", "more than names and flags")


def test_dynamic_sizes_need_the_plan(workspace):
    copy_of(workspace, "v3")
    refused(workspace, 'input { name: "x" shape: [8, 2, 4, 4] }', '"y"', plan="seed: 1")
    refused(workspace, "[6, 2, 4, 5]", "[-1, 2, 4, 4]", plan=SIZES.replace("4]", "5]"))


def test_unknown_ops_are_listed_together(workspace):
    model = copy_of(workspace, "v3")
    model.write_text(model.read_text().replace("1.relu", "1.lstm").replace("1.pool2d", "1.nms"))
    refused(workspace, "(lstm) in Formula.Sequential.2", "(nms)", "docs/paddle.md")


def test_recurrent_layers_are_refused_before_their_weights_are_read(workspace):
    model = copy_of(workspace, "v3")
    model.write_text(model.read_text().replace("1.relu", "1.rnn").replace("linear_0.b_0", "a"))
    refused(workspace, "recurrent layers", "not supported")


def test_a_weight_that_a_hook_has_computed_gets_a_warning(workspace):
    model = copy_of(workspace, "v3")
    assert "weight_norm" not in workspace.warnings("dist-import", "small", "--summary")
    # The name keeps its place in the order of the weights.
    model.write_text(model.read_text().replace("conv2d_0.w_0", "eager_tmp_0"))
    warnings = workspace.warnings("dist-import", "small", "--summary")
    assert "'eager_tmp_0'" in warnings
    assert "weight_norm" in warnings


def test_a_model_that_was_saved_without_gradients(workspace):
    model = copy_of(workspace, "v3")
    document = json.loads(model.read_text())
    for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
        if op["#"] != "p":
            op["OA"] = json.loads(json.dumps(op["OA"]).replace("false", "true"))
    model.write_text(json.dumps(document))
    assert "paddle.no_grad()" in workspace.warnings("dist-import", "small", "--summary")


def test_weights_that_are_not_the_models(workspace):
    copy_of(workspace, "v3")
    weights = workspace.folder / "small.pdiparams"
    whole = weights.read_bytes()
    for contents, mentions in (
        (whole[:-1], ["truncated", "linear_0.w_0"]),
        (whole + b"1234", ["4 more bytes"]),
        ((STORED / "v3" / "dropout.pdiparams").read_bytes(), ["batch_norm2d_0.b_0", "[8]", "[4]"]),
        (b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
    ):
        weights.write_bytes(contents)
        refused(workspace, weights.name, *mentions)
    weights.unlink()
    refused(workspace, weights.name, "copy that too")


@pytest.mark.parametrize("rounds", [6, pytest.param(150, marks=pytest.mark.full)])
@pytest.mark.parametrize("suffix", [".json", ".pdmodel", ".pdiparams", ".pdiparams.info"])
def test_damage_never_crashes_it(workspace, suffix, rounds):
    copy_of(workspace, "v3" if suffix == ".json" else "v2")
    file = workspace.folder / f"small{suffix}"
    whole, generator = file.read_bytes(), random.Random(1)
    file.write_bytes(whole[: len(whole) // 2])
    refused(workspace, file.name, "truncated")
    # Changed numbers get past the parser, to the ops.
    places = [i for i, byte in enumerate(whole) if chr(byte).isdigit() or byte < 8]
    for _ in range(rounds):
        damaged = bytearray(whole)
        place = generator.choice(places)
        damaged[place] = generator.randrange(8) + (ord("0") if whole[place] >= 8 else 0)
        file.write_bytes(damaged)
        result = workspace._call("dist-import", ["small", "--summary"])
        assert result.returncode in (0, 1), f"byte {place}: {result.stderr}"
        assert result.returncode == 0 or "error" in result.stderr
