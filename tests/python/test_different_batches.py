"""Processes that pass different data, where their ranks read the same part of it."""

import json

import pytest

from support import full, run_script

PRELUDE = """
    import json, sys
    import numpy as np
    import meshwright as mw

    rank, target, seen = mw.get_rank(), sys.argv[1], {}

    def attempt(name, call, *arguments, **keywords):
        try:
            seen[name] = np.asarray(call(*arguments, **keywords)).tolist()
        except mw.Error as failure:
            seen[name] = str(failure)
        with open(f"{rank}.json", "w") as file:
            json.dump(seen, file)

    def changed(array, index, ranks):
        copy = array.copy()
        copy[index] += rank in ranks
        return copy
"""


def outcomes(workspace, script, processes, target="cpu"):
    """What each attempt gave, which must be the same in all processes."""
    result = run_script(workspace, PRELUDE + script, target, processes=processes)
    assert result.returncode == 0, result.stderr
    first, *others = (
        json.loads((workspace.folder / f"{rank}.json").read_text()) for rank in range(processes)
    )
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize("kind", ["workspace", "gpu"])
def test_every_kind_of_call_is_refused_before_its_step(request, kind):
    script = """
    mesh = mw.ProcessMesh("tp=2")
    weight = mw.shard_tensor(mw.Parameter(np.zeros(2)), mesh, "tp")
    loss = lambda x, scale: (mw.shard_tensor(x, mesh, "_, _") * weight).sum() * scale
    trainer = mw.Trainer(loss, mw.optim.SGD(lr=1), target=target)
    x, many = np.ones((3, 2)), np.ones((6, 2))
    own = changed(x, 2, [1])
    attempt("train_batch", trainer.train_batch, own, 1.0)
    attempt("eval_batch", trainer.eval_batch, own, 1.0)
    attempt("gradients", trainer.gradients, own, 1.0)
    attempt("function", mw.function(loss, target=target), own, 1.0)
    attempt("float", trainer.train_batch, x, 1.0 + rank)
    attempt("train_steps", trainer.train_steps, changed(many, 5, [1]), 1.0, steps=9, batch_size=3)
    attempt("steps", lambda: trainer.steps)
    attempt("loss", trainer.train_batch, x, 1.0)
    attempt("weight", weight.numpy)
    """
    target = "cuda" if kind == "gpu" else "cpu"
    seen = outcomes(request.getfixturevalue(kind), script, 2, target)
    for call in ("train_batch", "eval_batch", "gradients", "function", "train_steps"):
        assert "rank 1 differs from rank 0 in the argument 'x'" in seen[call]
        assert "the same seed" in seen[call]
    assert "rank 1 differs from rank 0 in the argument 'scale'" in seen["float"]
    # Only the first batch of train_steps was taken, and each step takes 3 from each weight.
    assert (seen["steps"], seen["loss"], seen["weight"]) == (1, -18, [-6, -6])


@pytest.mark.parametrize("columns", [4, full(100_000)])
def test_only_the_parts_that_several_ranks_read_must_agree(workspace, columns):
    script = f"""
    mesh = mw.ProcessMesh("dp=2, tp=2")
    x = np.zeros((4, {columns}))
    total = lambda spec: mw.function(lambda x: mw.shard_tensor(x, mesh, spec).sum())
    by_rows, by_columns, whole = total("dp, _"), total("_, tp"), total("_, _")
    attempt("unread rows", by_rows, changed(x, 0, [2]))
    attempt("unread column", by_columns, changed(x, (..., 0), [1]))
    attempt("own blocks", total("dp, tp"), np.full_like(x, rank))
    attempt("rows alike", by_rows, np.full_like(x, rank // 2))
    attempt("first element", by_rows, changed(x, (2, 0), [3]))
    attempt("last element", by_columns, changed(x, (-1, -1), [3]))
    attempt("middle row", whole, changed(x, 1, [0]))
    attempt("all", whole, np.full_like(x, rank))
    attempt("no mesh", lambda: mw.run(lambda x: x + 1, float(rank)) - rank)
    """
    seen = outcomes(workspace, script, 4)
    assert (seen["unread rows"], seen["unread column"], seen["no mesh"]) == (0, 0, 1)
    assert (seen["own blocks"], seen["rows alike"]) == (6 * columns, 2 * columns)
    assert "rank 3 differs from rank 2 in" in seen["first element"]
    assert "rank 3 differs from rank 1 in" in seen["last element"]
    assert "rank 0 differs from ranks 1, 2, 3 in" in seen["middle row"]
    assert "ranks 1, 2, 3 differ from rank 0 in" in seen["all"]
