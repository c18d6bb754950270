#include "dialects/nn/batching.h"

namespace meshwright::nn {
namespace {

/// A gather, or the gather of which a scatter is the transpose.
struct Gathering {
  Value table;
  Value indices;
  Value picked;
  int64_t dim;
  int64_t batchDims;

  LogicalResult verify(Operation* op) const {
    if (failed(verifyDims(op, dim, table))) return failure();
    if (batchDims < 0 || batchDims > std::min(dim, rankOf(indices)) ||
        shapeOf(table).take_front(batchDims) != shapeOf(indices).take_front(batchDims)) {
      return op->emitOpError() << "needs its " << batchDims << " batch dimensions to come before "
                               << "dimension " << dim << " and to match those of the indices";
    }
    if (shapeOf(table)[dim] == 0 && elementsIn(picked) > 0) {
      return op->emitOpError("cannot index a dimension of size 0");
    }
    const Shape shape = gatheredShape(shapeOf(table), shapeOf(indices), dim, batchDims);
    if (shapeOf(picked) == ArrayRef(shape)) return success();
    return op->emitOpError() << "picks entries of shape " << listText(shape) << ", not "
                             << listText(shapeOf(picked));
  }

  /// Factor labels for the table, the indices and the picked entries.
  std::array<Shape, 3> labels() const {
    Shape ofTable = range(0, rankOf(table));
    // Each rank picks from its own rows, and the picks add up. Booleans do not.
    if (typeOf(table).getElementType().isInteger(1)) ofTable[dim] = FactorRule::kWhole;
    Shape ofIndices = range(0, batchDims);
    llvm::append_range(ofIndices,
                       range(rankOf(table), rankOf(table) + rankOf(indices) - batchDims));
    return {ofTable, ofIndices, gatheredShape(ofTable, ofIndices, dim, batchDims)};
  }

  /// For a table that is split along `dim`: the rank's row for each index, or -1.
  Tensor localRows(Piece& piece, unsigned tablePosition) const {
    const Tensor own = piece.operand(1);
    const int64_t bound = shapeOf(table)[dim];
    std::string subject = llvm::formatv("the {0} entries of dimension {1}", bound, dim);
    if (auto source = table.getDefiningOp<Source>(); source && dim == 0) {
      subject = llvm::formatv("the {0} rows of '{1}'", bound, source.getLabel());
    }
    return piece.localIndices(tablePosition, dim,
                              own.builder().make<CheckIndexOp>(own.value(), bound, subject));
  }

  /// `entries`, with zeros for the indices whose rows are elsewhere.
  Tensor onlyHeld(Tensor entries, Tensor rows) const {
    const Shape dims = joined(range(0, batchDims), range(dim, dim + rows.rank() - batchDims));
    return select(broadcast(rows >= 0, entries.shape(), dims), entries, 0);
  }
};

Gathering gatheringOf(GatherOp op) {
  return {op.getTable(), op.getIndices(), op.getResult(), static_cast<int64_t>(op.getDim()),
          static_cast<int64_t>(op.getBatchDims())};
}

Gathering gatheringOf(ScatterAddOp op) {
  return {op.getResult(), op.getIndices(), op.getUpdates(), static_cast<int64_t>(op.getDim()),
          static_cast<int64_t>(op.getBatchDims())};
}

}  // namespace

Shape gatheredShape(ArrayRef<int64_t> table, ArrayRef<int64_t> indices, int64_t dim,
                    int64_t batchDims) {
  Shape shape(table.take_front(dim));
  llvm::append_range(shape, indices.drop_front(batchDims));
  llvm::append_range(shape, table.drop_front(dim + 1));
  return shape;
}

LogicalResult GatherOp::verify() { return gatheringOf(*this).verify(*this); }

Value GatherOp::getIndexed() { return getTable(); }

FactorRule GatherOp::getFactorRule() {
  return FactorRule::labelled(*this, gatheringOf(*this).labels()).linearIn({{0}});
}

Tensor GatherOp::pullback(unsigned /*operand*/, Tensor g) {
  const Gathering form = gatheringOf(*this);
  return scatterAdd(g, g.builder()(getIndices()), shapeOf(getTable()), form.dim, form.batchDims);
}

Tensor GatherOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  const Gathering form = gatheringOf(*this);
  // A table that is the same each time is not copied.
  auto repeat = operands[0].value().getDefiningOp<BroadcastOp>();
  if (repeat && form.dim == 0 && repeat.getDims() == ArrayRef(range(lead, operands[0].rank()))) {
    return gather(operands[0].builder()(repeat.getInput()), operands[1], 0);
  }
  return gather(operands[0], operands[1], form.dim + lead, form.batchDims + lead);
}

