// What each axis of the mesh does, and which ranks run the same program.

const usesAxis = (tensor, axes, name) => axes.some((axis) => tensor.mesh.names[axis] === name);

function rolesOfAxis(report, name, size) {
  const { pipeline, zero } = report.data.settings;
  const roles = [];
  if (pipeline?.axis === name) {
    const virtual = pipeline.virtual_stages > 1 ? `, each with ${pipeline.virtual_stages} virtual ones` : "";
    roles.push(`Has the pipeline's ${size} stages${virtual}.`);
  }
  const dimOf = (tensor) => tensor.axesByDim.findIndex((axes) => usesAxis(tensor, axes, name));
  const inputs = report.tensors.filter((tensor) => tensor.role === "input" && dimOf(tensor) >= 0);
  for (const alike of grouped(inputs, dimOf)) {
    const names = distinct(alike.map((tensor) => tensor.name));
    roles.push(`Splits the input${names.length > 1 ? "s" : ""} ${listText(names, 4)} along dimension ${dimOf(alike[0])}.`);
  }
  const { parameters } = report;
  const split = parameters.filter((tensor) => dimOf(tensor) >= 0).length;
  if (split) roles.push(`Splits ${countText(split)} of the ${counted(parameters.length, "parameter tensor")}.`);
  const dealt = report.tensors.filter((tensor) => usesAxis(tensor, tensor.partitionAxes, name));
  if (dealt.length) {
    const what = ["optimizer state", "gradients and optimizer state", "parameters, gradients and optimizer state"];
    roles.push(zero ? `Deals out the ${what[zero - 1]} (ZeRO ${zero}).` : "Deals out optimizer state.");
  }
  return roles.join(" ") || "Splits no input and no parameter.";
}

/** The most that a rank sends in a step, by the axes that the transfers run along. */
function trafficByAxes(report) {
  const most = new Map();
  for (const { collectives } of report.classes) {
    for (const rows of grouped(collectives, (row) => row.group.axes)) {
      const { axes } = rows[0].group;
      most.set(axes, Math.max(most.get(axes) ?? 0, sum(rows.map((row) => row.bytes * row.calls))));
    }
  }
  return most;
}

function axesTable(report) {
  const { mesh } = report;
  const traffic = trafficByAxes(report);
  const row = (name, size, roles) => html("tr", {},
    html("td", { class: "whole" }, html("b", {}, name)), numberCell(size), cell(roles),
    numberCell(bytesText(traffic.get(name) ?? 0), traffic.get(name) ?? 0));
  return table(["Axis", ">Size", "What it does", ">Most sent by a rank"], [
    mesh.longAxes.map((axis) =>
      row(mesh.names[axis], countText(mesh.sizes[axis]), rolesOfAxis(report, mesh.names[axis], mesh.sizes[axis]))),
    [...traffic.keys()].filter((axes) => axes && !mesh.names.includes(axes))
      .map((axes) => row(axes, "", "Transfers along these axes at once.")),
  ]);
}

function showMesh(report, section) {
  const { classes, classOfRank } = report;
  const picture = meshPicture(report.mesh, columnWidth(section),
    (rank) => colourOf(classes.indexOf(classOfRank.get(rank)), classes.length),
    (rank) => {
      const own = classOfRank.get(rank);
      return [report.rankText(rank), `${bytesText(own.peak_bytes)} of memory`,
              `sends up to ${bytesText(own.sent_bytes)} in a step`];
    });
  picture.addEventListener("click", (event) => {
    if (rankAt(event) !== null) report.chooseClass(classOfRank.get(rankAt(event)));
  });
  setChildren(section, heading("Mesh"), html("div", { class: "columns" },
    report.rankCount > 1 ? axesTable(report) : note("There is one rank, so nothing is split."),
    html("div", {}, picture, html("div", { class: "note" }, classes.length === 1
      ? "Every rank runs the same program."
      : `Ranks of one colour run the same program. There are ${countText(classes.length)} such classes.`))));
}

/** Of one of a section's two columns. */
function columnWidth(section) {
  const inner = section.clientWidth - 36;
  return Math.floor(innerWidth > 900 ? (inner - 26) / 2 : inner);
}
