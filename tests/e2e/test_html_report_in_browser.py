"""The HTML report as a reader sees it. `opened` fails on any message in the console."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from auto_support import TRAIN, auto, mlp
from browser import chromium, opened
from harness import ROOT, TOOLS
from report_support import (
    HOSTILE,
    MICRO_BATCHES,
    PAIR_PLAN,
    ROWS,
    STAGES,
    WIDTH,
    chain,
    last_step_of,
    pair,
    write_page,
    write_trace,
)

pytestmark = pytest.mark.full
UNITS = {"ns": 1e-3, "µs": 1, "ms": 1e3, "s": 1e6}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def rows_in(page, section):
    return [row.split("\t") for row in page.locator(f"{section} tbody tr").all_inner_texts()]


def values_in(row):
    return row.locator("[data-value]").evaluate_all("cells => cells.map(c => +c.dataset.value)")


def choose_tensor(page, name):
    page.locator("#tensors tbody tr", has=page.get_by_text(name, exact=True)).click()


def drawn_elements(page, rank, matrix):
    """Those of `matrix` that are painted in the rank's colour, each probed at its centre."""
    painted = page.evaluate(
        """([rank, rows, columns]) => {
          const frame = document.querySelector("#shards > div > svg rect");
          frame.scrollIntoView({ block: "center" });
          const { left, top, width, height } = frame.getBoundingClientRect();
          const fill = (element) => getComputedStyle(element).fill;
          const own = fill(document.querySelector(`#shards .mesh [data-rank="${rank}"]`));
          return Array.from({ length: rows * columns }, (_, at) => own === fill(
            document.elementFromPoint(left + (at % columns + 0.5) * width / columns,
                                      top + (Math.floor(at / columns) + 0.5) * height / rows)));
        }""",
        [rank, *matrix.shape],
    )
    return matrix.flatten()[painted].tolist()


def tooltip_of_rank(page, rank):
    page.locator(f'#shards .mesh [data-rank="{rank}"]').hover()
    return page.inner_text("#tooltip").splitlines()


def microseconds(text):
    number, unit = re.match(r"([\d.]+) (\S+)", text).groups()
    return float(number) * UNITS[unit]


def calls_in_lane(page, label):
    """The forward and backward calls that the pointer meets along a lane of the timeline."""
    found = page.evaluate(
        """(label) => {
          const canvas = document.querySelector("canvas");
          const { left, top, width, height } = canvas.getBoundingClientRect();
          const tooltip = document.getElementById("tooltip");
          const at = (x, y) => {
            const place = { clientX: left + x, clientY: top + y };
            canvas.dispatchEvent(new PointerEvent("pointermove", place));
            return tooltip.hidden ? "" : tooltip.textContent;
          };
          const along = (y, step) =>
            Array.from({ length: width / step }, (_, index) => at(index * step, y));
          for (let y = 0; y < height; y += 8) {
            if (along(y, 40).some((text) => text.startsWith(`${label},`))) return along(y, 1);
          }
          return [];
        }""",
        label,
    )
    calls = re.findall(r"^(forward|backward), micro-batch (\d+)", "\n".join(found), re.MULTILINE)
    return " ".join(dict.fromkeys(kind[0].upper() + number for kind, number in calls))


def test_names_stay_text(browser, workspace):
    model = pair(workspace).rename(workspace.folder / "<i>&amp;.mlir")
    with opened(browser, write_page(workspace, model, PAIR_PLAN)) as page:
        choose_tensor(page, HOSTILE)
        assert page.inner_text("#shards h3") == HOSTILE
        assert page.inner_text("h1") == "<i>&amp;.mlir"
        page.click("#collectives tbody tr")
        assert "<!--<script> (<b>net.py:7)" in page.inner_text("#collectives")
        page.click("#plan summary")
        assert HOSTILE in page.inner_text("#plan pre")
        assert page.locator("img, h1 i, b b").count() == 0
        assert page.locator("script").count() == 2


