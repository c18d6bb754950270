// Draws lanes of spans on a canvas, which stays quick with hundreds of thousands. Dragging zooms.

const TIME_COLOURS = {
  forward: ["#6b9be8", "#a9c5f3"],
  backward: ["#f0a550", "#f7cd9b"],
  weights: ["#62bd8e", "#a5dbbf"],
  once: "#b39ddb",
  product: "#4a7fd6",
  kernel: "#a9c5f3",
  wait: "#e0606e",
  transfer: "#566275",
  idle: "#f1f3f7",
};

const isHandOver = (task) => task.name === "send" || task.name === "arrive";
const isWholeStep = (task) => task.name === "train" || task.name === "eval";

/** Null for what is not drawn. A call is drawn first, and its instructions over it. */
function spanColour({ kind, task, name }) {
  if (kind === SPAN.transfer) return TIME_COLOURS.transfer;
  if (isHandOver(task)) return null;
  if (kind === SPAN.wait) return TIME_COLOURS.wait;
  if (kind === SPAN.compute) {
    return isWholeStep(task) && /^(matmul|conv|attention)\w* /.test(name) ? TIME_COLOURS.product : null;
  }
  if (isWholeStep(task)) return TIME_COLOURS.kernel;
  return isRepeated(task) ? TIME_COLOURS[task.name][task.isPale ? 1 : 0] : TIME_COLOURS.once;
}

const isRepeated = (task) => ["forward", "backward", "weights"].includes(task.name);

class TimelineChart {
  static LEFT = 104;
  static RIGHT = 8;
  static AXIS = 20;

  constructor(onZoom) {
    this.onZoom = onZoom;
    this.canvas = html("canvas", {
      role: "img",
      "aria-label": "The timeline of a step",
      pointerdown: (event) => {
        this.canvas.setPointerCapture(event.pointerId);
        this.drag = [event.offsetX, event.offsetX];
      },
      pointermove: (event) => {
        if (!this.drag) return;
        this.drag[1] = event.offsetX;
        this.draw();
      },
      pointerup: () => this.endDrag(),
      pointercancel: () => this.zoom(this.begin, this.end),
      dblclick: () => this.zoom(0, this.length),
    });
    withTooltip(this.canvas, (event) => this.describe(event.offsetX, event.offsetY));
    addEventListener("resize", () => this.draw());
  }

  /** `groups` are {title, lanes}, and lanes are {label, spans}. */
  show(groups, length) {
    const count = sum(groups.map((group) => group.lanes.length));
    const height = Math.max(7, Math.min(count > 2 ? 24 : 40, Math.floor(480 / count)));
    this.titles = [];
    this.lanes = [];
    let top = TimelineChart.AXIS;
    for (const { title, lanes } of groups) {
      this.titles.push({ title, top });
      top += 22;
      for (const { label, spans } of lanes) {
        const strip = spans.some((span) => span.kind === SPAN.transfer) ? Math.ceil(height / 6) : 0;
        const layers = spans.map((span) => ({ span, colour: spanColour(span) }))
          .sort((a, b) => a.span.kind - b.span.kind);
        this.lanes.push({ label, layers, top, height, strip });
        top += height + strip + (height > 12 ? 4 : 1);
      }
    }
    this.canvas.style.height = `${top}px`;
    this.length = length;
    this.zoom(0, length);
  }

  zoom(begin, end) {
    Object.assign(this, { begin, end, drag: null });
    this.onZoom(begin > 0 || end < this.length);
    this.draw();
  }

  endDrag() {
    if (!this.drag) return;
    const [left, right] = ascending(this.drag);
    const [begin, end] = [Math.max(0, this.timeAt(left)), Math.min(this.length, this.timeAt(right))];
    if (right - left > 4 && end - begin > 10) this.zoom(begin, end);
    else this.zoom(this.begin, this.end);
  }

  get scale() {
    const width = this.canvas.clientWidth - TimelineChart.LEFT - TimelineChart.RIGHT;
    return width / (this.end - this.begin);
  }

