"""What the HTML report's file holds. test_html_report_in_browser.py checks what it draws."""

import json

import numpy as np
import pytest

from auto_support import mlp
from report_support import (
    HOSTILE,
    MICRO_BATCHES,
    PAIR_PLAN,
    ROWS,
    STAGES,
    WIDTH,
    Markup,
    chain,
    last_step_of,
    pair,
    write_page,
    write_trace,
)

ACTIVATION_BYTES = ROWS * WIDTH * 4


def curve_of(entry):
    """Columns: the time, and the bytes that are shared, in flight and within a task."""
    return np.reshape(entry["memory"]["curve"], (-1, 4))


def test_the_page_stands_alone_and_names_stay_text(workspace):
    markup = Markup(write_page(workspace, pair(workspace), PAIR_PLAN))
    tags = [tag for tag, _ in markup.elements]
    assert tags.count("script") == 2
    assert not {"img", "link", "b"} & set(tags)
    links = [given.get("src") or given.get("href") for _, given in markup.elements]
    assert all(link.startswith("#") for link in links if link)
    assert HOSTILE in [tensor["name"] for tensor in markup.data["tensors"]]


def test_a_collective_has_its_bytes_and_its_line(workspace):
    data = Markup(write_page(workspace, pair(workspace), PAIR_PLAN)).data
    for entry in data["rank_classes"]:
        (row,) = entry["collectives"]
        assert data["texts"][row["kind"]] == "all-reduce"
        assert data["texts"][row["location"]] == "<!--<script> (<b>net.py:7)"
        first = entry["sender"] // 3 * 3
        assert entry["groups"][row["group"]] == [first, first + 1, first + 2]
        # A ring of three sends two thirds of a [4, 6] of floats, twice.
        assert (row["calls"], row["bytes"]) == (1, 2 * 4 * 6 * 4 * 2 // 3)


def test_memory_within_a_task_is_what_is_still_needed(workspace):
    widths = [32, 512, 64, 16]
    (entry,) = Markup(write_page(workspace, mlp(workspace, 128, widths), None)).data["rank_classes"]
    assert entry["memory"]["weights"] == 4 * (32 * 512 + 512 * 64 + 64 * 16)
    within = curve_of(entry)[:, 3]
    # The second layer's input and result, and later the third's.
    assert within.max() == 4 * 128 * (512 + 64)
    assert 4 * 128 * (64 + 16) in within


@pytest.mark.parametrize(
    ("schedule", "in_flight"), [("1f1b", [3, 2]), ("fthenb", [MICRO_BATCHES] * 2)]
)
def test_memory_follows_the_schedule(workspace, schedule, in_flight):
    model, plan, _ = chain(workspace, schedule)
    classes = Markup(write_page(workspace, model, plan)).data["rank_classes"]
    assert [entry["ranks"] for entry in classes] == [[stage] for stage in range(STAGES)]
    for entry, count in zip(classes[1:3], in_flight, strict=True):
        memory, curve = entry["memory"], curve_of(entry)
        assert memory["weights"] == 4 * WIDTH * WIDTH
        assert memory["optimizer"] // memory["weights"] == 2
        # A layer keeps its input and its result. A few more are on their way between stages.
        assert 2 * count <= curve[:, 2].max() / ACTIVATION_BYTES <= 2 * count + 4
        staying = memory["weights"] + memory["optimizer"] + memory["other"]
        assert staying + curve[:, 1:].sum(1).max() <= entry["peak_bytes"]
        sent = sum(row["calls"] * row["bytes"] for row in entry["collectives"])
        assert sent == entry["sent_bytes"] == 2 * MICRO_BATCHES * ACTIVATION_BYTES


@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_the_last_step_of_a_trace_is_embedded(request, target):
    workspace = request.getfixturevalue(target)
    model, plan, batch = chain(workspace, stages=2)
    trace = write_trace(workspace, model, plan, batch)
    data = Markup(write_page(workspace, model, plan, "--trace", trace)).data
    assert data["settings"]["target"] == ("cuda" if target == "gpu" else "cpu")
    assert data["trace"]["steps_before"] == 2
    expected = last_step_of(trace, steps=3)
    calls = [event for event in data["trace"]["traceEvents"] if event["cat"] == "task"]
    assert calls == expected[0] + expected[1]


def test_a_wrong_trace_is_refused(workspace):
    model, plan, batch = chain(workspace, stages=2)
    trace = write_trace(workspace, model, plan, batch, steps=1)
    same, other = (workspace.write_plan(text) for text in (plan, plan.replace("1f1b", "fthenb")))
    cut = workspace.write("cut", ".json", trace.read_text()[:-500])
    foreign = workspace.write("foreign", ".json", json.dumps({"loss": 1}))
    nested = workspace.write("nested", ".json", '{"traceEvents":[\n' + "[" * 10**6 + "]}\n")
    for flags, mentions in [
        (["--plan", other, "--trace", trace], [trace, "no whole step", "rank 0", "same model"]),
        (["--trace", trace], [trace, "rank 1", "lacks"]),
        (["--plan", same, "--trace", cut], [cut, "no whole trace"]),
        (["--plan", same, "--trace", foreign], [foreign, "dist-run --trace"]),
        (["--plan", same, "--trace", nested], [nested, "no whole trace"]),
        (["--plan", same, "--trace", "absent.json"], ["absent.json"]),
    ]:
        outputs = ["-o", "program", "--report", "report.html"]
        workspace.refused("dist-compile", model, *flags, *outputs, mentions=mentions)
    start = ["dist-compile", model, "--trace", trace, "-o", "program"]
    workspace.refused(*start, mentions=["--report FILE.html"])
    workspace.refused(*start, "--report", "r.html", "--timeline", trace, mentions=["destroy"])
