// Ranks in a grid with named axes.

class Mesh {
  /** `ranks` has the rank at each coordinate, row-major. */
  constructor({ names, sizes, ranks }) {
    Object.assign(this, { names, sizes, ranks });
    this.positions = new Map(ranks.map((rank, position) => [rank, position]));
    this.strides = sizes.map((_, axis) => product(sizes.slice(axis + 1)));
    this.longAxes = sequence(sizes.length).filter((axis) => sizes[axis] > 1);
  }

  has(rank) { return this.positions.has(rank); }

  coordinate(rank, axis) {
    return Math.floor(this.positions.get(rank) / this.strides[axis]) % this.sizes[axis];
  }

  /** The rank's row-major position over some axes. */
  indexOver(rank, axes) {
    return axes.reduce((index, axis) => index * this.sizes[axis] + this.coordinate(rank, axis), 0);
  }

  extentOf(axes) { return product(axes.map((axis) => this.sizes[axis])); }

  /** "dp 1, tp 0". */
  placeText(rank, axes = this.longAxes) {
    return axes.map((axis) => `${this.names[axis]} ${this.coordinate(rank, axis)}`).join(", ");
  }

  /** The axes along which the ranks differ. */
  axesAmong(ranks) {
    return this.longAxes.filter((axis) =>
      ranks.some((rank) => this.coordinate(rank, axis) !== this.coordinate(ranks[0], axis)));
  }

  /** "pp 3" if the ranks are a slice of the mesh, and otherwise their numbers. */
  setText(ranks) {
    if (ranks.length === this.ranks.length) return ranks.length === 1 ? "rank 0" : "all ranks";
    const taken = this.longAxes.map((axis) =>
      [axis, ascending(distinct(ranks.map((rank) => this.coordinate(rank, axis))))]);
    if (product(taken.map(([, values]) => values.length)) !== ranks.length) return ranksText(ranks);
    return taken.filter(([axis, values]) => values.length < this.sizes[axis])
                .map(([axis, values]) => `${this.names[axis]} ${runsText(values)}`).join(", ");
  }
}
