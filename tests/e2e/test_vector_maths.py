"""The CPU's own sine, cosine and log1p are good to a few ulps everywhere."""

import numpy as np


def test_they_match_float64(workspace):
    random = np.random.default_rng(0)
    sizes = np.exp2(random.uniform(-140, 127, 20000))
    turns = np.pi / 2 * random.integers(1, 1 << 23, 20000)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, -1, -1.5, 2.0**22, -0.99999994]
    x = np.concatenate([sizes, -sizes, turns, random.normal(0, 3, 20000), edges]).astype(np.float32)
    tensor = f"tensor<{x.size}xf32>"
    lines = [
        f'%{name} = nn.{name} %x : {tensor}\nnn.output "{name}" %{name} : {tensor}\n'
        for name in ("sin", "cos", "log1p")
    ]
    text = f'func.func @main() {{\n%x = nn.input "x" : {tensor}\n{"".join(lines)}return }}'
    outputs = workspace.run_mlir(text, {"x": x})
    for name in ("sin", "cos", "log1p"):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x.astype(np.float64))
        np.testing.assert_allclose(outputs[name], expected, rtol=4e-7, atol=0, err_msg=name)
        assert (np.signbit(outputs[name]) == np.signbit(expected))[x == 0].all(), name
