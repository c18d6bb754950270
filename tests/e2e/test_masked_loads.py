"""A vector at the end of a row reads only its own elements, wherever a pad begins and ends."""

import itertools

import numpy as np
import pytest


@pytest.mark.parametrize(
    "lengths", [(14,), pytest.param(range(9, 25), marks=pytest.mark.full)], ids=["one", "many"]
)
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_a_pad_has_zeros_in_the_last_lanes(workspace, lengths, element, dtype):
    lines, inputs, expected = [], {}, {}
    for length, above, left, right in itertools.product(lengths, (0, 1), (0, 4), (1, 2, 4)):
        name = f"v{len(inputs)}"
        x = inputs[name] = np.arange(1, 2 * (length - left - right) + 1, dtype=dtype).reshape(2, -1)
        expected[name] = np.pad(x, ((above, 0), (left, right)))
        small, large = (f"tensor<{a.shape[0]}x{a.shape[1]}x{element}>" for a in (x, expected[name]))
        lines.append(f"""
          %{name} = nn.input "{name}" : {small}
          %p{name} = nn.pad %{name} from [{above}, {left}] by [1, 1] : {small} -> {large}
          nn.output "{name}" %p{name} : {large}""")
    outputs = workspace.run_mlir(f"func.func @main() {{{''.join(lines)}\n return }}", inputs)
    for name, wanted in expected.items():
        np.testing.assert_array_equal(outputs[name], wanted)
