"""Derivatives of any order, with respect to any float tensor from which a value was computed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from meshwright._errors import error
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, active, as_tensor, call, call_all, moved_to

Tensors: TypeAlias = Tensor | Sequence[Tensor]
Outputs: TypeAlias = Tensors | Callable[..., Tensors]


def stop_gradient(x: TensorLike) -> Tensor:
    return as_tensor(x).detach()


@contextlib.contextmanager
def _recording(records: bool) -> Iterator[None]:
    at = active()
    with (
        moved_to(dataclasses.replace(at, records_gradients=records))
        if at
        else contextlib.nullcontext()
    ):
        yield


def no_grad() -> contextlib._GeneratorContextManager[None]:
    """No gradient flows through what is computed inside. It is also a decorator."""
    return _recording(False)


def enable_grad() -> contextlib._GeneratorContextManager[None]:
    return _recording(True)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _floats(values: Any, role: str) -> list[Tensor]:
    tensors = _listed(values)
    if not tensors:
        raise error(f"the list of {role}s is empty; give at least one")
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise error(
                f"an {role} of a derivative is a {type(tensor).__name__}; make it a tensor with "
                "to_tensor(), and compute the output from that tensor"
            )
        if not tensor.is_floating_point():
            raise error(
                f"cannot differentiate with an {role} of {tensor.dtype}; only floats have "
                "derivatives, so convert it with astype() and compute from the result"
            )
    return tensors


def _like(vectors: Any, tensors: list[Tensor], role: str) -> list[Tensor | None]:
    given = [None] * len(tensors) if vectors is None else _listed(vectors)
    if len(given) != len(tensors):
        raise error(f"expected {len(tensors)} {role}(s), and got {len(given)}")
    made = []
    for vector, tensor in zip(given, tensors, strict=True):
        made.append(None if vector is None else as_tensor(vector, tensor.dtype))
        if made[-1] is not None and made[-1].shape != tensor.shape:
            raise error(
                f"a {role} has the shape {list(made[-1].shape)}, and its tensor has "
                f"{list(tensor.shape)}; make them equal"
            )
    return made


def _directions(vectors: Any, inputs: list[Tensor]) -> list[Tensor]:
    return [
        tensor.new_ones(tensor.shape) if vector is None else vector
        for vector, tensor in zip(_like(vectors, inputs, "tangent"), inputs, strict=True)
    ]


def _shaped_like(model: Any, tensors: Sequence[Any]) -> Any:
    return tuple(tensors) if isinstance(model, tuple | list) else tensors[0]


def _evaluated(outputs: Any, inputs: Any) -> tuple[Any, list[Tensor]]:
    """A function is called on copies, so that what it captures is not differentiated."""
    if not callable(outputs):
        return outputs, _floats(inputs, "input")
    variables = [x.clone() for x in _floats([*map(as_tensor, _listed(inputs))], "input")]
    return outputs(*variables), variables


def _check_dependence(outputs: list[Tensor], inputs: list[Tensor]) -> None:
    """Each input must reach some output. Nothing uses this request, so it is never computed."""
    total = functools.reduce(operator.add, (output.sum() for output in outputs))
    call_all("grad", total, inputs, None, (True, False, 0))


def grad(
    outputs: Tensors,
    inputs: Tensors = (),
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = True,
    only_inputs: bool = True,
    allow_unused: bool = False,
) -> tuple[Tensor, ...]:
    """The gradients of the sum of `outputs`, each weighted by its entry in `grad_outputs`.

    Unlike in PyTorch and Paddle, `create_graph` is true by default: a derivative in a loss would
    otherwise be a constant, and silently train nothing. `allow_unused` gives zeros.
    """
    if callable(outputs):
        raise error("grad takes tensors, not a function; write grad(f(x), x), or vjp(f, x)")
    targets, variables = _floats(outputs, "output"), _floats(inputs, "input")
    seeds = _like(grad_outputs, targets, "seed")
    if len(targets) > 1 and not allow_unused:
        _check_dependence(targets, variables)
    options = (bool(create_graph), bool(allow_unused) or len(targets) > 1, 0)
    terms = [
        call_all("grad", y, variables, seed, options)
        for y, seed in zip(targets, seeds, strict=True)
    ]
    return tuple(functools.reduce(operator.add, parts) for parts in zip(*terms, strict=True))


def vjp(
    outputs: Outputs,
    inputs: Any,
    v: Any = None,
    *,
    create_graph: bool = True,
    allow_unused: bool = False,
) -> Any:
    """`v` times the Jacobian. For a function, its outputs and that product."""
    results, variables = _evaluated(outputs, inputs)
    gradients = grad(results, variables, v, create_graph=create_graph, allow_unused=allow_unused)
    product = _shaped_like(inputs, gradients)
    return (results, product) if callable(outputs) else product


def jvp(
    outputs: Outputs,
    inputs: Any,
    v: Any = None,
    *,
    create_graph: bool = True,
    allow_unused: bool = False,
) -> Any:
    """The Jacobian times `v`, in forward mode. For a function, its outputs and that product."""
    results, variables = _evaluated(outputs, inputs)
    targets, tangents = _floats(results, "output"), _directions(v, variables)
    if len(targets) > 1 and not allow_unused:
        _check_dependence(targets, variables)
    options = (bool(create_graph), bool(allow_unused) or len(targets) > 1, 0)
    product = _shaped_like(results, [call("jvp", y, variables, tangents, options) for y in targets])
    return (results, product) if callable(outputs) else product


def _one(results: Any, name: str) -> Tensor:
    targets = _floats(results, "output")
    if len(targets) > 1:
        raise error(f"{name} takes one output; stack or add them first")
    return targets[0]


def hvp(
    outputs: Outputs,
    inputs: Any,
    v: Any = None,
    *,
    create_graph: bool = True,
    allow_unused: bool = False,
) -> Any:
    """The Hessian of the output's sum times `v`. For a function, its output and that product."""
    results, variables = _evaluated(outputs, inputs)
    if not allow_unused:
        _check_dependence([_one(results, "hvp")], variables)
    vectors, options = _directions(v, variables), (bool(create_graph), True, 0)
    product = _shaped_like(
        inputs, call_all("hvp", _one(results, "hvp"), variables, vectors, options)
    )
    return (results, product) if callable(outputs) else product


