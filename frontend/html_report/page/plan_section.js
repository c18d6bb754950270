// The plan with every choice filled in, and after `auto` the plans that lost to it.

function finalistRow({ summary, verdict, plan, predicted_step_ms: time, peak_bytes: bytes }, slowest) {
  const toggle = () => {
    if (!row.classList.toggle("chosen")) return row.nextSibling.remove();
    return row.after(html("tr", { class: "more" }, html("td", { colspan: 5 }, html("pre", {}, plan))));
  };
  const row = choosableRow(false, toggle,
    cell(summary),
    numberCell(time === null ? "" : millisecondsText(time), time ?? undefined),
    cell(time !== null && bar([[TIME_COLOURS.product, time]], slowest)),
    numberCell(bytes === null ? "" : bytesText(bytes)),
    cell(verdict.split("\n")[0]));
  return row;
}

function searchResults({ candidates, finalists }) {
  const slowest = largest(finalists.map((entry) => entry.predicted_step_ms ?? 0));
  return [
    note(`auto estimated ${counted(candidates, "plan")}, and compiled and simulated ${finalists.length}. ` +
         "The first one won. Click a row to see its plan."),
    html("div", { class: "scroll", id: "finalists" },
      table(["Layout", ">Predicted step", "", ">Memory", "Verdict"],
            finalists.map((entry) => finalistRow(entry, slowest)))),
  ];
}

function showPlan({ data }, section) {
  setChildren(section, heading("Plan"), data.search && searchResults(data.search),
    html("details", { style: "margin-top: 8px" },
      html("summary", {}, "The plan, with every choice filled in"), html("pre", {}, data.plan)),
    html("div", { class: "note", style: "margin-top: 8px" }, `Compiled by Meshwright ${data.settings.version}.`));
}
