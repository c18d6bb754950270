// Slice, pad, concat and roll: the ops that shift positions along a dimension.
#include <numeric>

#include "dialects/nn/batching.h"

namespace meshwright::nn {
namespace {

using Window = FactorRule::Window;

constexpr int64_t kMostParts = 16;

/// Checks that `starts + i * steps` stays inside `outer` for every index i of `inner`.
LogicalResult verifyWindow(Operation* op, ArrayRef<int64_t> inner, ArrayRef<int64_t> outer,
                           ArrayRef<int64_t> starts, ArrayRef<int64_t> steps) {
  if (!llvm::all_equal({inner.size(), outer.size(), starts.size(), steps.size()})) {
    return op->emitOpError("needs a start and a step for each dimension, and keeps the rank");
  }
  for (auto [dim, size, bound, start, step] : llvm::enumerate(inner, outer, starts, steps)) {
    int64_t last = 0;
    const bool overflows =
        llvm::MulOverflow(size - 1, step, last) != 0 || llvm::AddOverflow(last, start, last) != 0;
    const bool leaves = overflows || std::min(start, last) < 0 || std::max(start, last) >= bound;
    if (step == 0 || (size > 0 && leaves)) {
      return op->emitOpError() << "cannot fit " << size << " indices from " << start << " by "
                               << step << " in dimension " << dim << ", of size " << bound;
    }
  }
  return success();
}

/// The dimensions that a slice or a pad does not pass through as they are.
template <typename Op>
Shape changedDims(Op op) {
  Shape dims;
  for (auto [dim, from, to, step] :
       llvm::enumerate(shapeOf(op.getInput()), op.getType().getShape(), op.getSteps())) {
    if (from != to || step != 1) dims.push_back(static_cast<int64_t>(dim));
  }
  return dims;
}

int64_t sizeAt(Operation* op, const Window::Side& side) {
  const bool isResult = side.tensor == op->getNumOperands();
  return shapeOf(isResult ? op->getResult(0) : op->getOperand(side.tensor))[side.dim];
}

/// The length of the parts, if the window treats its dimension as a few long and equal ones, as
/// for a fused q, k and v. Otherwise 0.
int64_t partLength(Operation* op, const Window& window) {
  const int64_t total = sizeAt(op, window.wide);
  int64_t length = total;
  for (const Window::Side& side : window.narrow) {
    if (sizeAt(op, side) == 0) return 0;
    length = std::gcd(length, std::gcd(side.offset, sizeAt(op, side)));
  }
  const bool isParts = window.stride == 1 && !window.cyclic && length > 1 &&
                       total / length <= std::min(length, kMostParts);
  return isParts ? length : 0;
}

/// Equal parts are each split alike, so that nothing moves. Anything else needs a halo.
FactorRule shiftingRule(Operation* op, ArrayRef<Window> windows) {
  const Shape dims = llvm::map_to_vector(windows, [](const Window& each) { return each.wide.dim; });
  FactorRule rule = FactorRule::elementwise(op, dims);
  const auto addFactor = [&](int64_t size, FactorRule::Kind kind) {
    rule.factors.push_back({size, kind});
    return static_cast<int>(rule.factors.size()) - 1;
  };
  for (const Window& window : windows) {
    const int64_t length = partLength(op, window);
    const int shared = length > 0 ? addFactor(length, FactorRule::Kind::Parallel) : -1;
    for (const Window::Side& side :
         llvm::concat<const Window::Side>(ArrayRef(window.wide), window.narrow)) {
      FactorRule::Dim& dim = rule.tensors[side.tensor][side.dim];
      const int64_t size = sizeAt(op, side);
      if (length > 0 && size > length)
        dim.push_back(addFactor(size / length, FactorRule::Kind::Whole));
      dim.push_back(length > 0 ? shared : addFactor(size, FactorRule::Kind::Parallel));
    }
    if (length == 0) rule.windows.push_back(window);
  }
  return std::move(rule).linearIn(llvm::to_vector<2>(llvm::seq(op->getNumOperands())));
}

template <typename Op>
SmallVector<Window> windowsOf(Op op) {
  constexpr unsigned kWide = std::is_same_v<Op, SliceOp> ? 0 : 1;
  return llvm::map_to_vector(changedDims(op), [&](int64_t dim) {
    return Window{{kWide, dim}, {{1 - kWide, dim, op.getStarts()[dim]}}, op.getSteps()[dim]};
  });
}

/// The starts of a slice or a pad between a rank's pieces.
template <typename Op>
Shape localStarts(Op op, Piece& piece) {
  const FactorRule rule = op.getFactorRule();
  Shape starts(op.getStarts());
  for (size_t position = 0; const Window& window : windowsOf(op)) {
    const int64_t dim = window.wide.dim;
    const int64_t length = partLength(op, window);
    starts[dim] = length == 0 ? piece.window(position++).narrow[0].offset
                              : starts[dim] / length * piece.sizeOf(rule.tensors[0][dim].back());
  }
  return starts;
}

/// Whether no index that the slice reads is one that the pad has filled.
bool missesAll(SliceOp slice, PadOp pad) {
  return llvm::any_of(range(0, slice.getType().getRank()), [&](int64_t dim) {
    const auto endsOf = [&](auto op, int64_t size) -> std::pair<int64_t, int64_t> {
      const int64_t first = op.getStarts()[dim];
      return std::minmax({first, first + ((size - 1) * op.getSteps()[dim])});
    };
    const auto read = endsOf(slice, slice.getType().getDimSize(dim));
    const auto filled = endsOf(pad, shapeOf(pad.getInput())[dim]);
    return read.second < filled.first || filled.second < read.first;
  });
}

}  // namespace

LogicalResult SliceOp::verify() {
  return verifyWindow(*this, getType().getShape(), shapeOf(getInput()), getStarts(), getSteps());
}

FactorRule SliceOp::getFactorRule() { return shiftingRule(*this, windowsOf(*this)); }

Tensor SliceOp::buildPiece(Piece& piece) {
  return slice(piece.operand(0), piece.type().getShape(), localStarts(*this, piece), getSteps());
}

Tensor SliceOp::pullback(unsigned /*operand*/, Tensor g) {
  return pad(g, shapeOf(getInput()), getStarts(), getSteps());
}

Tensor SliceOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return slice(operands[0], joined(operands[0].shape().take_front(lead), getType().getShape()),
               joined(Shape(lead, 0), getStarts()), joined(Shape(lead, 1), getSteps()));
}

