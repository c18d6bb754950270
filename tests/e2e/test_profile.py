"""dist-run --profile, and inputs that are read where they lie."""

import json

import numpy as np
import pytest

from test_launchers import Launched, mpirun

ROWS, WIDTH, OUTPUTS = 48, 40, 24
MODEL = f"""func.func @main() {{
  %x = nn.input "x" : tensor<{ROWS}x{WIDTH}xf32>
  %w = nn.parameter "w" init(dense<0.01> : tensor<{WIDTH}x{OUTPUTS}xf32>) : tensor<{WIDTH}x{OUTPUTS}xf32>
  %z = nn.dot "bi,io->bo" %x, %w : tensor<{ROWS}x{WIDTH}xf32>, tensor<{WIDTH}x{OUTPUTS}xf32> -> tensor<{ROWS}x{OUTPUTS}xf32>
  %h = nn.tanh %z : tensor<{ROWS}x{OUTPUTS}xf32>
  %loss = nn.reduce sum %h over [0, 1] : tensor<{ROWS}x{OUTPUTS}xf32> -> tensor<f32>
  nn.minimize %loss "sgd {{ lr: 0.01 }}" : tensor<f32>
  return
}}"""  # noqa: E501
DATA = {"x": np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)}
PLAN = 'mesh: "dp=2" shard { match: "x" spec: "dp" }'


def profiled(workspace, program, *flags):
    """The text, and the classes of the JSON file."""
    path = workspace.new_path("profile", ".json")
    arguments = ("--data", workspace.write_tensors(DATA), "--profile", "--profile-json", path)
    text = workspace.tool("dist-run", program, *arguments, *flags)
    return text, json.loads(path.read_text())["classes"]


def check_profile(workspace):
    model = workspace.write("model", ".mlir", MODEL)
    program = workspace.compile(model, PLAN)
    text, (profile,) = profiled(workspace, program, "--steps", 3)
    assert text.count("Profile of ranks 0, 1") == 1
    assert (profile["ranks"], profile["steps"]) == ([0, 1], 2)
    rows = profile["instructions"]
    for parts in (rows, profile["kinds"]):
        assert sum(part["ms"] for part in parts) == pytest.approx(profile["total"]["ms"])
    assert {"input", "matmul", "kernel", "start", "wait"} <= {row["kind"] for row in rows}

    (forward,) = (row for row in rows if f"NN {ROWS // 2}x{OUTPUTS}x{WIDTH}" in row["name"])
    product = 2 * (ROWS // 2) * WIDTH * OUTPUTS
    # It may include the tanh.
    assert product <= forward["flops"] < 2 * product
    assert forward["arithmetic_limit_ms"] + forward["memory_limit_ms"] > 0
    assert forward["calls"] == 1
    assert forward["locations"][0].startswith(f"{model}:4:")
    assert f"  {model.name}:" in text
    assert any("tanh" in row["name"] for row in rows)
    assert profile["flops_per_second"]["float32"] > 0
    return program


def test_a_profile_accounts_for_the_step(workspace):
    program = check_profile(workspace)
    text, (profile,) = profiled(workspace, program, "--eval")
    assert "in the first step" in text
    assert sum(row["calls"] for row in profile["instructions"] if row["kind"] == "matmul") == 1
    workspace.refused("dist-run", program, "--profile", "--steps", 0, mentions=["--steps is 0"])
    workspace.refused("dist-run", program, "--profile-json", program, mentions=["are both"])


def test_a_profile_under_mpirun(workspace):
    check_profile(Launched(workspace, *mpirun(2)))


def test_a_profile_on_the_gpu(gpu):
    check_profile(gpu)


# Large enough to be read from the data's file, and to be aligned for a GPU.
BATCH, FEATURES, MICRO_BATCHES = 16, 4096, 4
LINEAR = f"""func.func @main() {{
  %x = nn.input "x" : tensor<{BATCH}x{FEATURES}xf32>
  %w = nn.parameter "w" init(dense<0.0> : tensor<{FEATURES}x2xf32>) : tensor<{FEATURES}x2xf32>
  %z = nn.dot "bi,io->bo" %x, %w : tensor<{BATCH}x{FEATURES}xf32>, tensor<{FEATURES}x2xf32> -> tensor<{BATCH}x2xf32>
  %h = nn.exp %z : tensor<{BATCH}x2xf32>
  %loss = nn.reduce sum %h over [0, 1] : tensor<{BATCH}x2xf32> -> tensor<f32>
  nn.minimize %loss "sgd {{ lr: 0.0001 }}" : tensor<f32>
  return
}}"""  # noqa: E501


def check_inputs_in_place(workspace, files, features=FEATURES, layout=""):
    """Forty rows make two batches that lie in a piece, and a third that wraps around."""
    rows = np.random.default_rng(1).standard_normal((40, features), np.float32)
    rows *= (FEATURES / features) ** 0.5
    expected = np.zeros((features, 2))
    for step in range(4):
        batch = rows.take(range(step * BATCH, (step + 1) * BATCH), 0, mode="wrap")
        expected -= 1e-4 * batch.T @ np.exp(batch @ expected)
    plan = f"pipeline {{ micro_batches: {MICRO_BATCHES} }}"
    model = workspace.write("model", ".mlir", LINEAR.replace(str(FEATURES), str(features)))
    program = workspace.compile(model, plan + layout)
    for split, kind in files:
        first, *rest = (
            workspace.write_tensors({"x": p.astype(kind)}) for p in np.split(rows, split)
        )
        flags = [word for path in rest for word in ("--data", path)]
        path = workspace.new_path("profile", ".json")
        run = workspace.train(program, first, *flags, "--profile-json", path, steps=4)
        np.testing.assert_allclose(run.parameters["w"], expected, atol=1e-7)
    (profile,) = json.loads(path.read_text())["classes"]
    assert not [row for row in profile["instructions"] if "dynamic_slice" in row["name"]]


def test_micro_batches_are_read_in_the_data_or_in_its_copy(workspace):
    check_inputs_in_place(workspace, [(1, np.float32), ([21], np.float32), (1, np.float64)])


def test_a_ranks_rows_of_each_micro_batch_are_read_apart(workspace):
    files = [(1, np.float32), ([21], np.float32), (1, np.float64)]
    check_inputs_in_place(workspace, files, 8 * FEATURES, PLAN)


def test_micro_batches_are_read_in_the_input_on_the_gpu(gpu):
    check_inputs_in_place(gpu, [(1, np.float32)])
