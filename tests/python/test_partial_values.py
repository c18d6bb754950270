"""Small cases of partial values and uneven shards, with values that are known by hand."""

import numpy as np

import meshwright as mw

PAIR = mw.ProcessMesh([0, 1], dim_names=["dp"])
SQUARE = mw.ProcessMesh([[0, 1], [2, 3]], dim_names=["x", "y"])


def test_both_axes_of_a_partial_value_are_reduced():
    @mw.local_map(out_placements=[[mw.Partial(), mw.Partial()]], process_mesh=SQUARE)
    def rank_plus_one(ones):
        return ones * (1 + 2 * mw.axis_index("x") + mw.axis_index("y")).astype("float32")

    everyone = mw.local_map(
        lambda piece: piece[None, None], [[mw.Shard(0), mw.Shard(1)]], process_mesh=SQUARE
    )

    def model(ones):
        return everyone(mw.reshard(rank_plus_one(ones), SQUARE, [mw.Replicate(), mw.Shard(0)]))

    np.testing.assert_array_equal(
        mw.run(model, np.ones((8, 8), np.float32)), np.full((2, 2, 4, 8), 10)
    )


def test_a_constant_is_added_to_a_partial_sum_once():
    total = mw.run(lambda x: mw.shard_tensor(x, PAIR, "dp").sum() + 10, np.arange(10.0))
    assert total == 55


def test_a_mean_weighs_short_and_empty_shards_by_their_lengths():
    def mean_and_slopes(x):
        x = mw.shard_tensor(x, PAIR, "dp")
        mean = x.mean()
        return mean, mw.grad(mean, x)[0]

    for rows, expected in ((3, 5.5), (1, 1.5)):
        mean, slopes = mw.run(mean_and_slopes, np.arange(4.0 * rows).reshape(rows, 4))
        assert mean == expected
        np.testing.assert_array_equal(slopes, np.full((rows, 4), 1 / (4 * rows)))