Value SliceOp::simplify(Builder& builder) {
  const Shape changed = changedDims(*this);
  if (changed.empty()) return getInput();
  if (auto padded = getInput().getDefiningOp<PadOp>()) {
    if (padded.getInput().getType() == getType() && padded.getStarts() == getStarts() &&
        padded.getSteps() == getSteps()) {
      return padded.getInput();
    }
    if (missesAll(*this, padded)) return builder.fill(getType(), 0);
  }
  auto parts = getInput().getDefiningOp<ConcatOp>();
  const int64_t dim = changed[0];
  if (!parts || changed.size() > 1 || std::cmp_not_equal(parts.getDim(), dim) ||
      getSteps()[dim] != 1)
    return nullptr;
  for (int64_t start = 0; const Value part : parts.getInputs()) {
    if (start == getStarts()[dim] && part.getType() == getType()) return part;
    start += shapeOf(part)[dim];
  }
  return nullptr;
}

Strides SliceOp::getStrides() {
  Strides view = Strides::rowMajor(shapeOf(getInput()));
  for (auto [stride, start, step] : llvm::zip_equal(view.strides, getStarts(), getSteps())) {
    view.offset += start * stride;
    stride *= step;
  }
  return view;
}

LogicalResult PadOp::verify() {
  return verifyWindow(*this, shapeOf(getInput()), getType().getShape(), getStarts(), getSteps());
}

FactorRule PadOp::getFactorRule() { return shiftingRule(*this, windowsOf(*this)); }

Tensor PadOp::buildPiece(Piece& piece) {
  return pad(piece.operand(0), piece.type().getShape(), localStarts(*this, piece), getSteps());
}

Tensor PadOp::pullback(unsigned /*operand*/, Tensor g) {
  return slice(g, shapeOf(getInput()), getStarts(), getSteps());
}

Tensor PadOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return pad(operands[0], joined(operands[0].shape().take_front(lead), getType().getShape()),
             joined(Shape(lead, 0), getStarts()), joined(Shape(lead, 1), getSteps()));
}

Value PadOp::simplify(Builder& builder) {
  if (elementsIn(getInput()) == 0 || isFilledWith(getInput(), 0)) return builder.fill(getType(), 0);
  return changedDims(*this).empty() ? getInput() : nullptr;
}

