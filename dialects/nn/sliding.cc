#include "dialects/nn/sliding.h"

#include "dialects/nn/ops.h"

namespace meshwright::nn {
namespace {

template <typename Op, typename... Operands>
Tensor makeWindowOp(RankedTensorType type, const Sliding& sliding, Tensor first, Operands... rest) {
  return first.builder().make<Op>(type, first.value(), rest.value()..., sliding.window,
                                  sliding.strides, sliding.dilations, sliding.padding);
}

template <typename Op>
Tensor makeConvolution(Tensor lhs, Tensor rhs, ArrayRef<int64_t> shape, const Sliding& sliding) {
  return lhs.builder().make<Op>(lhs.type().clone(shape), lhs.value(), rhs.value(), sliding.strides,
                                sliding.dilations, sliding.padding);
}

}  // namespace

LogicalResult Sliding::verify(Operation* op) const {
  const auto check = [&](StringRef name, ArrayRef<int64_t> values, int64_t lowest) {
    const auto fits = [&](int64_t value) { return value >= lowest && value <= kLargest; };
    if (values.size() == window.size() && llvm::all_of(values, fits)) return true;
    op->emitOpError() << "needs " << name << " of " << rank() << " numbers in [" << lowest << ", "
                      << kLargest << "], but has " << listText(values);
    return false;
  };
  return success(check("a window", window, 1) && check("strides", strides, 1) &&
                 check("dilations", dilations, 1) && check("a padding", padding, -kLargest));
}

void Sliding::addWindows(FactorRule& rule, Operation* op, unsigned wide,
                         ArrayRef<unsigned> narrow) const {
  const unsigned result = op->getNumOperands();
  const bool isSummed = wide != result && !llvm::is_contained(narrow, result);
  for (const int64_t along : llvm::seq(rank())) {
    const auto side = [&](unsigned position, int64_t offset) {
      const Value tensor = position == result ? op->getResult(0) : op->getOperand(position);
      const int64_t dim = rankOf(tensor) - rank() + along;
      rule.tensors[position][dim] = {static_cast<int>(rule.factors.size())};
      rule.factors.push_back({shapeOf(tensor)[dim],
                              isSummed ? FactorRule::Kind::Reduced : FactorRule::Kind::Parallel});
      return FactorRule::Window::Side{position, dim, offset};
    };
    FactorRule::Window tie{side(wide, 0), {}, strides[along], reach(along)};
    for (const unsigned position : narrow) tie.narrow.push_back(side(position, -padding[along]));
    rule.windows.push_back(std::move(tie));
  }
}

Sliding Sliding::within(const Piece& piece) const {
  Sliding local = *this;
  for (auto [dim, amount] : llvm::enumerate(local.padding)) {
    amount = -piece.window(dim).narrow[0].offset;
  }
  return local;
}

Tensor convolve(Convolution::Role computed, const std::array<Tensor, 3>& tensors,
                ArrayRef<int64_t> shape, const Sliding& sliding) {
  const auto& [x, w, y] = tensors;
  if (computed == Convolution::Y) return makeConvolution<ConvOp>(x, w, shape, sliding);
  if (computed == Convolution::X) return makeConvolution<ConvTransposeOp>(y, w, shape, sliding);
  return makeConvolution<ConvWeightOp>(x, y, shape, sliding);
}

Tensor windowSum(Tensor wide, ArrayRef<int64_t> shape, const Sliding& sliding) {
  return makeWindowOp<WindowSumOp>(wide.type().clone(shape), sliding, wide);
}

Tensor windowSpread(Tensor narrow, ArrayRef<int64_t> shape, const Sliding& sliding) {
  return makeWindowOp<WindowSpreadOp>(narrow.type().clone(shape), sliding, narrow);
}

Tensor windowArgmax(Tensor wide, ArrayRef<int64_t> shape, const Sliding& sliding) {
  return makeWindowOp<WindowArgmaxOp>(RankedTensorType::get(shape, wide.builder().getI32Type()),
                                      sliding, wide);
}

Tensor windowPick(Tensor wide, Tensor taps, const Sliding& sliding) {
  return makeWindowOp<WindowPickOp>(wide.type().clone(taps.shape()), sliding, wide, taps);
}

Tensor windowPlace(Tensor narrow, Tensor taps, ArrayRef<int64_t> shape, const Sliding& sliding) {
  return makeWindowOp<WindowPlaceOp>(narrow.type().clone(shape), sliding, narrow, taps);
}

}  // namespace meshwright::nn
