// Each class's memory at its peak, and the chosen class's over the step.

// From the bottom up, as `levelsOf` lists them.
const MEMORY_PARTS = [
  ["#4a7fd6", "parameters and buffers"],
  ["#8fb3ee", "optimizer state"],
  ["#b9c1ce", "inputs, outputs and constants"],
  ["#7ccba2", "gradient sums and other values that tasks share"],
  ["#f3b26b", "micro-batches in flight"],
  ["#d9a5d6", "activations and gradients within a task"],
];

/** Each has `share`, of the step that has passed, and the `parts` that are held from then on. */
function levelsOf({ memory: { weights, optimizer, other, curve } }) {
  return sequence(curve.length / 4).map((index) => {
    const [millionths, ...changing] = curve.slice(4 * index, 4 * index + 4);
    const parts = [weights, optimizer, other, ...changing];
    return { share: millionths / 1e6, parts, total: sum(parts) };
  });
}

const peakOf = (levels) => levels.reduce((best, level) => (level.total > best.total ? level : best));

function memoryChart(report, rankClass, fullWidth) {
  const levels = levelsOf(rankClass);
  const [left, top, width, height] = [62, 20, fullWidth - 70, 210];
  const arena = rankClass.peak_bytes;
  const room = report.data.memory_bytes ?? Infinity;
  const showsRoom = room < 1.6 * arena;
  const most = Math.max(1, arena, showsRoom ? room : 0);
  const x = (share) => +(left + share * width).toFixed(2);
  const y = (bytes) => +(top + height * (1 - bytes / most)).toFixed(2);
  const area = (part) => svg("path", {
    fill: MEMORY_PARTS[part][0],
    d: `M${left} ${y(0)}` + levels.map((level, index) =>
      `${index ? `H${x(level.share)}` : ""}V${y(sum(level.parts.slice(0, part + 1)))}`).join("") +
      `H${x(1)}V${y(0)}z`,
  });
  const limit = (bytes, text, colour, anchor) => [
    svg("path", { d: `M${left} ${y(bytes)}h${width}`, stroke: colour, "stroke-dasharray": "5 3" }),
    svg("text", { x: x(anchor === "end" ? 1 : 0), y: y(bytes) - 5, "text-anchor": anchor, style: `fill: ${colour}` },
        `${text} ${bytesText(bytes)}`),
  ];
  const unit = 1024 ** Math.floor(Math.log(most) / Math.log(1024));
  const step = report.predictedStep ?? 0;
  const chart = drawing(fullWidth, top + height + 20, "Memory over the step",
    ticksBetween(0, most / unit, 5).map((tick) => [
      svg("path", { d: `M${left} ${y(tick * unit)}h${width}`, stroke: "#edf0f5" }),
      svg("text", { x: left - 6, y: y(tick * unit) + 4, "text-anchor": "end" }, bytesText(tick * unit)),
    ]),
    sequence(MEMORY_PARTS.length).reverse().map(area),
    limit(arena, "allocated:", "#1c2430", "start"),
    showsRoom && limit(room, "a rank has", "#b3261e", "end"),
    ticksBetween(0, 0.97 * step, width / 110).map((time) =>
      svg("text", { x: x(time / step), y: top + height + 15, "text-anchor": "middle" }, time ? timeText(time) : "0")));
  return withTooltip(chart, (event) => {
    const box = chart.getBoundingClientRect();
    const share = ((event.clientX - box.left) * fullWidth / box.width - left) / width;
    const level = levels.findLast((each) => each.share <= share) ?? levels[0];
    return share >= 0 && share <= 1 && [
      `${bytesText(level.total)} in use${step ? `, at ${timeText(share * step)}` : ""}`,
      ...level.parts.map((bytes, part) => bytes && `${bytesText(bytes)}  ${MEMORY_PARTS[part][1]}`).reverse(),
    ];
  });
}

function showMemory(report, section) {
  const { classes } = report;
  const most = report.classWithMost("peak_bytes").peak_bytes;
  const rows = classes.map((rankClass) => {
    const peak = peakOf(levelsOf(rankClass));
    return choosableRow(false, () => report.chooseClass(rankClass),
      html("td", { class: "whole" }, rankClass.label),
      html("td", { style: "width: 50%", "data-value": peak.total },
           bar(peak.parts.map((bytes, part) => [MEMORY_PARTS[part][0], bytes]), most)),
      numberCell(bytesText(rankClass.peak_bytes), rankClass.peak_bytes));
  });
  const chart = html("div");
  setChildren(section, heading("Memory"), html("div", { class: "columns narrow-first" },
    html("div", { class: "scroll short" }, table(["Each rank of", "In use at its peak", ">Allocated"], rows)), chart));
  report.follow("class", () => {
    const { chosenClass } = report;
    const levels = levelsOf(chosenClass);
    markChosen(rows, classes.indexOf(chosenClass));
    setChildren(chart, memoryChart(report, chosenClass, Math.max(320, chart.clientWidth)),
      legend(MEMORY_PARTS.filter((_, part) => levels.some((level) => level.parts[part] > 0))),
      html("div", { class: "note" }, `On ${chosenClass.label}. The bytes come from the compiled program`,
           report.predictedStep ? "; the times are predicted." : ", in the order of its calls."));
  });
}
