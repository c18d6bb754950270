// Draws a mesh as panels of cells. The last two axes lie within a panel, which is cut if it is tall.

const ABSENT = "#e9ecf1";

function panelsOf(mesh) {
  const [mostRows, mostColumns] = [16, 32];
  const axes = [...mesh.longAxes];
  const columnAxis = axes.pop();
  const length = mesh.sizes[columnAxis] ?? 1;
  const wraps = length > mostColumns;
  const rowAxis = wraps ? undefined : axes.pop();
  const columns = Math.min(length, mostColumns);
  const rowsInAll = wraps ? Math.ceil(length / columns) : mesh.sizes[rowAxis] ?? 1;
  const rows = wraps ? rowsInAll : Math.min(rowsInAll, mostRows);
  const slab = wraps ? length : rowsInAll * columns;
  const panels = [];
  for (let start = 0; start < mesh.ranks.length; start += slab) {
    for (let row = 0; row < rowsInAll; row += rows) {
      const end = Math.min(start + slab, start + (row + rows) * columns);
      const ranks = mesh.ranks.slice(start + row * columns, end);
      const part = rows < rowsInAll &&
        `${mesh.names[rowAxis]} ${row}–${Math.min(row + rows, rowsInAll) - 1}`;
      panels.push({ ranks, title: [mesh.placeText(ranks[0], axes), part].filter(Boolean).join(", ") });
    }
  }
  const directions = [[columnAxis, "→"], [rowAxis, "↓"]].filter(([axis]) => axis !== undefined)
    .map(([axis, arrow]) => `${mesh.names[axis]} ${arrow}`).join("   ");
  return { panels, rows, columns, directions };
}

/** The largest cells with which the panels fit in about `width` by 220 pixels. */
function cellSizeFor({ panels, rows, columns }, width) {
  const fits = (size) => {
    const across = Math.floor((width + 12) / (columns * size + 12));
    return across > 0 && Math.ceil(panels.length / across) * (rows * size + 22) <= 220;
  };
  return [44, 34, 26, 20, 16, 13, 11, 9, 8, 7].find(fits) ?? 6;
}

/** `fillOf(rank)` is a colour, and `describe(rank)` the lines of a tooltip. */
function meshPicture(mesh, width, fillOf, describe) {
  const layout = panelsOf(mesh);
  const { panels, rows, columns, directions } = layout;
  const size = cellSizeFor(layout, width);
  const gap = size > 20 ? 3 : 1;
  const drawCell = (rank, index) => {
    const [x, y] = [(index % columns) * size, Math.floor(index / columns) * size];
    const side = size - gap;
    return [
      svg("rect", { x, y, width: side, height: side, rx: size / 9, fill: fillOf(rank), "data-rank": rank }),
      size >= 26 && svg("text", { class: "inner", x: x + side / 2, y: y + side / 2 }, `${rank}`),
    ];
  };
  const picture = html("div", { class: "mesh" },
    html("div", { class: "panels" }, panels.map(({ ranks, title }) => html("div", {},
      title && html("div", { class: "note" }, title),
      drawing(columns * size, rows * size, title || "The mesh", ranks.map(drawCell))))),
    html("div", { class: "note", style: "white-space: pre" }, directions));
  return withTooltip(picture, (event) => rankAt(event) !== null && describe(rankAt(event)));
}

const rankAt = ({ target }) => (target.dataset.rank === undefined ? null : +target.dataset.rank);
