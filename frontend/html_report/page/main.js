// Fills in the page.

const report = new Report(JSON.parse(document.getElementById("data").textContent));
document.title = `${report.data.title} – Meshwright`;
document.getElementById("title").textContent = report.data.title;
for (const [id, show] of Object.entries({
  summary: showSummary,
  mesh: showMesh,
  tensors: showTensors,
  timeline: showTimeline,
  memory: showMemory,
  collectives: showCollectives,
  plan: showPlan,
})) {
  show(report, document.getElementById(id));
}
