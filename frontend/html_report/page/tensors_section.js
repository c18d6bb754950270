// Lists the tensors, with repeated layers folded, and draws the chosen one on the mesh.

const ROLES = { parameter: "Parameters", input: "Inputs", activation: "Activations",
                optimizer_state: "Optimizer state", buffer: "Buffers", output: "Outputs" };
// A model whose layers have no numbers might have thousands of rows.
const MOST_ROWS = 300;

function describeHolding(report, tensor, rank) {
  if (!tensor.mesh.has(rank)) return [report.rankText(rank), "holds none of it"];
  const [begin, end] = tensor.flatRange(rank);
  const shape = tensor.localShape(rank);
  const block = `${tensor.sliceText(rank)}, of shape ${shapeText(shape)}`;
  if (begin === end) return [report.rankText(rank), "has an empty shard"];
  return [report.rankText(rank),
          end - begin === product(shape) ? `holds ${block}` : `holds elements ${begin}:${end} of ${block}`,
          tensor.width && bytesText((end - begin) * tensor.width)];
}

function layoutText(tensor, shards) {
  const { mesh, axesByDim, partitionAxes } = tensor;
  const names = (axes) => axes.map((axis) => mesh.names[axis]).join(" × ");
  const sentences = axesByDim.flatMap((axes, dim) =>
    (axes.length ? [`Dimension ${dim} is split over ${names(axes)}.`] : []));
  if (partitionAxes.length) {
    sentences.push(`${sentences.length ? "Each block" : "It"} is flattened and dealt out over ${names(partitionAxes)}.`);
  }
  const partial = (tensor.partial ?? []).filter((axis) => mesh.sizes[axis] > 1);
  if (partial.length) return [...sentences, `It is partial: the ranks along ${names(partial)} have yet to combine theirs.`].join(" ");
  const copies = shards[0].length;
  if (!sentences.length) return copies > 1 ? `Each of ${countText(copies)} ranks holds all of it.` : "One rank holds all of it.";
  if (copies > 1) sentences.push(`${countText(copies)} ranks hold each shard.`);
  return sentences.join(" ");
}

function tensorDetails(report, tensor, width, title) {
  const shards = tensor.shards();
  const firstAlike = new Map(shards.flatMap((ranks) => ranks.map((rank) => [rank, ranks[0]])));
  const holds = (rank) => tensor.mesh.has(rank) && tensor.heldBy(rank) > 0;
  const describe = (rank) => describeHolding(report, tensor, rank);
  const matrix = withTooltip(shardPicture(tensor, shards, width), (event) => {
    const ranks = shards.find(([first]) => first === rankAt(event));
    return ranks && [ranksText(ranks), ...describe(ranks[0]).slice(1)];
  });
  const mesh = meshPicture(report.mesh, width,
    (rank) => (holds(rank) ? shardColour(tensor, rank) : ABSENT), describe);
  const highlight = (rank) => {
    for (const element of details.querySelectorAll("[data-rank]")) {
      const isOther = firstAlike.get(+element.dataset.rank) !== firstAlike.get(rank);
      element.classList.toggle("dimmed", firstAlike.has(rank) && isOther);
    }
  };
  const where = tensor.mesh.ranks.length < report.rankCount && ` It lies on ${report.mesh.setText(tensor.mesh.ranks)}.`;
  const details = html("div", {
    pointerover: (event) => highlight(rankAt(event)),
    pointerleave: () => highlight(null),
  }, title, note(`${tensor.type ?? "Shape"} ${shapeText(tensor.shape)}. ${layoutText(tensor, shards)}`, where),
     matrix, mesh);
  return details;
}

function tensorCells(alike) {
  const [tensor] = alike;
  const names = distinct(alike.map((each) => each.name));
  const most = largest(alike.map((each) => each.mostHeld()));
  const partial = tensor.partial?.map((axis) => tensor.mesh.names[axis]).join(" × ");
  return [
    html("td", { class: "glyph" }, shardGlyph(tensor)),
    cell(html("span", { class: "name" }, names.length > 1 ? patternOf(tensor.name) : tensor.name),
         alike.length > 1 && html("span", { class: "note whole" }, ` ×${alike.length}`)),
    html("td", { class: "whole" }, shapeText(tensor.shape)),
    cell(html("code", { class: "whole" }, tensor.spec), partial && html("div", { class: "note whole" }, `partial ${partial}`)),
    numberCell(tensor.width ? bytesText(most * tensor.width) : `${magnitudeText(most)}`),
  ];
}

const byName = new Intl.Collator("en", { numeric: true }).compare;

function showTensors(report, section) {
  const roles = Object.keys(ROLES).filter((role) => report.tensors.some((tensor) => tensor.role === role));
  const [list, details] = [html("div", { class: "scroll" }), html("div", { id: "shards" })];
  let [role, filter] = [roles[0], ""];

  function showMember(alike, index) {
    const title = alike.length > 1
      ? chooser("Tensor", alike.map((tensor) => tensor.name), index, (next) => showMember(alike, next))
      : html("h3", {}, alike[0].name);
    setChildren(details, tensorDetails(report, alike[index], columnWidth(section), title));
  }

  function showList() {
    const matches = report.tensors.filter((tensor) =>
      tensor.role === role && tensor.name.toLowerCase().includes(filter.toLowerCase()));
    // Activations are in the model's order, and the others as the compiler has packed them.
    if (role !== "activation") matches.sort((a, b) => byName(a.name, b.name));
    const groups = grouped(matches, (tensor) =>
      [patternOf(tensor.name), tensor.shape, tensor.type, tensor.spec, tensor.partial, !tensor.partition]);
    const shown = groups.slice(0, MOST_ROWS);
    const choose = (index) => {
      markChosen(rows, index);
      showMember(shown[index], 0);
    };
    const rows = shown.map((alike, index) => choosableRow(false, () => choose(index), tensorCells(alike)));
    const size = role === "activation" ? ">Elements" : ">Bytes";
    setChildren(list, table(["", "Name", "Shape", "Split", `${size} on a rank`], rows),
      groups.length > shown.length && note(`Search to see the other ${countText(groups.length - shown.length)}.`),
      !groups.length && note("No name has that text."));
    const weights = shown.map((alike) => alike.length * alike[0].elements);
    const heaviest = weights.indexOf(largest(weights));
    if (!shown.length) return setChildren(details);
    const { top } = rows[heaviest].getBoundingClientRect();
    list.scrollTop += top - list.getBoundingClientRect().top - 0.6 * list.clientHeight;
    return choose(heaviest);
  }

  setChildren(section,
    heading("Tensors",
      chooser("Kind of tensor", roles.map((each) => ROLES[each]), 0, (index) => {
        role = roles[index];
        showList();
      }),
      html("input", { type: "search", placeholder: "Search names", "aria-label": "Search names", input: (event) => {
        filter = event.target.value;
        showList();
      } })),
    html("div", { class: "columns" }, list, details));
  showList();
}