def _check_samples(output: Tensor, variable: Tensor, batch_dims: int) -> None:
    if isinstance(batch_dims, bool):
        raise error("the third argument is batch_dims, a number; give create_graph= by its name")
    in_range = 0 <= batch_dims <= min(output.ndim, variable.ndim)
    if not in_range or output.shape[:batch_dims] != variable.shape[:batch_dims]:
        raise error(
            f"with batch_dims={batch_dims}, that many leading dimensions must be the same in the "
            f"output, {list(output.shape)}, and the input, {list(variable.shape)}"
        )


def _per_sample(
    name: str, output: Tensor, variable: Tensor, options: tuple[bool, bool, int]
) -> Tensor:
    _check_samples(output, variable, options[2])
    return call(name, output, variable, options)


def jacobian(
    outputs: Outputs,
    inputs: Any,
    batch_dims: int = 0,
    *,
    create_graph: bool = True,
    allow_unused: bool = False,
) -> Any:
    """[batch..., output..., input...], or a tuple of those by output and then by input.

    The first `batch_dims` dimensions count samples, which the model must not mix.
    """
    results, variables = _evaluated(outputs, inputs)
    targets = _floats(results, "output")
    if len(targets) > 1 and not allow_unused:
        _check_dependence(targets, variables)
    options = (bool(create_graph), bool(allow_unused) or len(targets) > 1, batch_dims)
    rows = [[_per_sample("jacobian", y, x, options) for x in variables] for y in targets]
    return _shaped_like(results, [_shaped_like(inputs, row) for row in rows])


def hessian(
    outputs: Outputs,
    inputs: Any,
    batch_dims: int = 0,
    *,
    create_graph: bool = True,
    allow_unused: bool = False,
) -> Any:
    """[batch..., output..., input..., input...], or a tuple of rows of those for several inputs."""
    results, variables = _evaluated(outputs, inputs)
    output = _one(results, "hessian")
    if not isinstance(inputs, tuple | list):
        options = (bool(create_graph), bool(allow_unused), batch_dims)
        return _per_sample("hessian", output, variables[0], options)
    firsts = jacobian(output, variables, batch_dims, allow_unused=allow_unused)
    return jacobian(firsts, variables, batch_dims, create_graph=create_graph, allow_unused=True)


def laplacian(
    outputs: Outputs,
    inputs: Any,
    batch_dims: int = 0,
    *,
    create_graph: bool = True,
    allow_unused: bool = False,
) -> Tensor:
    """For each element of the output, the sum of its second derivatives by the inputs' elements."""
    results, variables = _evaluated(outputs, inputs)
    options = (bool(create_graph), bool(allow_unused), batch_dims)
    terms = [_per_sample("laplacian", _one(results, "laplacian"), x, options) for x in variables]
    return functools.reduce(operator.add, terms)