Lanes PadOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const ArrayRef<int64_t> shape = shapeOf(getInput());
  SmallVector<Index> source(coordinates);
  Lanes inside;
  for (int64_t dim : changedDims(*this)) {
    const int64_t step = getSteps()[dim];
    const Index distance = (coordinates[dim] + -getStarts()[dim]) * (step < 0 ? -1 : 1);
    auto [quotient, remainder] = emitter.space().divide(distance, std::abs(step));
    const Lanes position = emitter.valueOf(quotient);
    inside = inside & (position >= 0) & (position < emitter.integer(shape[dim])) &
             equal(emitter.valueOf(remainder), 0);
    source[dim] = quotient;
  }
  return emitter.load(getInput(), linearize(source, shape), inside);
}

LogicalResult ConcatOp::verify() {
  const auto dim = static_cast<int64_t>(getDim());
  if (failed(verifyDims(*this, dim, getResult()))) return failure();
  Shape shape(getType().getShape());
  int64_t total = 0;
  for (Value input : getInputs()) {
    if (rankOf(input) == getType().getRank()) shape[dim] = shapeOf(input)[dim];
    if (shapeOf(input) != ArrayRef(shape)) {
      return emitOpError() << "has an input of shape " << listText(shapeOf(input))
                           << ", which differs from the result outside dimension " << dim;
    }
    total += shape[dim];
  }
  shape[dim] = total;
  return verifyResultShape(*this, shape);
}

FactorRule ConcatOp::getFactorRule() {
  const auto dim = static_cast<int64_t>(getDim());
  Window window{{getNumOperands(), dim}};
  for (int64_t start = 0; OpOperand& input : getInputsMutable()) {
    window.narrow.push_back({input.getOperandNumber(), dim, start});
    start += shapeOf(input.get())[dim];
  }
  return shiftingRule(*this, window);
}

Tensor ConcatOp::buildPiece(Piece& piece) {
  return concat(llvm::map_to_vector(llvm::seq(getNumOperands()),
                                    [&](unsigned position) { return piece.operand(position); }),
                static_cast<int64_t>(getDim()));
}

Tensor ConcatOp::pullback(unsigned operand, Tensor g) {
  const auto dim = static_cast<int64_t>(getDim());
  int64_t start = 0;
  for (Value input : getInputs().take_front(operand)) start += shapeOf(input)[dim];
  return sliceDim(g, dim, start, shapeOf(getOperand(operand))[dim]);
}

Tensor ConcatOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

Value ConcatOp::simplify(Builder& builder) {
  SmallVector<Tensor> parts;
  for (Value input : getInputs()) {
    if (elementsIn(input) > 0) parts.push_back(builder(input));
  }
  if (parts.size() == 1) return parts[0];
  if (parts.size() == getNumOperands()) return nullptr;
  return concat(parts, static_cast<int64_t>(getDim()));
}

Lanes ConcatOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  SmallVector<Index> source(coordinates);
  Index& along = source[getDim()];
  Lanes all;
  for (Value input : getInputs()) {
    const int64_t size = shapeOf(input)[getDim()];
    const Lanes position = emitter.valueOf(along);
    const Lanes inside = (position >= 0) & (position < emitter.integer(size));
    const Lanes part = emitter.load(input, linearize(source, shapeOf(input)), inside);
    all = all ? select(inside, part, all) : part;
    along = along + -size;
  }
  return all;
}

namespace {

/// The shift, in [0, size).
int64_t reducedShift(RollOp op) {
  return llvm::mod(op.getShift(), std::max<int64_t>(1, op.getType().getShape()[op.getDim()]));
}

}  // namespace

LogicalResult RollOp::verify() {
  return verifyDims(*this, static_cast<int64_t>(getDim()), getInput());
}

FactorRule RollOp::getFactorRule() {
  const auto dim = static_cast<int64_t>(getDim());
  return shiftingRule(*this, Window{{0, dim}, {{1, dim, -reducedShift(*this)}}, 1, 1, true});
}

Tensor RollOp::buildPiece(Piece& piece) {
  const auto dim = static_cast<int64_t>(getDim());
  const Tensor x = piece.operand(0);
  if (piece.isSplit(0, dim)) return x;
  const int64_t shift = reducedShift(*this);
  const int64_t rest = x.shape()[dim] - shift;
  const Tensor wrapped = sliceDim(x, dim, rest, shift);
  return concat({wrapped, sliceDim(x, dim, 0, rest)}, dim);
}

Tensor RollOp::pullback(unsigned /*operand*/, Tensor g) {
  return roll(g, -reducedShift(*this), static_cast<int64_t>(getDim()));
}

Tensor RollOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

Value RollOp::simplify(Builder& /*builder*/) {
  const bool isUnmoved = reducedShift(*this) == 0 || getInput().getDefiningOp<FillOp>();
  return isUnmoved ? getInput() : nullptr;
}

}  // namespace meshwright::nn
