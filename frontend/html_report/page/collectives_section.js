// A class's transfers, with those of repeated layers folded into one row.

/** The one text, or else the pattern that the texts have in common. */
function commonText(texts) {
  const all = distinct(texts);
  return all.length === 1 ? all[0] : listText(distinct(all.map(patternOf)), 2);
}

function kindText({ kind, source, destination }) {
  if (kind !== "send/receive" || (source > 0) === (destination > 0)) return kind;
  return source > 0 ? "send" : "receive";
}

function foldCollectives(collectives) {
  const groups = grouped(collectives, (row) => {
    const { layer, line } = partsOfLocation(row.location);
    return [row.kind, row.group.axes, row.type, row.source, row.destination, row.derived,
            patternOf(layer), line];
  });
  const total = (rows, field) => (field in rows[0] ? sum(rows.map((row) => row[field])) : null);
  return groups.map((rows) => ({
    rows,
    calls: total(rows, "calls"),
    bytes: sum(rows.map((row) => row.bytes * row.calls)),
    moving: total(rows, "moving"),
    waiting: total(rows, "waiting"),
  })).sort((a, b) => b.bytes - a.bytes);
}

function sourceCell(rows) {
  const parts = rows.map((row) => partsOfLocation(row.location));
  const [{ line }] = parts;
  // Only a name that says more than the line: a traced function's values are merely numbered.
  const named = (texts) => commonText(texts.filter((text) => text !== line && /[a-z]/i.test(text ?? "")));
  const layer = named(parts.map((part) => part.layer)) ||
    named(rows.map((row) => row.value)) || named(parts.map((part) => part.node));
  return cell(
    html("span", { class: "name", title: line }, html("b", {}, withoutFolder(line)), line && " ", layer),
    !line && !layer && html("span", { class: "note" }, "not known"),
    rows[0].derived && html("span", { class: "note whole" }, " in a derivative"));
}

function collectiveDetails(rows) {
  const [{ group, source, destination, bytes }] = rows;
  const lines = (texts) => grouped(distinct(texts.filter(Boolean)), patternOf).slice(0, 8).map((alike) =>
    html("div", {}, alike[0], alike.length > 1 && html("span", { class: "note" }, ` (and ${alike.length - 1} alike)`)));
  return html("tr", { class: "more" }, html("td", { colspan: 9 },
    html("div", {}, `Among ${ranksText(group.ranks)}. Each call reads ${bytesText(source)}, ` +
                    `writes ${bytesText(destination)} and sends ${bytesText(bytes)}.`),
    lines(rows.map((row) => row.reason && `Because ${row.reason}.`)),
    html("div", { class: "name" }, lines(rows.map((row) => row.location)))));
}

function collectiveRow({ rows, calls, bytes, moving, waiting }, most) {
  const [first] = rows;
  const toggle = () => {
    if (row.classList.toggle("chosen")) row.after(collectiveDetails(rows));
    else row.nextSibling.remove();
  };
  const row = choosableRow(false, toggle,
    html("td", { class: "whole" }, kindText(first)),
    html("td", { class: "whole" }, first.group.axes),
    sourceCell(rows),
    html("td", { class: "whole" }, `${bytesText(Math.max(first.source, first.destination))} of ${first.type}`),
    numberCell(countText(calls), calls),
    numberCell(bytesText(bytes), bytes),
    cell(bar([[TIME_COLOURS.product, bytes]], most)),
    [moving, waiting].map((time) => time !== null && numberCell(time ? timeText(time) : "–", time)));
  return row;
}

function showCollectives(report, section) {
  report.follow("class", () => {
    const { collectives, sender, sent_bytes: sent } = report.chosenClass;
    const folded = foldCollectives(collectives);
    const title = heading("Collectives", classChooser(report));
    if (!folded.length) return setChildren(section, title, note("These ranks exchange nothing."));
    const [{ bytes: most, moving, waiting }] = folded;
    const titles = ["Kind", "Along", "Source", "Buffer", ">Calls", ">Sent", "",
                    moving !== null && ">Predicted time", waiting !== null && ">Predicted wait"];
    return setChildren(section, title,
      note(`In a step, ${report.rankText(sender)} sends ${bytesText(sent)}; no rank of its class sends more. ` +
           "Click a row to see why it is there."),
      html("div", { class: "scroll" },
           table(titles.filter((text) => text !== false), folded.map((entry) => collectiveRow(entry, most)))));
  });
}