Tensor GatherOp::buildPiece(Piece& piece) {
  const Gathering form = gatheringOf(*this);
  const Tensor table = piece.operand(0);
  if (elementsIn(table) == 0) return table.builder().fill(piece.type(), 0);
  if (!piece.isSplit(0, form.dim)) {
    return gather(table, piece.operand(1), form.dim, form.batchDims);
  }
  const Tensor rows = form.localRows(piece, 0);
  return form.onlyHeld(gather(table, apply<ReluOp>(rows), form.dim, form.batchDims), rows);
}

Lanes GatherOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const size_t pickedDims = rankOf(getIndices()) - getBatchDims();
  SmallVector<Index> inIndices(coordinates.take_front(getBatchDims()));
  llvm::append_range(inIndices, coordinates.slice(getDim(), pickedDims));
  const int64_t bound = shapeOf(getTable())[getDim()];
  const Lanes index = emitter.checkIndex(
      *this, emitter.load(getIndices(), linearize(inIndices, shapeOf(getIndices())), {}), bound);

  SmallVector<Index> inTable(coordinates.take_front(getDim()));
  inTable.push_back(emitter.space().data(index.value(), bound));
  llvm::append_range(inTable, coordinates.drop_front(getDim() + pickedDims));
  return emitter.load(getTable(), linearize(inTable, shapeOf(getTable())), {});
}

LogicalResult ScatterAddOp::verify() { return gatheringOf(*this).verify(*this); }

Value ScatterAddOp::getIndexed() { return getResult(); }

FactorRule ScatterAddOp::getFactorRule() {
  auto [table, indices, picked] = gatheringOf(*this).labels();
  return FactorRule::labelled(*this, {picked, indices, table}).linearIn({{0}});
}

Tensor ScatterAddOp::pullback(unsigned /*operand*/, Tensor g) {
  const Gathering form = gatheringOf(*this);
  return gather(g, g.builder()(getIndices()), form.dim, form.batchDims);
}

Tensor ScatterAddOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  const Gathering form = gatheringOf(*this);
  return scatterAdd(operands[0], operands[1],
                    joined(operands[0].shape().take_front(lead), getType().getShape()),
                    form.dim + lead, form.batchDims + lead);
}

Tensor ScatterAddOp::buildPiece(Piece& piece) {
  const Gathering form = gatheringOf(*this);
  Tensor updates = piece.operand(0);
  Tensor rows = piece.operand(1);
  if (piece.type().getNumElements() == 0) return updates.builder().fill(piece.type(), 0);
  if (piece.isSplit(2, form.dim)) {
    rows = form.localRows(piece, 2);
    updates = form.onlyHeld(updates, rows);
    rows = apply<ReluOp>(rows);
  }
  return scatterAdd(updates, rows, piece.type().getShape(), form.dim, form.batchDims);
}

Value ScatterAddOp::simplify(Builder& builder) {
  return elementsIn(getUpdates()) == 0 ? builder.fill(getType(), 0).value() : nullptr;
}

FactorRule CheckIndexOp::getFactorRule() { return FactorRule::elementwise(*this); }

Lanes CheckIndexOp::emitLanes(ArrayRef<Lanes> operands) {
  return operands[0].emitter().checkIndex(*this, operands[0], static_cast<int64_t>(getBound()));
}

int CheckIndexOp::getCost() { return 4; }

}  // namespace meshwright::nn