def test_uneven_shards_and_their_bytes(browser, workspace):
    with opened(browser, write_page(workspace, pair(workspace), PAIR_PLAN)) as page:
        up, down = np.arange(60).reshape(10, 6), np.arange(60).reshape(6, 10)
        for rank in range(6):
            own = slice(4 * (rank % 3), 4 * (rank % 3) + 4)
            choose_tensor(page, HOSTILE)
            assert drawn_elements(page, rank, up) == up[own].flatten().tolist()
            choose_tensor(page, "down")
            assert drawn_elements(page, rank, down) == down[:, own].flatten().tolist()
        assert tooltip_of_rank(page, 5) == [
            "rank 5 (dp 1, tp 2)",
            "holds [:, 8:10], of shape [6, 2]",
            "48 B",
        ]
        page.get_by_label("Kind of tensor").select_option("Inputs")
        x = np.arange(48).reshape(8, 6)
        assert drawn_elements(page, 4, x) == x[4:].flatten().tolist()

        page.get_by_label("Kind of tensor").select_option("Activations")
        assert [(row[2], *row[3].split()) for row in rows_in(page, "#tensors")] == [
            ("[8, 10]", "dp,", "tp"),
            ("[8, 10]", "dp,", "tp"),
            ("[8, 6]", "dp,", "_", "partial", "tp"),
        ]
        hidden = np.arange(80).reshape(8, 10)
        assert drawn_elements(page, 5, hidden) == hidden[4:, 8:].flatten().tolist()

        (row,) = rows_in(page, "#collectives")
        source = "<b>net.py:7 <!--<script>"
        assert row[:6] == ["all-reduce", "tp", source, "96 B of float32", "1", "128 B"]
        assert rows_in(page, "#mesh") == [
            ["dp", "2", "Splits the input x along dimension 0.", "0 B"],
            ["tp", "3", "Splits 2 of the 2 parameter tensors.", "128 B"],
        ]


def test_fused_weights_and_more_dimensions(browser, workspace):
    kind = "tensor<2x3x12xf32>"
    model = f"""func.func @main() {{ %x = nn.input "x" : {kind}  %y = nn.tanh %x : {kind}
        nn.output "y" %y : {kind}  return }}"""
    plan = 'mesh: "a=2, b=2" shard { match: "x" spec: "_, a, (3, 4:b)" }'
    path = write_page(workspace, workspace.write("model", ".mlir", model), plan)
    numbers = np.arange(72).reshape(2, 3, 3, 2, 2)
    with opened(browser, path) as page:
        for rank in range(4):
            a, b = divmod(rank, 2)
            expected = numbers[:, 2 * a : 2 * a + 2, :, b].flatten().tolist()
            assert drawn_elements(page, rank, numbers.reshape(6, 12)) == expected
        assert "holds [:, 2:3, 2:4 + 6:8 + 10:12]" in tooltip_of_rank(page, 3)[1]


def test_zero_deals_out_flat_ranges(browser, workspace):
    plan = 'mesh: "dp=4" shard { match: "x" spec: "dp" } zero { stage: 3 }' + TRAIN
    model = mlp(workspace, 8, [24, 10])
    numbers = np.arange(240).reshape(10, 24)
    classes = workspace.report(model, plan)["rank_classes"]
    with opened(browser, write_page(workspace, model, plan)) as page:
        parts = [drawn_elements(page, rank, numbers) for rank in range(4)]
        assert np.concatenate(parts).tolist() == list(range(240))
        assert any(part[0] % 24 for part in parts), "no part starts within a row"
        for entry in classes:
            begin, end = entry["parameters"][0]["flattened_range"]
            assert parts[entry["ranks"][0]] == list(range(begin, end))


def test_a_pipeline_beside_its_trace(browser, workspace):
    model, plan, batch = chain(workspace)
    held_out = ("--eval-data", workspace.write_tensors(batch), "--eval-every", 1)
    trace = write_trace(workspace, model, plan, batch)
    calls = [call for own in last_step_of(trace, steps=3).values() for call in own]
    lasted = max(c["ts"] + c["dur"] for c in calls) - min(c["ts"] for c in calls)
    with opened(browser, write_page(workspace, model, plan)) as page:
        assert "predicted" in page.inner_text("#step")
        assert calls_in_lane(page, "pp 2") == "F0 F1 B0 F2 B1 F3 B2 F4 B3 F5 B4 F6 B5 F7 B6 B7"
        page.locator("#memory tbody tr").nth(1).click()
        sends = page.locator("#collectives tbody tr", has=page.get_by_text("send", exact=True))
        each_way = [MICRO_BATCHES, MICRO_BATCHES * ROWS * WIDTH * 4]
        assert [values_in(row)[:2] for row in sends.all()] == [each_way] * 2
        assert f"rank 1 (pp 1) sends {2 * each_way[1] // 1024} KiB" in page.inner_text("main")

        assert page.locator("#measured").count() == 0
        page.set_input_files("input[type=file]", trace)
        assert microseconds(page.inner_text("#measured .figure")) == pytest.approx(lasted, 0.006)
        page.get_by_label("Measured step").select_option("Step 1")
        assert "Step 1 of the trace" in page.inner_text("#measured")

        page.set_input_files(
            "input[type=file]", write_trace(workspace, model, plan, batch, *held_out, steps=4)
        )
        page.get_by_text("Step 4 of the trace").wait_for()

    with opened(browser, write_page(workspace, model, plan, "--trace", trace)) as page:
        assert "Step 3 of the trace" in page.inner_text("#measured")
        assert microseconds(page.inner_text("#measured .figure")) == pytest.approx(lasted, 0.006)
        assert calls_in_lane(page, f"rank {STAGES - 1}")


