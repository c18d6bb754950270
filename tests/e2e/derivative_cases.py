"""A small use of each differentiable op, in float64, for test_derivatives.py.

In a case's text, `%a`, `%b`, ... are its inputs, `%y` is its result, and `<2x3>` is the float64
tensor type of that shape.
"""

from dataclasses import dataclass

from elementwise_ops import OPS


@dataclass(frozen=True)
class Case:
    text: str
    shapes: tuple[str, ...]
    result: str
    # The inputs are drawn from this range.
    low: float = -1.5
    high: float = 1.5


def elementwise(op, inputs=1, **bounds):
    operands = ", ".join(["%a", "%b", "%c"][:inputs])
    return Case(f"%y = nn.{op} {operands} : <5>", ("5",) * inputs, "5", **bounds)


def mapping(op, shapes, result):
    """A case of one op, whose types follow from the shapes."""
    types = ", ".join(f"<{shape}>" for shape in shapes)
    return Case(f"%y = {op} : {types} -> <{result}>", tuple(shapes), result)


def same_shape(op, shape):
    return Case(f"%y = {op} : <{shape}>", (shape,), shape)


ROWS = "%rows = nn.constant dense<[[2, 0], [2, 1]]> : tensor<2x2xi64>"
TAPS = "%taps = nn.constant dense<[[0, 2, 1], [2, 0, 0]]> : tensor<2x3xi32>"
WINDOW = "window [3] strides [2] dilations [1] padding [1]"
SLIDING = "strides [2, 1] dilations [1, 2] padding [1, 0]"
IMAGE, FILTERS, FEATURES = "2x4x4x4", "2x2x3x2", "2x2x2x2"
HEADS = ("2x3x2", "2x4x2", "2x4x3")

CASES = {
    **{name: elementwise(name, op.operands, low=op.low, high=op.high) for name, op in OPS.items()},
    "watch": elementwise("watch"),
    "fixed_power": Case("%p = nn.fill 4.0 : <5>\n%y = nn.pow %a, %p : <5>", ("5",), "5"),
    "convert": mapping("nn.convert %a", ["5"], "5"),
    "logic": Case(
        """%less = nn.compare lt %a, %b : <8>
        %more = nn.compare gt %a, %c : <8>
        %both = nn.and %less, %more : tensor<8xi1>
        %either = nn.or %less, %more : tensor<8xi1>
        %neither = nn.not %either : tensor<8xi1>
        %inner = nn.select %both, %a, %b : <8>
        %y = nn.select %neither, %c, %inner : <8>""",
        ("8", "8", "8"),
        "8",
    ),
    "noise": Case(
        """%counter = nn.iota : tensor<5xi64>
        %bits = nn.threefry %counter, %counter : tensor<5xi64>
        %noise = nn.sample normal %bits : tensor<5xi64> -> <5>
        %y = nn.mul %a, %noise : <5>""",
        ("5",),
        "5",
    ),
    "dropout": same_shape("nn.dropout %a rate 0.4", "12"),
    "reshape": mapping("nn.reshape %a", ["2x6"], "4x3"),
    "transpose": mapping("nn.transpose %a [2, 0, 1]", ["2x3x4"], "4x2x3"),
    "broadcast": mapping("nn.broadcast %a [1]", ["3"], "2x3x2"),
    "slice": mapping("nn.slice %a from [1, 4] by [1, -2]", ["3x5"], "2x3"),
    "pad": mapping("nn.pad %a from [1, 0] by [1, 2]", ["2x3"], "4x5"),
    "concat": mapping("nn.concat %a, %b along 1", ["2x3", "2x1"], "2x4"),
    "roll": same_shape("nn.roll %a by -2 along 1", "2x5"),
    "dot": mapping('nn.dot "bik,jbk->jbi" %a, %b', ["2x3x4", "2x2x4"], "2x2x3"),
    **{
        f"reduce_{kind}": mapping(f"nn.reduce {kind} %a over [0, 2]", ["2x3x2"], "3")
        for kind in ("sum", "max", "min", "prod")
    },
    "cumsum": same_shape("nn.cumsum %a along 1", "2x4"),
    "gather": Case(
        f"{ROWS}\n%y = nn.gather %a[%rows] along 1 : <2x3>, tensor<2x2xi64> -> <2x2x2>",
        ("2x3",),
        "2x2x2",
    ),
    "scatter_add": Case(
        f"""{ROWS}
        %y = nn.scatter_add %a at %rows along 1 {{batch_dims = 1}}
            : <2x2x2>, tensor<2x2xi64> -> <2x3x2>""",
        ("2x2x2",),
        "2x3x2",
    ),
    "softmax": same_shape("nn.softmax %a along 0", "3x2"),
    "log_softmax": same_shape("nn.log_softmax %a along 1", "2x3"),
    "layer_norm": same_shape("nn.layer_norm %a from 1 epsilon 1.0e-2", "2x2x3"),
    "rms_norm": same_shape("nn.rms_norm %a from 1 epsilon 1.0e-2", "2x4"),
    "attention": mapping(
        "nn.attention %a, %b, %c, %d scale 0.7 causal zero_nans", [*HEADS, "2x3x4"], "2x3x3"
    ),
    "cross_entropy": Case(
        """%labels = nn.constant dense<[2, -100, 0]> : tensor<3xi64>
        %y = nn.cross_entropy %a, %labels ignore -100 : <3x4>, tensor<3xi64> -> <3>""",
        ("3x4",),
        "3",
    ),
    "conv": mapping(f"nn.conv %a, %b {SLIDING}", [IMAGE, FILTERS], FEATURES),
    "conv_transpose": mapping(f"nn.conv_transpose %a, %b {SLIDING}", [FEATURES, FILTERS], IMAGE),
    "conv_weight": mapping(f"nn.conv_weight %a, %b {SLIDING}", [IMAGE, FEATURES], FILTERS),
    "window_sum": mapping(f"nn.window_sum %a {WINDOW}", ["2x6"], "2x3"),
    "window_spread": mapping(f"nn.window_spread %a {WINDOW}", ["2x3"], "2x6"),
    "window_pick": Case(
        f"""%taps = nn.window_argmax %a {WINDOW} : <2x6> -> tensor<2x3xi32>
        %y = nn.window_pick %a at %taps {WINDOW} : <2x6>, tensor<2x3xi32> -> <2x3>""",
        ("2x6",),
        "2x3",
    ),
    "window_place": Case(
        f"{TAPS}\n%y = nn.window_place %a at %taps {WINDOW} : <2x3>, tensor<2x3xi32> -> <2x6>",
        ("2x3",),
        "2x6",
    ),
}

# These run on two ranks.
MESH = "#dist.mesh<dp=2>"
SHARDED_CASES = {
    "shard": Case(f"%y = dist.shard %a : <3x4> to #dist.sharding<{MESH}, [dp]>", ("3x4",), "3x4"),
    "reshard": Case(
        f"""%rows = dist.reshard %a : <3x4> to #dist.sharding<{MESH}, [dp]>
        %parts = dist.reshard %rows : <3x4> to #dist.sharding<{MESH}, [], partial sum dp>
        %y = dist.reshard %parts : <3x4> to #dist.sharding<{MESH}, [_, dp]>""",
        ("3x4",),
        "3x4",
    ),
}
