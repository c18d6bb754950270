// Draws a tensor as a matrix, with a colour for each shard.

// Along each side. Of a tensor in finer stripes than these, only the start is drawn.
const MOST_RANGES = 24;

/** Parts of one block, which ZeRO deals out, have shades of the block's colour. */
function shardColour(tensor, rank) {
  const { mesh, splitAxes, partitionAxes } = tensor;
  const axes = splitAxes.length ? splitAxes : partitionAxes;
  const colour = colourOf(mesh.indexOver(rank, axes), mesh.extentOf(axes));
  if (axes === partitionAxes || !partitionAxes.length) return colour;
  const isOdd = mesh.indexOver(rank, partitionAxes) % 2;
  return isOdd ? `color-mix(in srgb, ${colour} 58%, white)` : colour;
}

/** How many rows and columns the matrix has, and how many of them are drawn. */
function extentsOf(tensor, shards) {
  return tensor.sides().map((factors) => {
    const all = product(factors.map((factor) => factor.size));
    const firstLeftOut = ([rank]) => tensor.rangesOf(factors, rank, MOST_RANGES + 1)[MOST_RANGES];
    return { all, drawn: Math.min(all, ...shards.map((ranks) => firstLeftOut(ranks)?.[0] ?? all)) };
  });
}

function sideText(shape, firstDim, { all, drawn }) {
  if (!shape.length) return "";
  const dims = shape.length === 1 ? `${firstDim}` : `${firstDim}–${firstDim + shape.length - 1}`;
  return `dim ${dims}: ${shape.join(" × ")}${drawn < all ? `, first ${drawn}` : ""}`;
}

/** A shard's path counts elements, and is scaled as a whole. */
function drawShard(tensor, ranks, [rows, columns], width, height) {
  const boxes = tensor.boxesOf(ranks[0], MOST_RANGES)
    .map(([[top, bottom], [left, right]]) =>
      [left, top, Math.min(right, columns.drawn) - left, Math.min(bottom, rows.drawn) - top])
    .filter(([, , across, down]) => across > 0 && down > 0);
  if (!boxes.length) return null;
  const [scaleX, scaleY] = [width / columns.drawn, height / rows.drawn];
  const label = tensor.mesh.placeText(ranks[0], [...tensor.splitAxes, ...tensor.partitionAxes]) ||
    (ranks.length > 1 ? `whole, on ${countText(ranks.length)} ranks` : "whole");
  const roomy = boxes.filter(([, , across, down]) =>
    across * scaleX > 6 * label.length + 2 && down * scaleY > 13);
  return svg("g", { "data-shard": ranks[0] },
    svg("path", {
      d: boxes.map(([x, y, across, down]) => `M${x} ${y}h${across}v${down}h${-across}z`).join(""),
      transform: `scale(${scaleX} ${scaleY})`,
      fill: shardColour(tensor, ranks[0]),
      "data-rank": ranks[0],
    }),
    roomy.map(([x, y, across, down]) =>
      svg("text", { class: "inner", x: (x + across / 2) * scaleX, y: (y + down / 2) * scaleY }, label)));
}

function shardPicture(tensor, shards, fullWidth) {
  const extents = extentsOf(tensor, shards);
  const { shape, firstColumnDim: cut } = tensor;
  const [margin, width, height] = [18, fullWidth - 18, cut > 0 ? 190 : 40];
  return drawing(fullWidth, height + margin, `The shards of ${tensor.name}`,
    svg("text", { x: margin + width / 2, y: 11, "text-anchor": "middle" },
        sideText(shape.slice(cut), cut, extents[1])),
    svg("text", { transform: `translate(11 ${margin + height / 2}) rotate(-90)`, "text-anchor": "middle" },
        sideText(shape.slice(0, cut), 0, extents[0])),
    svg("g", { transform: `translate(${margin} ${margin})` },
        svg("rect", { width, height, fill: ABSENT }),
        shards.map((ranks) => drawShard(tensor, ranks, extents, width, height))));
}

/** A thumbnail of which way the tensor is cut. */
function shardGlyph(tensor) {
  const [width, height] = [28, 16];
  const [rows, columns] = tensor.sides().map((factors) =>
    Math.min(4, tensor.mesh.extentOf(factors.flatMap((factor) => factor.axes))));
  const isWhole = rows * columns === 1;
  return drawing(width, height, "", sequence(rows * columns).map((index) => svg("rect", {
    x: (index % columns) * width / columns, y: Math.floor(index / columns) * height / rows,
    width: width / columns, height: height / rows,
    fill: isWhole ? "#cfd6e1" : PALETTE[(index + (columns > 2 ? Math.floor(index / columns) : 0)) % PALETTE.length],
  })));
}
