"""What a notebook displays, and the HTML report from Python."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import meshwright as mw
from manual import script_of
from meshwright import nn
from report_support import HOSTILE, Markup

SVG = "{http://www.w3.org/2000/svg}"
MESH = mw.ProcessMesh("dp=2, tp=3")


def parsed(thing):
    return ElementTree.fromstring(thing._repr_svg_())


def texts(thing):
    return [text.text for text in parsed(thing).iter(f"{SVG}text")]


def drawn_elements(thing, rank, matrix):
    """Those of `matrix` that are painted in the rank's colour."""
    root = parsed(thing)
    (cell,) = (r for r in root.iter(f"{SVG}rect") if r.get("data-rank") == str(rank))
    painted = np.zeros(matrix.shape, bool)
    for path in root.iter(f"{SVG}path"):
        if path.get("fill") == cell.get("fill"):
            for box in re.findall(r"M(\d+) (\d+)h(\d+)v(\d+)", path.get("d")):
                x, y, across, down = map(int, box)
                painted[y : y + down, x : x + across] = True
    return matrix[painted].tolist()


def rows_of(thing):
    """Each stage's calls as (name, left, right), from left to right."""
    rows = {}
    for box in parsed(thing).iter(f"{SVG}rect"):
        if (hint := box.find(f"{SVG}title")) is not None:
            name, stage = re.match(r"(\w+) on stage (\d+)", hint.text).groups()
            left = float(box.get("x"))
            rows.setdefault(int(stage), []).append((name, left, left + float(box.get("width"))))
    return [sorted(rows[stage], key=lambda call: call[1]) for stage in sorted(rows)]


def orders_of(thing):
    return [" ".join(name for name, *_ in row) for row in rows_of(thing)]


@pytest.mark.parametrize(
    ("shape", "matrix", "placements", "piece"),
    [
        ((5, 4), (5, 4), "dp, tp", lambda a, d, t: a[3 * d : 3 * d + 3, 2 * t : 2 * t + 2]),
        ((7,), (1, 7), "tp*dp", lambda a, d, t: a[2 * (2 * t + d) :][:2]),
        ((2, 4, 6), (8, 6), "_, dp, tp", lambda a, d, t: a[:, 2 * d :, 2 * t :][:, :2, :2]),
        (
            (12, 2),
            (12, 2),
            [mw.Replicate(), mw.Shard(0, split_factor=2)],
            lambda a, d, t: a.reshape(2, 3, 4)[:, t],
        ),
    ],
)
def test_a_rank_has_the_colour_of_its_elements(shape, matrix, placements, piece):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    picture = mw.draw_sharding(shape, MESH, placements)
    for rank in range(6):
        expected = piece(numbers, *divmod(rank, 3)).flatten().tolist()
        assert drawn_elements(picture, rank, numbers.reshape(matrix)) == expected


def test_marked_things_display_themselves():
    numbers = np.arange(12).reshape(6, 2)
    weight = nn.Parameter(np.zeros((6, 2), np.float32), name=HOSTILE + "\0")
    assert weight._repr_svg_() is None
    for thing in (weight, numbers):
        marked = mw.shard_tensor(thing, MESH, "tp")
        assert drawn_elements(marked, 4, numbers) == [4, 5, 6, 7]
    assert texts(weight)[0] == f"{HOSTILE}\ufffd [6, 2]"
    assert texts(MESH)[:7] == ["dp=2, tp=3", *"012345"]
    assert "partial over tp" in texts(mw.draw_sharding([4], MESH, [mw.Shard(0), mw.Partial()]))[0]


def test_a_large_mesh_and_fine_stripes_make_a_small_picture():
    picture = mw.draw_sharding([4096, 8192, 16], mw.ProcessMesh("dp=32, tp=8"), "_, dp, tp")
    assert len(picture.svg) < 500_000
    assert f"4096 x 8192, first {24 * 8192}" in texts(picture)


