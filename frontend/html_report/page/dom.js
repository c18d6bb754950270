// Builds elements. A string always becomes text, so no name from a model is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

/** Lists may nest. `null` and `false` are left out. */
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawing = (width, height, label, ...children) =>
  svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
      children);

const note = (...children) => html("p", { class: "note" }, children);
const tag = (kind) => html("span", { class: `tag ${kind}` }, kind);
const heading = (title, ...controls) =>
  html("div", { class: "heading" }, html("h2", {}, title), controls);
const cell = (...children) => html("td", {}, children);
const numberCell = (text, value) => html("td", { class: "number", "data-value": value }, text);

/** A title that starts with ">" is that of a column of numbers. */
function table(titles, rows) {
  const head = titles.map((title) =>
    html("th", { class: title.startsWith(">") && "number" }, title.replace(/^>/, "")));
  return html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows));
}

function choosableRow(isChosen, choose, ...cells) {
  const keydown = (event) => event.key === "Enter" && choose();
  return html("tr", { tabindex: 0, class: isChosen && "chosen", click: choose, keydown }, cells);
}

function markChosen(rows, index) {
  rows.forEach((row, position) => row.classList.toggle("chosen", position === index));
}

function chooser(label, texts, chosen, choose) {
  const change = (event) => choose(event.target.selectedIndex);
  return html("select", { "aria-label": label, change },
              texts.map((text, index) => html("option", { selected: index === chosen }, text)));
}

/** `parts` are [colour, amount]. */
function bar(parts, total) {
  return html("div", { class: "bar" }, parts.map(([colour, amount]) =>
    html("span", { style: `background: ${colour}; width: ${total ? 100 * amount / total : 0}%` })));
}

/** `entries` are [colour, text]. */
function legend(entries) {
  return html("div", { class: "legend" }, entries.map(([colour, text]) =>
    html("span", {}, html("i", { style: `background: ${colour}` }), text)));
}

/** Shows the lines that `describe` gives for a pointer's event, if it gives any. */
function withTooltip(element, describe) {
  const tooltip = document.getElementById("tooltip");
  element.addEventListener("pointermove", (event) => {
    const lines = describe(event);
    tooltip.hidden = !lines;
    if (!lines) return;
    tooltip.textContent = lines.filter(Boolean).join("\n");
    tooltip.style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    const fitsBelow = event.clientY + height + 24 < innerHeight;
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - width - 24))}px`;
    tooltip.style.top = `${event.clientY + (fitsBelow ? 16 : -height - 10)}px`;
  });
  element.addEventListener("pointerleave", () => { tooltip.hidden = true; });
  return element;
}

const PALETTE = ["#7fa8ec", "#f3b26b", "#7ccba2", "#e891a8", "#b39ddb", "#e3d26f", "#6fc7d9", "#c7a58a"];

/** Neighbours differ clearly, however many there are. */
function colourOf(index, count) {
  if (count <= PALETTE.length) return PALETTE[index];
  return `hsl(${Math.round(220 + 320 * index / count) % 360} 62% ${index % 2 ? 77 : 66}%)`;
}
