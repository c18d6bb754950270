"""Checkpoints across stops, layouts and precisions, and weights from elsewhere."""

import copy
import json
import random
import re

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import save_file

import oracle
from cases import OPTIMIZERS
from state_models import (
    assert_same_bits,
    saved_step,
    stack,
    stack_data,
    stack_plan,
    stack_weights,
    whole_state,
)

WIDTH, HIDDEN, ROWS = 7, 22, 8
DATA = stack_data(WIDTH, ROWS)
STAGE_3 = 'zero { axis: "dp" stage: 3 }\n'


def compiled(workspace, *layout, drawn=True, **options):
    model = workspace.write("model", ".mlir", stack(2, WIDTH, HIDDEN, ROWS, drawn))
    return workspace.compile(model, stack_plan(*layout, **options))


def moved(workspace, program, source):
    destination = workspace.new_path("checkpoint")
    workspace.tool("dist-run", program, "--load", source, "--steps", 0, "--save", destination)
    return destination


@pytest.mark.parametrize(
    ("kind", "mesh", "more"),
    [
        ("workspace", "pp=2, dp=2, tp=2", STAGE_3 + 'precision: "f16"'),
        ("gpu", "dp=2", STAGE_3 + 'precision: "bf16"'),
    ],
)
def test_stopping_changes_no_bit(request, kind, mesh, more):
    workspace = request.getfixturevalue(kind)
    program, steps = compiled(workspace, mesh, more), 3 if kind == "gpu" else 9
    unbroken, stopped = workspace.folder / "unbroken", workspace.folder / "stopped"
    whole = workspace.run(program, DATA, "--save-every", 1, steps=steps, save=unbroken)
    earlier = unbroken / f"checkpoint-{steps - 2}.json"
    resumed = workspace.run(program, DATA, "--load", earlier, steps=2, save=stopped)
    resumed.metrics[:0] = whole.metrics[:-2]
    oracle.assert_identical(resumed, whole)
    assert_same_bits(whole_state(workspace, stopped), whole_state(workspace, unbroken))
    assert len(list(unbroken.glob("*.json"))) == 3


def test_the_next_batch_does_not_depend_on_the_number_of_ranks(workspace):
    program, saved = compiled(workspace, "dp=4", "zero {}"), workspace.folder / "saved"
    workspace.run(program, DATA, steps=3, save=saved)
    expected = workspace.train(program, DATA, steps=4)
    for mesh in ("dp=2", "dp=8"):
        run = workspace.train(compiled(workspace, mesh, STAGE_3), DATA, "--load", saved, steps=1)
        assert np.array_equal(run.outputs["seen"], DATA["x"][3 * ROWS : 4 * ROWS])
        oracle.assert_losses_match(run.losses, expected.losses[3:])
        for name, value in expected.parameters.items():
            oracle.assert_close(run.parameters[name], value, name)


def random_layout(draws):
    sizes = {"pp": draws.choice([1, 2]), "dp": draws.choice([2, 3, 4]), "tp": draws.choice([1, 3])}
    mesh = ", ".join(f"{axis}={size}" for axis, size in sizes.items() if size > 1)
    partition = draws.choice(["even", "by-size", "in-order", "buckets", "padded"])
    group = "group_size: 2" * (sizes["dp"] == 4 and draws.random() < 0.5)
    zero = (
        f'zero {{ axis: "dp" stage: {draws.randrange(4)} partition: "{partition}" {group} '
        f"keep_whole: {draws.choice([0, 50])} bucket_mib: {draws.choice([0.0005, 1])} }}\n"
    )
    return mesh, zero, draws.choice(["tp, _", "_, tp", "(2, 11:tp), _", "tp{0, 21, 1}, _"])