def test_a_trained_parameter_shows_its_inferred_layout_and_the_report_is_saved(tmp_path):
    mesh = mw.ProcessMesh("tp=2")
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    mw.shard_tensor(net[0].weight, mesh, "tp")

    def loss(x):
        return net(x).square().mean()

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=0.1))
    trainer.train_batch(np.ones((8, 3), np.float32))
    assert drawn_elements(net[2].weight, 1, np.arange(8).reshape(2, 4)) == [2, 3, 6, 7]

    trainer.save_report(tmp_path / "report.html")
    data = Markup(tmp_path / "report.html").data
    assert (data["title"], data["settings"]["trains"]) == ("loss", True)
    assert any(f"{__file__}:" in text for text in data["texts"])
    with pytest.raises(mw.Error, match=r"name an \.html file"):
        trainer.save_report(tmp_path / "report.json")


def test_a_function_saves_its_report(tmp_path):
    double = mw.function(lambda x: 2 * x)
    with pytest.raises(mw.Error, match="before the first call"):
        double.save_report(tmp_path / "report.html")
    double(np.ones(3, np.float32))
    double.save_report(tmp_path / "report.html")
    assert not Markup(tmp_path / "report.html").data["settings"]["trains"]


def test_a_schedule_is_drawn_in_its_order():
    picture = mw.draw_schedule(mw.Pipeline("pp", 4), stages=3)
    assert orders_of(picture) == [
        "F0 F1 F2 B0 F3 B1 B2 B3",
        "F0 F1 B0 F2 B1 F3 B2 B3",
        "F0 B0 F1 B1 F2 B2 F3 B3",
    ]
    # With F = B = W, a step lasts 3 (m + p - 1) calls of F.
    first, second, *_, last = rows_of(picture)[0]
    assert (last[2] - first[1]) / (second[1] - first[1]) == pytest.approx(3 * 6, abs=0.1)


@pytest.mark.parametrize(
    ("schedule", "kinds"),
    [("fthenb", "BF"), ("vpp", "BBFF"), ("zb-h1", "BFW"), ("zb-v", "BBFFWW"), ("auto", "BFW")],
)
def test_each_stage_has_every_call_once(schedule, kinds):
    for order in orders_of(mw.draw_schedule(mw.Pipeline("pp", 4, schedule), stages=2)):
        assert sorted(order.split()) == sorted(f"{kind}{n}" for kind in kinds for n in range(4))


def test_pipelines_display_themselves():
    table = ["F0 F1 B0 W0 B1 W1", "F0 B0 F1 B1 W0 W1"]
    assert orders_of(mw.Pipeline("pp", 2, "table", table=table)) == table
    model = nn.PipelineLayer([nn.Tanh] * 2, nn.MSELoss(), num_stages=2)
    trainer = mw.PipelineTrainer(model, micro_batches=2, schedule="fthenb")
    assert orders_of(trainer) == ["F0 F1 B0 B1"] * 2
    assert mw.Pipeline("elsewhere", 2)._repr_svg_() is None


@pytest.mark.parametrize(
    ("pipeline", "stages", "message"),
    [
        (mw.Pipeline("elsewhere", 2), None, "pass stages="),
        (mw.Pipeline("pp", 2), 0, "at least one stage"),
        (mw.Pipeline("pp", 2, "gpipe"), 2, "no schedule 'gpipe'; use fthenb"),
        (mw.Pipeline("pp", 4096), 64, "fewer micro-batches"),
        (mw.Pipeline("pp", 1, "table", table=["B0 F0"]), None, "never finish"),
    ],
)
def test_a_schedule_that_cannot_be_drawn_says_why(pipeline, stages, message):
    with pytest.raises(mw.Error, match=message):
        mw.draw_schedule(pipeline, stages)


def test_the_guides_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(script_of("docs/report.md"), {})
    assert ElementTree.parse("schedule.svg").getroot().tag == f"{SVG}svg"
