// Which elements of a tensor each rank holds. runtime/program/program.proto gives the rules.

class ShardedTensor {
  constructor(entry, mesh, layout, partition) {
    Object.assign(this, entry, { mesh, partition });
    this.dims = layout.map((factors, dim) =>
      (factors.length ? factors : [{ size: this.shape[dim], axes: [] }]));
    if (this.role === "activation") {
      const { layer, line, node } = partsOfLocation(this.location);
      this.name = [layer, withoutFolder(line), entry.name ? `'${entry.name}'` : node].filter(Boolean).join(" ");
    }
    this.elements = product(this.shape);
    const axesOf = (factors) =>
      factors.flatMap((factor) => factor.axes).filter((axis) => mesh.sizes[axis] > 1);
    this.axesByDim = this.dims.map(axesOf);
    this.splitAxes = this.axesByDim.flat();
    this.partitionAxes = partition ? axesOf([partition]) : [];
    // It is drawn as a matrix, whose columns are the dimensions from this one on.
    const lastSplit = this.axesByDim.findLastIndex((axes) => axes.length > 0);
    this.firstColumnDim = this.shape.length < 2 ? 0 : Math.max(1, lastSplit);
  }

  /** The [begin, end) of the factor's digits that the rank holds. */
  blockOf(factor, rank) {
    if (!factor.axes.length) return [0, factor.size];
    const index = this.mesh.indexOver(rank, factor.axes);
    const begin = sum(factor.blocks.slice(0, index));
    return [begin, begin + factor.blocks[index]];
  }

  lengthOf(factors, rank) {
    return product(factors.map((factor) => this.blockOf(factor, rank)).map(([a, b]) => b - a));
  }

  localShape(rank) { return this.dims.map((factors) => this.lengthOf(factors, rank)); }

  /** The first `most` of the [begin, end) ranges that the rank holds along these factors. */
  rangesOf(factors, rank, most) {
    let ranges = [[0, 1]];
    for (const factor of factors) {
      const [first, last] = this.blockOf(factor, rank);
      if (first === last) return [];
      const longer = [];
      for (const [begin, end] of ranges) {
        if (last - first === factor.size) longer.push([begin * factor.size, end * factor.size]);
        for (let at = begin; last - first < factor.size && at < end && longer.length < most; ++at) {
          longer.push([at * factor.size + first, at * factor.size + last]);
        }
      }
      ranges = longer;
    }
    return ranges;
  }

  /** What the rank holds of its block, taken row-major. Only ZeRO leaves it less than all. */
  flatRange(rank) {
    const elements = product(this.localShape(rank));
    if (!this.partition) return [0, elements];
    const part = this.mesh.indexOver(rank, this.partition.axes);
    return this.partition.cuts.slice(part, part + 2).map((cut) => this.clamped(cut, elements));
  }

  /** Where a cut of the bucket falls in a block of that many elements. */
  clamped(cut, elements) { return Math.min(Math.max(cut - this.position, 0), elements); }

  heldBy(rank) {
    const [begin, end] = this.flatRange(rank);
    return end - begin;
  }

  /** The most elements that a rank holds. */
  mostHeld() {
    const block = product(this.dims.flat().map(({ size, axes, blocks }) =>
      (axes.length ? largest(blocks) : size)));
    if (!this.partition) return block;
    const cuts = this.partition.cuts.map((cut) => this.clamped(cut, block));
    return largest(cuts.slice(1).map((cut, part) => cut - cuts[part]));
  }

  /** The lists of ranks that hold the same elements. */
  shards() {
    const axes = [...this.splitAxes, ...this.partitionAxes];
    const shards = sequence(this.mesh.extentOf(axes)).map(() => []);
    for (const rank of this.mesh.ranks) shards[this.mesh.indexOver(rank, axes)].push(rank);
    return shards;
  }

  /** "[0:64, :]", as NumPy would write the rank's block. */
  sliceText(rank) {
    const most = 3;
    return shapeText(this.dims.map((factors, dim) => {
      if (!this.axesByDim[dim].length) return ":";
      const texts = this.rangesOf(factors, rank, most + 1).map((range) => range.join(":"));
      return texts.map((text, index) => (index < most ? text : "…")).join(" + ") || "0:0";
    }));
  }

  /** The factors of the matrix's rows, and those of its columns. */
  sides() {
    return [this.dims.slice(0, this.firstColumnDim), this.dims.slice(this.firstColumnDim)]
      .map((dims) => dims.flat());
  }

  /** The rank's [rows, columns] pairs of ranges in the matrix, from `most` ranges on each side. */
  boxesOf(rank, most) {
    const [rows, columns] = this.sides().map((factors) => this.rangesOf(factors, rank, most));
    const width = this.lengthOf(this.sides()[1], rank);
    return boxesOfFlatRange(...this.flatRange(rank), width).flatMap(([ownRows, ownColumns]) =>
      rangesAt(rows, ownRows).flatMap((row) =>
        rangesAt(columns, ownColumns).map((column) => [row, column])));
  }
}

/** Row-major positions [begin, end) are the rest of a row, whole rows, and the start of a row. */
function boxesOfFlatRange(begin, end, width) {
  const boxes = [];
  while (begin < end) {
    const [row, column] = [Math.floor(begin / width), begin % width];
    const rows = column === 0 ? Math.floor((end - begin) / width) : 0;
    const columns = rows ? width : Math.min(width - column, end - begin);
    boxes.push([[row, row + (rows || 1)], [column, column + columns]]);
    begin += (rows || 1) * columns;
  }
  return boxes;
}

/** The indices at the positions [first, last) among those of `ranges`. */
function rangesAt(ranges, [first, last]) {
  let passed = 0;
  return ranges.flatMap(([begin, end]) => {
    const range = [Math.max(begin, begin + first - passed), Math.min(end, begin + last - passed)];
    passed += end - begin;
    return range[0] < range[1] ? [range] : [];
  });
}
