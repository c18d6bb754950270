#include "passes/partition/rank_piece.h"

#include <numeric>

namespace meshwright {

using nn::Tensor;

RankPiece::RankPiece(nn::Builder& builder, Operation* op, SmallVector<dist::Sharding> shardings,
                     SmallVector<Tensor> operands, ArrayRef<Shape> coordinates,
                     FetchedParts& fetched)
    : builder_(builder),
      op_(op),
      rule_(cast<nn::Shardable>(op).getFactorRule()),
      shardings_(std::move(shardings)),
      operands_(std::move(operands)),
      coordinates_(coordinates) {
  const Halos halos(shardings_, rule_);
  SmallVector<Shape> histories(operands_.size());
  for (const auto& [operand, exchange] : halos.fetches()) {
    Shape& history = histories[operand];
    history.push_back(exchange.dim);
    for (const Span span : exchange.wanted) history.append({span.begin, span.end});
    Value& part = fetched[{op->getOperand(operand).getAsOpaquePointer(), history}];
    if (!part) part = exchange.build(operands_[operand], coordinates);
    operands_[operand] = builder(part);
  }
  windows_ = halos.windowsAt(coordinates[0]);
}

RankedTensorType RankPiece::type() const {
  return typeOf(op_->getResult(0)).clone(shardings_.back().localShape(coordinates_[0]));
}

int64_t RankPiece::sizeOf(int factor) const {
  const int64_t size = rule_.factors[factor].size;
  for (auto [dims, sharding] : llvm::zip_equal(rule_.tensors, shardings_)) {
    for (auto [dim, layout] : llvm::zip_equal(dims, sharding.dims)) {
      if (!llvm::is_contained(dim, factor)) continue;
      const Shape sizes =
          llvm::map_to_vector(dim, [&](int each) { return rule_.factors[each].size; });
      const auto parts = dist::separateLayout(mesh(), layout, sizes).value();
      return dist::localSize(mesh(), parts[llvm::find(dim, factor) - dim.begin()], size,
                             coordinates_[0]);
    }
  }
  return size;
}

int64_t RankPiece::lengthOf(const dist::Factor& factor) const {
  return dist::localSize(mesh(), {factor}, factor.size, coordinates_[0]);
}

Tensor RankPiece::startOf(const dist::Factor& factor, ArrayRef<int64_t> shape) {
  const auto type = RankedTensorType::get({}, builder_.getI64Type());
  if (factor.axes.empty()) return builder_.fill(type.clone(shape), 0);
  return broadcastTo(startOfBlock(factor), shape);
}

Tensor RankPiece::startOfBlock(const dist::Factor& factor) {
  Shape before(factor.blocks.size());
  std::exclusive_scan(factor.blocks.begin(), factor.blocks.end(), before.begin(), int64_t{0});
  const Shape starts = llvm::map_to_vector(coordinates_, [&](const Shape& each) {
    return before[dist::blockIndex(mesh(), factor, each)];
  });
  return builder_.make<exec::RankConstantOp>(RankedTensorType::get({}, builder_.getI64Type()),
                                             starts);
}

Tensor RankPiece::localIndices(unsigned tensor, int64_t dim, Tensor indices) {
  const dist::DimLayout& layout = shardings_[tensor].dims[dim];
  if (layout.empty()) return indices;
  auto stride = static_cast<double>(shardings_[tensor].shape[dim]);
  Tensor local = indices.filled(0);
  Tensor isHeld;
  for (const dist::Factor& factor : layout) {
    stride /= static_cast<double>(factor.size);
    const Tensor digit = indices / stride;
    indices = indices - (digit * stride);
    const Tensor own = digit - startOf(factor, indices.shape());
    const auto length = static_cast<double>(lengthOf(factor));
    const Tensor inBlock = (own >= 0) & (own < length);
    isHeld = isHeld ? isHeld & inBlock : inBlock;
    local = (local * length) + own;
  }
  return select(isHeld, local, -1);
}

Tensor RankPiece::globalIndices(unsigned tensor, int64_t dim) {
  const dist::DimLayout& layout = shardings_[tensor].dims[dim];
  if (layout.empty()) return builder_.iota(shardings_[tensor].shape[dim], 0);
  const Shape lengths =
      llvm::map_to_vector(layout, [&](const auto& each) { return lengthOf(each); });
  Tensor global = builder_.fill(RankedTensorType::get(lengths, builder_.getI64Type()), 0);
  for (auto [position, factor] : llvm::enumerate(layout)) {
    const Tensor own = builder_.iota(lengths, static_cast<int64_t>(position));
    const Tensor digit = own + startOf(factor, lengths);
    global = (global * static_cast<double>(factor.size)) + digit;
  }
  return reshape(global, {elementsIn(lengths)});
}

}  // namespace meshwright
