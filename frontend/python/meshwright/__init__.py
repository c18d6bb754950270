"""Write a model for one device, mark how a few tensors are split, and train it on many.

See docs/python.md.
"""

from meshwright import amp, nn, optim
from meshwright._arrays import (
    bfloat16,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
)
from meshwright._arrays import bool_ as bool
from meshwright._autograd import (
    enable_grad,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    laplacian,
    no_grad,
    stop_gradient,
    vjp,
)
from meshwright._collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    axis_index,
    axis_size,
    get_rank,
    get_world_size,
    reduce_scatter,
    ring_shift,
)
from meshwright._composites import cdist, cross, cumprod
from meshwright._creation import (
    arange,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    zeros,
    zeros_like,
)
from meshwright._data import DataLoader, TensorDataset, shard_dataloader
from meshwright._elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    clamp,
    cos,
    cosh,
    div,
    eq,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    floor_divide,
    fmod,
    frac,
    ge,
    gt,
    hypot,
    isfinite,
    isinf,
    isnan,
    le,
    lerp,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    masked_fill,
    maximum,
    minimum,
    mul,
    ne,
    neg,
    pow,
    reciprocal,
    relu,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    sub,
    tan,
    tanh,
    trunc,
    where,
    xlogy,
)
from meshwright._errors import CompilerWarning, Error
from meshwright._function import Function, function, run
from meshwright._indexing import (
    gather,
    index_add,
    index_copy,
    index_put,
    index_select,
    scatter,
    scatter_add,
    take_along_dim,
)
from meshwright._local_map import local_map
from meshwright._mesh import ProcessMesh, get_mesh, set_mesh
from meshwright._native import version as __version__
from meshwright._options import Zero
from meshwright._pipeline import Pipeline
from meshwright._pipeline_trainer import PipelineTrainer
from meshwright._placements import Partial, Placement, ReduceType, Replicate, Shard
from meshwright._reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    argsort,
    cumsum,
    diagonal,
    dot,
    einsum,
    log_softmax,
    logsumexp,
    matmul,
    max,
    mean,
    min,
    norm,
    outer,
    prod,
    softmax,
    sort,
    std,
    sum,
    topk,
    trace,
    var,
)
from meshwright._schedule_picture import draw_schedule
from meshwright._shapes import (
    broadcast_tensors,
    cat,
    chunk,
    expand,
    flatten,
    flip,
    meshgrid,
    movedim,
    narrow,
    permute,
    repeat_interleave,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    tile,
    transpose,
    tril,
    triu,
    unbind,
    unflatten,
    unsqueeze,
)
from meshwright._sharded_state import ShardedWeight
from meshwright._sharding import reshard, shard_tensor
from meshwright._sharding_picture import draw_sharding
from meshwright._starts import manual_seed
from meshwright._state import Buffer, Parameter
from meshwright._tensor import Tensor
from meshwright._torch import from_torch
from meshwright._tracing import as_tensor, cast
from meshwright._trainer import Trainer

# The names that Paddle, NumPy and PyTorch also have for these.
clip = clamp
mm = bmm = matmul
moveaxis = movedim
broadcast_to = expand
take_along_axis = take_along_dim
multiply = mul
subtract = sub
divide = div
concat = concatenate = cat
expand_dims = unsqueeze
equal = eq
not_equal = ne
greater_than = gt
less_than = lt
greater_equal = ge
less_equal = le
tensor = to_tensor = as_tensor
seed = manual_seed
detach = stop_gradient

# fmt: off
__all__ = [  # noqa: RUF022
    "Buffer", "CompilerWarning", "DataLoader", "Error", "Function", "Parameter", "Partial",
    "Pipeline", "PipelineTrainer", "Placement", "ProcessMesh", "ReduceType", "Replicate", "Shard",
    "ShardedWeight", "Tensor", "TensorDataset", "Trainer", "Zero", "__version__", "abs", "acos",
    "acosh", "add", "all", "all_gather", "all_reduce", "all_to_all", "amax", "amin", "amp", "any",
    "arange", "argmax", "argmin", "argsort", "as_tensor", "asin", "asinh", "atan", "atan2", "atanh",
    "axis_index", "axis_size", "bfloat16", "bmm", "bool", "broadcast_tensors", "broadcast_to",
    "cast", "cat", "cdist", "ceil", "chunk", "clamp", "clip", "concat", "concatenate", "cos",
    "cosh", "cross", "cumprod", "cumsum", "detach", "diagonal", "div", "divide", "dot",
    "draw_schedule", "draw_sharding", "einsum",
    "enable_grad", "eq", "equal", "erf", "erfc", "exp", "expand", "expand_dims", "expm1", "eye",
    "flatten", "flip", "float16", "float32", "float64", "floor", "floor_divide", "fmod", "frac",
    "from_torch", "full", "full_like", "function", "gather", "ge", "get_default_dtype", "get_mesh",
    "get_rank", "get_world_size", "grad", "greater_equal", "greater_than", "gt", "hessian", "hvp",
    "hypot", "index_add", "index_copy", "index_put", "index_select", "int16", "int32", "int64",
    "int8", "isfinite", "isinf", "isnan", "jacobian", "jvp", "laplacian", "le", "lerp",
    "less_equal", "less_than", "linspace", "local_map", "log", "log10", "log1p", "log2",
    "log_softmax", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logsumexp", "lt", "manual_seed", "masked_fill", "matmul", "max", "maximum", "mean", "meshgrid",
    "min", "minimum", "mm", "moveaxis", "movedim", "mul", "multiply", "narrow", "ne", "neg", "nn",
    "no_grad", "norm", "not_equal", "ones", "ones_like", "optim", "outer", "permute", "pow", "prod",
    "rand", "rand_like", "randint", "randn", "randn_like", "reciprocal", "reduce_scatter", "relu",
    "remainder", "repeat_interleave", "reshape", "reshard", "ring_shift", "roll", "round", "rsqrt",
    "run", "scatter", "scatter_add", "seed", "set_default_dtype", "set_mesh", "shard_dataloader",
    "shard_tensor", "sigmoid", "sign", "sin", "sinh", "softmax", "sort", "split", "sqrt", "square",
    "squeeze", "stack", "std", "stop_gradient", "sub", "subtract", "sum", "swapaxes",
    "take_along_axis", "take_along_dim", "tan", "tanh", "tensor", "tile", "to_tensor", "topk",
    "trace", "transpose", "tril", "triu", "trunc", "unbind", "unflatten", "unsqueeze", "var", "vjp",
    "where", "xlogy", "zeros", "zeros_like",
]
# fmt: on
