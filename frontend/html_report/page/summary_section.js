// The few facts and figures at the top.

function factsOf({ data, mesh, rankCount, parameters }) {
  const { target, trains, pipeline, zero } = data.settings;
  return [
    target === "cuda" ? counted(rankCount, "GPU") : counted(rankCount, "CPU rank"),
    mesh.longAxes.map((axis) => `${mesh.names[axis]}=${mesh.sizes[axis]}`).join(" × "),
    `${magnitudeText(sum(parameters.map((tensor) => tensor.elements)))} parameters`,
    distinct(parameters.map((tensor) => tensor.type)).join(", "),
    pipeline && counted(pipeline.micro_batches, "micro-batch", "micro-batches"),
    pipeline?.axis && `${pipeline.schedule} schedule`,
    zero && `ZeRO ${zero}`,
    !trains && "forward pass only",
    data.search && "chosen by auto",
  ].filter(Boolean);
}

const card = (id, title, figure, ...details) =>
  html("div", { class: "card", id }, html("h3", {}, title), html("div", { class: "figure" }, figure), details);
const detail = (...children) => html("div", { class: "note" }, children);

function predictedCard({ data, predictedStep }) {
  const title = ["A step", tag("predicted")];
  if (!data.predicted) return card("step", title, "unknown", detail("The cluster could not be had."));
  const parts = [[TIME_COLOURS.product, data.predicted.compute_ms, "computing"],
                 [TIME_COLOURS.wait, data.predicted.exposed_communication_ms, "communicating"],
                 ["#c3cad6", data.predicted.bubble_ms, "idle"]].filter(([, time]) => time > 0);
  return card("step", title,
    [timeText(predictedStep), html("span", { class: "note" }, ` for ${data.predicted.cluster}`)],
    bar(parts, data.predicted_step_ms),
    legend(parts.map(([colour, time, what]) =>
      [colour, `${percentText(time / data.predicted_step_ms)} ${what}`])));
}

function measuredCard({ measurement, predictedStep }) {
  if (!measurement) return null;
  const ratio = predictedStep && `${(measurement.duration / predictedStep).toFixed(2)} times the prediction. `;
  return card("measured", [`Step ${measurement.stepsBefore + measurement.step + 1} of the trace`, tag("measured")],
    timeText(measurement.duration), detail(ratio || "", "Without reading its input."));
}

function memoryCard(report) {
  const { peak_bytes: peak, state_bytes: state } = report.classWithMost("peak_bytes");
  const room = report.data.memory_bytes;
  const limit = room && html("span", { class: peak > room ? "note bad" : "note" },
    peak > room ? ` does not fit in ${bytesText(room)}` : ` of ${bytesText(room)}`);
  return card("peak", "Memory of the fullest rank", [bytesText(peak), limit || ""],
    room && bar([[peak > room ? "var(--bad)" : TIME_COLOURS.product, peak]], room) || "",
    detail(`${bytesText(state)} is ${report.data.settings.trains
      ? "parameters, gradients and optimizer state" : "parameters"}`));
}

function trafficCard(report) {
  const { sent_bytes: sent, collectives } = report.classWithMost("sent_bytes");
  return card("sent", "Sent by the busiest rank", bytesText(sent),
    detail(`In ${counted(sum(collectives.map((row) => row.calls)), "transfer")} of one step`));
}

function utilizationCard({ data: { predicted } }) {
  if (!predicted?.model_flops) return null;
  const units = [" ", " k", " M", " G", " T", " P", " E"].map((prefix) => `${prefix}FLOP`);
  return card("utilization", ["FLOP utilization", tag("predicted")],
    percentText(predicted.model_flop_utilization),
    bar([[TIME_COLOURS.product, predicted.model_flop_utilization]], 1),
    detail(`The model's step is ${scaledText(predicted.model_flops, 1000, units)}`));
}

function showSummary(report, section) {
  report.follow("measurement", () => setChildren(section,
    html("div", { class: "facts" }, factsOf(report).map((fact) => html("span", {}, fact))),
    html("div", { class: "cards" },
      [predictedCard, measuredCard, memoryCard, trafficCard, utilizationCard].map((make) => make(report)))));
}
