// The predicted step, and below it a measured one from a trace that the reader opens.

// With more ranks than this, a measured step shows the first of each class.
const MOST_MEASURED_LANES = 16;

function timelineGroups({ data, classes, measurement }) {
  const groups = [];
  if (data.predicted) groups.push({ title: `Predicted for ${data.predicted.cluster}`, lanes: classes });
  if (measurement) {
    const lanes = measurement.lanes.filter(({ rank, rankClass }) =>
      measurement.lanes.length <= MOST_MEASURED_LANES || rank === rankClass.ranks[0]);
    groups.push({ title: "Measured", lanes: lanes.map(({ rank, spans }) => ({ label: `rank ${rank}`, spans })) });
  }
  return groups;
}

function timelineLegend(groups) {
  const used = new Set();
  for (const { spans } of groups.flatMap((group) => group.lanes)) {
    for (const span of spans) used.add(spanColour(span));
  }
  const { forward, backward, weights, once, product: products, kernel, wait, transfer, idle } = TIME_COLOURS;
  const hasTasks = groups.some(({ lanes }) => lanes.some(({ spans }) => spans.some((span) => span.task && !isWholeStep(span.task))));
  const entries = [
    [forward[0], "F, forward"], [backward[0], "B, backward"], [weights[0], "W, weight gradients"],
    [once, "once a step"], [products, "products, convolutions and attention"],
    !hasTasks && [kernel, "other work"], [wait, "waiting for a collective"], [transfer, "data moving"],
  ].filter((entry) => entry && used.has(entry[0]));
  return legend([...entries, [idle, "idle, or waiting for another stage"]]);
}

/** Calls `open` with each file that is dropped on the page. */
function acceptDrops(open) {
  const setDropping = (isOn) => (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", isOn);
  };
  addEventListener("dragover", setDropping(true));
  addEventListener("dragleave", setDropping(false));
  addEventListener("drop", setDropping(false));
  addEventListener("drop", (event) => open(event.dataTransfer.files[0]));
}

function showTimeline(report, section) {
  const complaint = html("p", { class: "bad", role: "alert", hidden: true });
  async function open(file) {
    if (!file) return;
    try {
      report.setMeasurement(new Measurement(JSON.parse(await file.text()), report.classes));
      complaint.hidden = true;
    } catch (error) {
      const cause = error instanceof SyntaxError ? "it is not JSON" : error.message;
      complaint.textContent = `Cannot show '${file.name}': ${cause}. Open a file that ` +
        "dist-run --trace wrote for the same model, plan and target.";
      complaint.hidden = false;
    }
    picker.value = "";
    section.scrollIntoView({ block: "nearest" });
  }
  acceptDrops(open);
  const picker = html("input", { type: "file", accept: ".json", hidden: true, change: () => open(picker.files[0]) });
  const reset = html("button", { disabled: true, click: () => chart.zoom(0, chart.length) }, "Whole step");
  const chart = new TimelineChart((isZoomed) => { reset.disabled = !isZoomed; });
  const [steps, key] = [html("span"), html("div")];
  const hasOnlyCalls = report.data.predicted &&
    report.classes.every(({ spans }) => spans.every((span) => span.kind === SPAN.call));
  setChildren(section,
    heading("Timeline", steps, reset, picker,
            html("button", { click: () => picker.click() }, "Compare with a trace…")),
    complaint, chart.canvas, key,
    html("div", { class: "note" }, "Drag to zoom in. Drop a file from dist-run --trace here to see a measured step. ",
         report.data.settings.pipeline?.virtual_stages > 1 && "Shades tell virtual stages apart. ",
         hasOnlyCalls && "This step is long, so the prediction shows its calls, but not the waits within them."));
  report.follow("measurement", () => {
    const { measurement, predictedStep } = report;
    const groups = timelineGroups(report);
    chart.show(groups, Math.max(predictedStep ?? 0, measurement?.duration ?? 0, 1));
    setChildren(key, timelineLegend(groups));
    setChildren(steps, measurement?.stepCount > 1 && chooser("Measured step",
      sequence(measurement.stepCount).map((step) => `Step ${step + 1}`), measurement.step, (step) => {
        measurement.choose(step);
        report.setMeasurement(measurement);
      }));
  });
}
