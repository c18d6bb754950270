"""The plan's less usual settings, on a model whose update has a closed form."""

import pytest

# The gradient of each parameter is 1.
SUM_OF_PARAMETERS = """
func.func @main() {
  %a = nn.parameter "a" init(dense<2.0> : tensor<f64>) : tensor<f64>
  %b = nn.parameter "b" init(dense<2.0> : tensor<f64>) : tensor<f64>
  %c = nn.parameter "c" init(dense<2.0> : tensor<f64>) : tensor<f64>
  %ab = nn.add %a, %b : tensor<f64>
  %loss = nn.add %ab, %c : tensor<f64>
  nn.output "loss" %loss : tensor<f64>
  return
}
"""


def train(workspace, plan, steps):
    program = workspace.compile(workspace.write("model", ".mlir", SUM_OF_PARAMETERS), plan)
    return workspace.train(program, {}, steps=steps)


def test_linear_schedule_with_a_floor(workspace):
    run = train(
        workspace, "optimizer { sgd { lr: 1 } linear { steps: 4 warmup: 2 min_lr: 0.2 } }", 6
    )
    rates = [0, 0.5, 1, 0.6, 0.2, 0.2]
    assert [line["lr"] for line in run.metrics] == pytest.approx(rates)
    assert run.parameters["a"] == pytest.approx(2 - sum(rates))


def test_nesterov_with_weight_decay(workspace):
    settings = "lr: 0.1 momentum: 0.5 weight_decay: 0.25 nesterov: true"
    run = train(workspace, f'freeze: "{{b,c}}" optimizer {{ sgd {{ {settings} }} }}', 2)
    # g = 1.5 and v = 1.5 give 1.775; then g = 1.44375 and v = 2.19375.
    expected = {"a": 1.775 - 0.1 * (1.44375 + 0.5 * 2.19375), "b": 2, "c": 2}
    assert {name: value.item() for name, value in run.parameters.items()} == pytest.approx(expected)


def test_memory_limit(workspace):
    model = workspace.write("model", ".mlir", SUM_OF_PARAMETERS)
    plan = workspace.write_plan("memory_gib: 1e-9")
    workspace.refused("dist-compile", model, "--plan", plan, "-o", "out", mentions=["memory_gib"])