def test_dragging_zooms_the_timeline(browser, workspace):
    model, plan, _ = chain(workspace)
    with opened(browser, write_page(workspace, model, plan)) as page:
        whole = calls_in_lane(page, "pp 2")
        page.locator("canvas").scroll_into_view_if_needed()
        box = page.locator("canvas").bounding_box()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 50)
        page.mouse.up()
        part = calls_in_lane(page, "pp 2")
        assert part in whole
        assert 1 <= len(part.split()) <= 6
        page.get_by_text("Whole step").click()
        assert calls_in_lane(page, "pp 2") == whole


def test_a_wrong_file_that_is_dropped_gets_a_message(browser, workspace):
    model, plan, batch = chain(workspace, stages=2)
    other = write_trace(workspace, model, plan.replace("1f1b", "fthenb"), batch, steps=1)
    drop = """(text) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([text], "<img src=x>.json"));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    with opened(browser, write_page(workspace, model, plan)) as page:
        for text, cause in [
            ("step 1", "it is not JSON"),
            (json.dumps({"loss": 1}), "it has no traceEvents"),
            (other.read_text(), "it has no whole step of this program on rank 0"),
        ]:
            page.evaluate(drop, text)
            page.get_by_text(f"Cannot show '<img src=x>.json': {cause}").wait_for()
        assert page.locator("#measured").count() == 0


def test_the_runners_up_of_auto(browser, workspace):
    model, plan = mlp(workspace, 64, [32, 256, 32]), auto(2, finalists=3) + TRAIN
    finalists = workspace.report(model, plan)["search"]["finalists"]
    assert len(finalists) > 1
    with opened(browser, write_page(workspace, model, plan)) as page:
        rows = rows_in(page, "#finalists")
        assert [(row[0], row[-1].strip()) for row in rows] == [
            (entry["summary"], entry["verdict"]) for entry in finalists
        ]
        page.locator("#finalists tbody tr").nth(1).click()
        assert page.inner_text("#finalists pre") == finalists[1]["plan"]


def test_one_rank_on_a_narrow_screen(browser, workspace):
    with opened(browser, write_page(workspace, pair(workspace), None), width=480) as page:
        assert "nothing is split" in page.inner_text("#mesh")
        assert "exchange nothing" in page.inner_text("#collectives")
        assert page.evaluate("document.documentElement.scrollWidth") <= 480


def test_a_page_without_a_prediction_has_the_rest(browser, workspace):
    workspace.variables["MESHWRIGHT_CLUSTER"] = "absent.txtpb"
    model, plan, batch = chain(workspace, stages=2)
    with opened(browser, write_page(workspace, model, plan)) as page:
        assert page.inner_text("#step .figure") == "unknown"
        assert "micro-batches in flight" in page.inner_text("#memory")
        assert "Predicted" not in page.inner_text("#collectives")
        page.set_input_files("input[type=file]", write_trace(workspace, model, plan, batch))
        page.get_by_text("Step 3 of the trace").wait_for()
        assert not re.search("NaN|null|undefined", page.inner_html("main"))


def test_llama_70b_on_1024_ranks(browser, workspace):
    layout = "--pp 8 --dp 16 --tp 8 --zero 1 --micro-batches 64 --virtual-stages 2"
    script = [
        sys.executable,
        ROOT / "examples" / "large_models.py",
        "llama",
        "-o",
        workspace.folder,
    ]
    variables = {**os.environ, "PYTHONPATH": str(TOOLS.parent / "python")}
    subprocess.run([*script, *layout.split()], env=variables, check=True)
    plan = (workspace.folder / "plan.txtpb").read_text()
    path = write_page(workspace, workspace.folder / "model.mlir", plan, "--cluster", "h100")
    assert path.stat().st_size < 3 << 20
    with opened(browser, path) as page:
        assert "70.6 billion parameters" in page.inner_text("#summary")
        assert page.locator("#mesh [data-rank]").count() == 1024
        assert page.locator("*").count() < 6000
        assert page.locator("#tensors tbody tr").count() == 12
        choose_tensor(page, "layers.*.mlp.down_proj.weight")
        page.get_by_label("Tensor", exact=True).select_option("layers.47.mlp.down_proj.weight")
        # Sixteen chunks of five layers go round eight stages, so layer 47 is on the second.
        assert tooltip_of_rank(page, 128 + 3 * 8 + 7)[1:] == [
            f"holds [:, {7 * 3584}:28672], of shape [8192, 3584]",
            "56 MiB",
        ]
        assert tooltip_of_rank(page, 256)[1] == "holds none of it"
        page.get_by_label("Kind of tensor").select_option("Activations")
        page.get_by_label("Search names").fill("residual")
        assert {row[3].strip() for row in rows_in(page, "#tensors")} == {"dp, tp, _"}
        assert page.locator("#collectives tbody tr").count() < 60
