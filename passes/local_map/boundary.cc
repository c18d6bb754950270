#include "passes/local_map/boundary.h"

#include <set>

namespace meshwright {
namespace {

using nn::Reduction;
using nn::Tensor;

/// One index for each member along `axis`.
dist::Factor oneEach(const Grid& grid, int axis) {
  const int64_t members = grid.mesh().getSizes()[axis];
  return {members, {axis}, dist::Blocks(members, 1)};
}

/// The factors of all dimensions, in order.
dist::DimLayout factorsOf(const dist::Sharding& sharding) {
  dist::DimLayout factors;
  for (auto [layout, size] : llvm::zip_equal(sharding.dims, sharding.shape)) {
    if (layout.empty()) factors.push_back({size});
    llvm::append_range(factors, layout);
  }
  return factors;
}

void pinAll(const Grid& grid, Stacks& stacks) {
  for (const int64_t cell : llvm::seq(grid.cellCount()))
    stacks[cell] = grid.pin(cell, stacks[cell]);
}

/// Gives each piece a dimension of size `size` before `dim`, taken out of `dim` if there is one.
void addDim(Stacks& stacks, int64_t dim, int64_t size) {
  for (Stack& stack : stacks) {
    Shape shape(stack.pieceShape());
    if (dim < std::ssize(shape)) shape[dim] /= size;
    shape.insert(shape.begin() + dim, size);
    stack = Grid::reshape(stack, shape);
  }
}

/// Gives member i index i of `dim`, and drops that dimension.
void dealOut(const Grid& grid, Stacks& stacks, int64_t dim, int axis) {
  grid.split(stacks, dim, oneEach(grid, axis));
  for (Stack& stack : stacks) {
    const ArrayRef<int64_t> shape = stack.pieceShape();
    stack = Grid::reshape(stack, nn::pick(shape, nn::otherDims(std::ssize(shape), dim)));
  }
}

/// Whether two values are computed alike from the same values.
bool areAlike(Value first, Value second) {
  SmallVector<std::pair<Value, Value>> pending{{first, second}};
  DenseSet<std::pair<Value, Value>> seen;
  while (!pending.empty()) {
    const auto [a, b] = pending.pop_back_val();
    if (a == b || !seen.insert({a, b}).second) continue;
    Operation* x = a.getDefiningOp();
    Operation* y = b.getDefiningOp();
    if (x->getName() != y->getName() || a.getType() != b.getType() ||
        cast<OpResult>(a).getResultNumber() != cast<OpResult>(b).getResultNumber() ||
        !(isPure(x) || isa<nn::WatchOp>(x)) || x->getAttrDictionary() != y->getAttrDictionary() ||
        x->getNumOperands() != y->getNumOperands()) {
      return false;
    }
    for (auto [left, right] : llvm::zip_equal(x->getOperands(), y->getOperands())) {
      pending.emplace_back(left, right);
    }
  }
  return true;
}

bool isReplicatedOver(const Grid& grid, const Stacks& stacks, int axis) {
  return llvm::all_of(grid.linesAlong(axis), [&](const Shape& line) {
    return llvm::all_of(line, [&](int64_t cell) {
      return !llvm::is_contained(stacks[cell].varies, axis) &&
             areAlike(stacks[cell].tensor, stacks[line[0]].tensor);
    });
  });
}

bool exchange(const Grid& grid, dist::GroupExchangeOp op, Stacks& stacks, int axis) {
  const auto split = static_cast<int64_t>(op.getSplit());
  const auto join = static_cast<int64_t>(op.getJoin());
  addDim(stacks, split, grid.mesh().getSizes()[axis]);
  if (!grid.join(stacks, join + (join >= split ? 1 : 0), {axis})) return false;
  dealOut(grid, stacks, split, axis);
  return true;
}

bool shift(const Grid& grid, int64_t distance, Stacks& stacks, int axis) {
  addDim(stacks, 0, 1);
  if (!grid.join(stacks, 0, {axis})) return false;
  for (Stack& stack : stacks) stack.tensor = roll(stack.tensor, distance, stack.lead());
  dealOut(grid, stacks, 0, axis);
  return true;
}

bool apply(const Grid& grid, Operation* op, Stacks& stacks, int axis) {
  if (auto reduce = dyn_cast<dist::GroupReduceOp>(op)) {
    return grid.reduce(stacks, reduce.getKind(), axis);
  }
  if (auto gather = dyn_cast<dist::GroupGatherOp>(op)) {
    return grid.join(stacks, static_cast<int64_t>(gather.getDim()), {axis});
  }
  if (auto scatter = dyn_cast<dist::GroupScatterOp>(op)) {
    const auto dim = static_cast<int64_t>(scatter.getDim());
    addDim(stacks, dim, grid.mesh().getSizes()[axis]);
    if (!grid.reduce(stacks, Reduction::Sum, axis)) return false;
    dealOut(grid, stacks, dim, axis);
    return true;
  }
  if (auto all = dyn_cast<dist::GroupExchangeOp>(op)) return exchange(grid, all, stacks, axis);
  return shift(grid, cast<dist::GroupShiftOp>(op).getShift(), stacks, axis);
}

}  // namespace

Stacks takeApart(const Grid& grid, Tensor global, const dist::Sharding& sharding) {
  nn::Builder& builder = global.builder();
  const dist::DimLayout factors = factorsOf(sharding);
  global = builder.make<dist::ShardOp>(global.value(), sharding.reduced().attr());
  global =
      reshape(global, llvm::map_to_vector(factors, [](const auto& each) { return each.size; }));
  Stacks stacks(grid.cellCount(), {global});
  for (auto [dim, factor] : llvm::enumerate(factors)) {
    grid.split(stacks, static_cast<int64_t>(dim), factor);
  }
  for (const int64_t cell : llvm::seq(grid.cellCount())) {
    stacks[cell] = Grid::reshape(stacks[cell], sharding.localShape(grid.coordinatesOf(cell)));
  }
  for (const int axis : sharding.reduction == Reduction::Avg ? dist::Axes() : sharding.partial) {
    const Stacks coordinates = coordinatesAlong(grid, builder, grid.mesh().getNames()[axis]);
    for (const int64_t cell : llvm::seq(grid.cellCount())) {
      const Stack all = grid.widen(cell, stacks[cell], {axis});
      const Tensor place = grid.widen(cell, coordinates[cell], all.varies).tensor;
      const ArrayRef<int64_t> shape = all.tensor.shape();
      const Tensor isFirst = broadcast(equal(place, 0), shape, range(0, all.lead()));
      const Tensor nothing =
          builder.fill(shape, nn::identityOf(sharding.reduction, global.elementType()));
      stacks[cell] = {select(isFirst, all.tensor, nothing), all.varies};
    }
  }
  // What all cells share stays one value, so that its gradient is reduced once.
  if (!stacks[0].varies.empty()) pinAll(grid, stacks);
  return stacks;
}

FailureOr<Tensor> putTogether(const Grid& grid, Stacks stacks, const dist::Sharding& sharding,
                              Operation* yield, size_t result) {
  for (const int axis : grid.allAxes()) {
    if (sharding.splitsOver(axis) || sharding.isPartialOver(axis) ||
        elementsIn(sharding.shape) == 0 || isReplicatedOver(grid, stacks, axis)) {
      continue;
    }
    InFlightDiagnostic error = emitError(yield->getParentOp()->getLoc())
                               << "result " << result
                               << " of this local_map is said to be replicated "
                               << "over '" << grid.mesh().getNames()[axis].getValue()
                               << "', but may differ between the ranks along it; say that it is "
                               << "split or partial there, or reduce it in the body";
    error.attachNote(yield->getOperand(result).getLoc()) << "it is computed here";
    return error;
  }
  nn::Builder& builder = stacks[0].tensor.builder();
  if (elementsIn(sharding.shape) == 0)
    return builder.fill(stacks[0].tensor.type().clone(sharding.shape), 0);
  pinAll(grid, stacks);
  const dist::DimLayout factors = factorsOf(sharding);
  for (const int64_t cell : llvm::seq(grid.cellCount())) {
    stacks[cell] =
        Grid::reshape(stacks[cell], llvm::map_to_vector(factors, [&](const auto& factor) {
                        return dist::localSize(grid.mesh().getSizes(), {factor}, factor.size,
                                               grid.coordinatesOf(cell));
                      }));
  }
  // The shapes have been checked, so these succeed.
  for (const int axis : sharding.partial) grid.reduce(stacks, sharding.reduction, axis);
  for (auto [dim, factor] : llvm::enumerate(factors)) {
    grid.join(stacks, static_cast<int64_t>(dim), factor.axes);
  }
  return builder.make<dist::ShardOp>(reshape(stacks[0].tensor, sharding.shape).value(),
                                     sharding.attr());
}

Stacks coordinatesAlong(const Grid& grid, nn::Builder& builder, StringAttr axis) {
  const int position = grid.mesh().findAxis(axis).value();
  Stacks stacks(grid.cellCount(), {builder.iota(grid.mesh().getSizes()[position], 0)});
  dealOut(grid, stacks, 0, position);
  pinAll(grid, stacks);
  return stacks;
}

bool isGroupOp(Operation* op) {
  return isa<dist::GroupReduceOp, dist::GroupGatherOp, dist::GroupScatterOp, dist::GroupExchangeOp,
             dist::GroupShiftOp>(op);
}

LogicalResult communicate(const Grid& grid, Operation* op, Stacks& stacks) {
  std::set<std::string> shapes;
  for (const Stack& stack : stacks) shapes.insert(listText(stack.pieceShape()));
  pinAll(grid, stacks);
  if (!apply(grid, op, stacks,
             grid.mesh().findAxis(op->getAttrOfType<StringAttr>("axis")).value())) {
    InFlightDiagnostic error = op->emitOpError("cannot combine the ranks' pieces, of shapes ");
    error << llvm::join(shapes, " and ") << "; pad them to one shape, or split the input evenly";
    error.attachNote(op->getParentOp()->getLoc()) << "in this local_map";
    return error;
  }
  pinAll(grid, stacks);
  return success();
}

}  // namespace meshwright