@pytest.mark.parametrize(
    ("seed", "precision"),
    [
        (0, "bf16"),
        *(
            pytest.param(n, ("bf16", "f32", "f16")[n % 3], marks=pytest.mark.full)
            for n in (1, 2, 3, 4)
        ),
    ],
)
def test_state_moves_between_random_layouts_bit_for_bit(workspace, seed, precision):
    """Each layout also takes a step, which shows that it holds the state where its kernels look."""
    more, draws = f'precision: "{precision}"', random.Random(seed)
    single, checkpoint = compiled(workspace, "", more), workspace.folder / "first"
    workspace.run(single, DATA, steps=2, save=checkpoint)
    state = whole_state(workspace, checkpoint)
    expected = workspace.train(single, DATA, "--load", checkpoint, steps=1)
    for _ in range(4):
        mesh, zero, spec = random_layout(draws)
        program = compiled(workspace, mesh, zero + more, spec=spec)
        run = workspace.train(program, DATA, "--load", checkpoint, steps=1)
        tolerance = 1e-4 if precision == "f32" else 1e-2
        for name, value in expected.parameters.items():
            oracle.assert_close(run.parameters[name], value, name, tolerance)
        checkpoint = moved(workspace, program, checkpoint)
        assert_same_bits(whole_state(workspace, checkpoint), state)


def test_checkpoints_move_between_precisions(workspace):
    plain, first = compiled(workspace), workspace.folder / "first"
    weights = workspace.run(plain, DATA, steps=2, save=first).parameters
    scaled = compiled(workspace, "dp=2", STAGE_3 + 'precision: "f16"')
    assert workspace.run(scaled, DATA, "--load", first).metrics[0]["loss_scale"] == 65536
    half = moved(workspace, scaled, first)
    assert_same_bits(workspace.merge(half), weights)
    back = moved(workspace, plain, half)
    assert_same_bits(whole_state(workspace, back), whole_state(workspace, first))

    bare = "optimizer { adamw {} master_weights: false }\n"
    program = compiled(workspace, "tp=2", 'precision: "bf16"', optimizer=bare)
    workspace.tool("dist-ckpt", "merge", moved(workspace, program, half), "-o", "rounded")
    for name, value in safetensors.torch.load_file(workspace.folder / "rounded").items():
        assert torch.equal(value, torch.from_numpy(weights[name]).bfloat16())


def test_show_lists_each_piece(workspace):
    program = compiled(workspace, "dp=2, tp=2", 'zero { axis: "dp" partition: "padded" }')
    workspace.tool("dist-run", program, "--steps", 0, "--save", "saved")
    shown = workspace.tool("dist-ckpt", "show", "saved")
    # A block has 11 * 7 elements, which are padded to 128.
    assert re.findall(r"key=blocks.1.up.moment2_0 (.*) file=", shown) == [
        f"global_shape=[22, 7] local_shape=[11, 7] global_offset=[{row}, 0] flattened_range={cut}"
        for cut in ("[0, 64]", "[64, 77]")
        for row in (0, 11)
    ]
    assert "key=head global_shape=[7, 7] local_shape=[7, 7] global_offset=[0, 0] file" in shown


def test_hugging_faces_shards_are_initial_weights(workspace):
    weights, hub = stack_weights(2, WIDTH, HIDDEN), workspace.folder / "hub"
    stored = {name.replace("head", "embedding"): value for name, value in weights.items()}
    files = {name: f"model-0000{1 + n % 2}-of-00002.safetensors" for n, name in enumerate(stored)}
    hub.mkdir()
    for file in set(files.values()):
        save_file(
            {name: value for name, value in stored.items() if files[name] == file}, hub / file
        )
    index = hub / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": files}))

    program = compiled(workspace, "dp=2, tp=2", STAGE_3 + 'precision: "bf16"', drawn=False)
    for source in (hub, index):
        checkpoint = moved(workspace, program, source)
        assert saved_step(checkpoint) == 0
        assert_same_bits(workspace.merge(checkpoint), weights | stored)

    def refused(*mentions):
        workspace.refused("dist-run", program, "--load", hub, "--steps", 0, mentions=mentions)

    (hub / files["blocks.0.up"]).unlink()
    refused(files["blocks.0.up"], "'blocks.0.up'")
    for file, complaint in ((files["embedding"], "lacks it"), ("../w.safetensors", "beside it")):
        index.write_text(json.dumps({"weight_map": {"blocks.0.up": file}}))
        refused(complaint, "'blocks.0.up'")
    index.write_text("[")
    refused("weight_map")