  timeAt(x) { return this.begin + (x - TimelineChart.LEFT) / this.scale; }

  draw() {
    const { canvas } = this;
    if (!this.lanes) return;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    const family = getComputedStyle(canvas).fontFamily;
    pen.font = `600 13px ${family}`;
    pen.fillStyle = "#1c2430";
    for (const { title, top } of this.titles) pen.fillText(title, 0, top + 11);
    pen.font = `11px ${family}`;
    this.drawAxis(pen, width);
    let labelled = -Infinity;
    for (const lane of this.lanes) {
      if (lane.top - labelled >= 12) {
        labelled = lane.top;
        pen.fillStyle = "#5f6b7c";
        pen.textAlign = "right";
        pen.fillText(lane.label, TimelineChart.LEFT - 8, lane.top + lane.height / 2, TimelineChart.LEFT - 8);
      }
      this.drawLane(pen, lane, width - TimelineChart.RIGHT);
    }
    if (!this.drag) return;
    pen.fillStyle = "#2f62c433";
    pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], height);
  }

  drawAxis(pen, width) {
    const { scale, begin, end } = this;
    pen.textAlign = "left";
    for (const time of ticksBetween(begin, end, Math.max(2, width / 110))) {
      const x = Math.round(TimelineChart.LEFT + (time - begin) * scale);
      pen.fillStyle = "#c3cad6";
      pen.fillRect(x, 2, 1, 14);
      pen.fillStyle = "#5f6b7c";
      if (x < width - 44) pen.fillText(time ? timeText(time, 9) : "0", x + 4, 9);
    }
  }

  drawLane(pen, { layers, top, height, strip }, right) {
    const { scale, begin } = this;
    const left = TimelineChart.LEFT;
    pen.fillStyle = TIME_COLOURS.idle;
    pen.fillRect(left, top, right - left, height);
    const labels = [];
    for (const { span, colour } of layers) {
      const from = Math.max(left, left + (span.begin - begin) * scale);
      const length = Math.min(right, left + (span.begin + span.duration - begin) * scale) - from;
      if (!colour || length <= 0) continue;
      pen.fillStyle = colour;
      if (span.kind === SPAN.transfer) {
        pen.fillRect(from, top + height + 1, length, strip);
      } else if (span.kind === SPAN.wait) {
        // The call's own colour still shows through above it.
        pen.fillRect(from, top + 0.72 * height, length, 0.28 * height);
        pen.fillStyle = "#ffffff90";
        pen.fillRect(from, top, length, 0.72 * height);
      } else {
        pen.fillRect(from, top, span.kind === SPAN.call && length > 4 ? length - 1 : length, height);
      }
      if (span.kind !== SPAN.call || isWholeStep(span.task) || height < 12) continue;
      const label = isRepeated(span.task) ? `${span.name[0].toUpperCase()}${span.microBatch}` : span.name;
      if (length > 6.5 * label.length + 2) labels.push([label, from + length / 2]);
    }
    pen.fillStyle = "#1c2430";
    pen.textAlign = "center";
    for (const [label, x] of labels) pen.fillText(label, x, top + 0.45 * height);
  }

  describe(x, y) {
    const lane = this.lanes.find(({ top, height, strip }) => y >= top && y <= top + height + strip);
    if (!lane || x < TimelineChart.LEFT) return null;
    const time = this.timeAt(x);
    const isOnStrip = y > lane.top + lane.height;
    const lines = lane.layers.map(({ span }) => span)
      .filter((span) => span.begin <= time && time < span.begin + span.duration &&
                        (span.kind === SPAN.transfer) === isOnStrip)
      .flatMap(({ kind, task, name, microBatch, duration, location }) => {
        const which = kind === SPAN.call && (isRepeated(task) || isHandOver(task));
        const what = `${kind === SPAN.wait ? "waiting for " : ""}${name}`;
        return [`${what}${which ? `, micro-batch ${microBatch}` : ""}: ${timeText(duration)}`, location];
      });
    return lines.length > 0 && [`${lane.label}, at ${timeText(time)}`, ...lines];
  }
}
