// The compiler's data, unpacked, and what the reader has chosen. Times are in nanoseconds.

class Report extends EventTarget {
  constructor(data) {
    super();
    this.data = data;
    this.rankCount = sum(data.rank_classes.map((entry) => entry.ranks.length));
    // A model may use several meshes, of which none has every rank.
    this.mesh = new Mesh(data.mesh.ranks.length === this.rankCount ? data.mesh
      : { names: ["rank"], sizes: [this.rankCount], ranks: sequence(this.rankCount) });
    const meshes = data.meshes.map((entry) => new Mesh(entry));
    this.tensors = data.tensors.map((entry) => new ShardedTensor(
      entry, meshes[entry.mesh], data.layouts[entry.layout], data.partitions[entry.partition]));
    // The copies of a tied weight have its name.
    this.parameters = grouped(this.tensors.filter((tensor) => tensor.role === "parameter"),
                              (tensor) => tensor.name).map(([first]) => first);
    this.classes = data.rank_classes.map((entry) => this.unpackClass(entry));
    this.classOfRank = new Map(this.classes.flatMap((own) => own.ranks.map((rank) => [rank, own])));
    this.predictedStep = data.predicted ? data.predicted_step_ms * 1e6 : null;
    this.chosenClass = this.classWithMost("peak_bytes");
    this.measurement = data.trace ? new Measurement(data.trace, this.classes) : null;
  }

  unpackClass(entry) {
    const { texts } = this.data;
    const tasks = entry.tasks.map(([name, instructions]) => ({ name: texts[name], instructions }));
    const calls = entry.calls.map(([task, microBatch]) => ({ task: tasks[task], microBatch }));
    const virtual = this.data.settings.pipeline?.virtual_stages ?? 1;
    for (const alike of grouped(distinct(calls.map((call) => call.task)), (task) => task.name)) {
      // Any further tasks of the kind do small jobs for other stages.
      const least = ascending(alike.map((task) => task.instructions)).at(-virtual);
      const chunks = alike.filter((task) => task.instructions >= least);
      if (alike[0].name !== "forward") chunks.reverse();
      chunks.forEach((task, turn) => { task.isPale = virtual > 1 && turn % 2 === 1; });
    }
    const groups = entry.groups.map((ranks) => {
      const names = this.mesh.axesAmong(ranks).map((axis) => this.mesh.names[axis]);
      return { ranks, axes: names.join(" × ") };
    });
    const collectives = entry.collectives.map((row) => ({
      ...row, group: groups[row.group], kind: texts[row.kind], type: texts[row.type],
      location: texts[row.location], value: texts[row.value], reason: texts[row.reason],
    }));
    return { ...entry, label: this.mesh.setText(entry.ranks), calls, collectives,
             spans: unpackSpans(entry.spans, calls, texts) };
  }

  classWithMost(field) {
    return this.classes.reduce((best, each) => (each[field] > best[field] ? each : best));
  }

  chooseClass(rankClass) {
    this.chosenClass = rankClass;
    this.dispatchEvent(new Event("class"));
  }

  setMeasurement(measurement) {
    this.measurement = measurement;
    this.dispatchEvent(new Event("measurement"));
  }

  /** Calls `draw` now, and after each such event. */
  follow(event, draw) {
    this.addEventListener(event, draw);
    draw();
  }

  rankText(rank) {
    const place = this.mesh.names[0] === "rank" ? "" : this.mesh.placeText(rank);
    return place ? `rank ${rank} (${place})` : `rank ${rank}`;
  }
}

/** The span of a call comes after those of its instructions. */
function unpackSpans(numbers, calls, texts) {
  const spans = [];
  for (let at = 0, call = 0; at < numbers.length; at += 6) {
    const [kind, name, location, microBatch, begin, duration] = numbers.slice(at, at + 6);
    spans.push({ kind, task: calls[call]?.task, name: texts[name], location: texts[location],
                 microBatch, begin, duration });
    if (kind === SPAN.call) ++call;
  }
  return spans;
}

/** For the sections that show one class at a time. Nothing if there is only one. */
function classChooser(report) {
  const { classes } = report;
  return classes.length > 1 && chooser("Ranks", classes.map((each) => each.label),
    classes.indexOf(report.chosenClass), (index) => report.chooseClass(classes[index]));
}