def test_a_merged_file_loads_strictly_in_pytorch(workspace, exported):
    case = exported("gpt-uneven")
    plan = case.plan("dp=2, tp=2", OPTIMIZERS["sgd"]) + STAGE_3
    program = workspace.compile(case.onnx, plan)
    run = workspace.run(program, case.data, steps=3)
    workspace.run(program, case.data, steps=2, save=workspace.folder / "saved")
    workspace.tool("dist-ckpt", "merge", "saved", "-o", "merged")
    module = copy.deepcopy(case.module)
    module.load_state_dict(safetensors.torch.load_file(workspace.folder / "merged"))
    oracle.assert_losses_match(run.losses[2:], [oracle.forward(module, case.batches[2])])


def test_copies_of_a_tied_weight_must_agree_and_a_prefix_may_differ(workspace):
    text = stack(2, WIDTH, HIDDEN, ROWS).replace(
        '{nn.aliases = ["embedding"]} : tensor<7x7xf32>',
        ': tensor<7x7xf32>\n%twin = nn.parameter "embedding" : tensor<7x7xf32>',
    )
    text = text.replace("%x, %tied", "%x, %twin")
    untied = workspace.compile(workspace.write("model", ".mlir", text), stack_plan())
    tied, weights = compiled(workspace, "dp=2", STAGE_3), stack_weights(2, WIDTH, HIDDEN)
    weights["embedding"] = weights["head"].copy()
    file = workspace.write_tensors({f"m.{name}": value for name, value in weights.items()})
    assert "prefix 'm.'" in workspace.warnings("dist-run", tied, "--load", file, "--steps", 0)
    for source in (file, moved(workspace, untied, file)):
        assert_same_bits(workspace.merge(moved(workspace, tied, source)), weights)

    weights["embedding"][-1, -1] += 1
    file = workspace.write_tensors(weights)
    for source in (file, moved(workspace, untied, file)):
        complaint = ["'head' and 'embedding' differ"]
        workspace.refused("dist-run", tied, "--load", source, "--steps", 0, mentions=complaint)


def test_resuming_keeps_the_order_and_the_place_in_the_data(workspace):
    program, saved = compiled(workspace), workspace.folder / "saved"
    model = workspace.write("model", ".mlir", stack(2, WIDTH, HIDDEN, 5))
    smaller, data = workspace.compile(model, stack_plan()), workspace.write_tensors(DATA)
    order = np.concatenate(
        [workspace.run(program, data, "--shuffle", 3, steps=n).outputs["seen"] for n in (2, 3)]
    )
    workspace.run(program, data, "--shuffle", 3, save=saved)
    for start in (0, 5):
        run = workspace.run(smaller, data, "--load", saved, save=saved)
        assert np.array_equal(run.outputs["seen"], order[start : start + 5])
    flags = ("--data", data, "--load", saved / "checkpoint-3.json", "--shuffle", "none")
    notes = workspace.warnings("dist-run", program, *flags)
    assert "had --shuffle 3; in another order" in notes
    assert "took 18 rows in batches of 5" in notes


def test_evaluation_needs_no_optimizer_state(workspace):
    saved = workspace.folder / "saved"
    plain = compiled(workspace, optimizer="optimizer { sgd { lr: 0.001 } }")
    workspace.run(plain, DATA, save=saved)
    runs = [workspace.run(p, DATA, "--load", saved, "--eval") for p in (plain, compiled(workspace))]
    oracle.assert_losses_match(runs[0].losses, runs[1].losses)


def test_another_runs_checkpoints_are_not_pruned(workspace):
    program, saved = compiled(workspace), workspace.folder / "saved"
    flags = ("--data", workspace.write_tensors(DATA), "--save", saved, "--save-every", 1)
    flags += ("--keep", 2)

    def kept():
        manifests = (json.loads(path.read_text()) for path in saved.glob("*.json"))
        return sorted((manifest["generation"], manifest["step"]) for manifest in manifests)

    assert "note" not in workspace.warnings("dist-run", program, *flags, "--steps", 3)
    notes = workspace.warnings("dist-run", program, *flags, "--steps", 1)
    assert "steps 2, 3 of another run" in notes
    assert kept() == [(2, 2), (3, 3), (4, 1)]
    workspace.tool("dist-run", program, *flags, "--steps", 4, "--load", saved)
    assert kept() == [(2, 2), (3, 3), (7, 4), (8, 5)]
    assert len(list(saved.glob("*.safetensors"))) == 4
    assert saved_step(moved(workspace, program, saved / "checkpoint-2.save2.json")) == 2
