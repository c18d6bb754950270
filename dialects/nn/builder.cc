#include "dialects/nn/builder.h"

#include "dialects/nn/ops.h"
#include "dialects/nn/precision.h"

namespace meshwright::nn {

TypedAttr scalarAttr(Type type, double value) {
  if (isa<FloatType>(type)) return FloatAttr::get(type, value);
  constexpr double kBeyond = 0x1p63;
  const int64_t whole = value >= kBeyond    ? std::numeric_limits<int64_t>::max()
                        : value >= -kBeyond ? static_cast<int64_t>(value)
                                            : std::numeric_limits<int64_t>::min();
  return IntegerAttr::get(type, APInt(type.getIntOrFloatBitWidth(), whole,
                                      /*isSigned=*/true, /*implicitTrunc=*/true));
}

TypedAttr identityOf(Reduction kind, Type type) {
  if (kind == Reduction::Sum) return scalarAttr(type, 0);
  if (kind == Reduction::Prod) return scalarAttr(type, 1);
  const bool lowest = kind == Reduction::Max;
  if (auto floatType = dyn_cast<FloatType>(type)) {
    return FloatAttr::get(type, APFloat::getInf(floatType.getFloatSemantics(), lowest));
  }
  const unsigned bits = type.getIntOrFloatBitWidth();
  return IntegerAttr::get(type,
                          lowest ? APInt::getSignedMinValue(bits) : APInt::getSignedMaxValue(bits));
}

Tensor Tensor::filled(double number) const { return builder_->fill(type(), number); }

std::array<Tensor, 3> Builder::operandsOf(Operation* op) {
  std::array<Tensor, 3> tensors;
  for (auto [tensor, operand] : llvm::zip(tensors, op->getOperands())) tensor = (*this)(operand);
  return tensors;
}

Tensor Builder::fill(ArrayRef<int64_t> shape, TypedAttr value) {
  return make<FillOp>(RankedTensorType::get(shape, value.getType()), value);
}

Tensor Builder::fill(RankedTensorType type, double number) {
  const Tensor filled = fill(type.getShape(), scalarAttr(type.getElementType(), number));
  // A count or an epsilon in a formula is not to be rounded.
  if (isHalf(filled) && !std::isnan(number) && fillOf(filled) != number) {
    filled.value().getDefiningOp()->setAttr(kExactAttr, getF64FloatAttr(number));
  }
  return filled;
}

Tensor Builder::constant(DenseElementsAttr value) {
  if (value.empty()) return fill(cast<RankedTensorType>(value.getType()), 0);
  if (value.isSplat()) return fill(value.getType().getShape(), value.getSplatValue<TypedAttr>());
  return make<ConstantOp>(value.getType(), value);
}

Tensor Builder::iota(ArrayRef<int64_t> shape, int64_t dim) {
  return broadcast(make<IotaOp>(RankedTensorType::get({shape[dim]}, getI64Type())), shape, {dim});
}

Tensor operator+(Tensor a, Tensor b) { return apply<AddOp>(a, b); }
Tensor operator-(Tensor a, Tensor b) { return apply<SubOp>(a, b); }
Tensor operator*(Tensor a, Tensor b) { return apply<MulOp>(a, b); }
Tensor operator/(Tensor a, Tensor b) { return apply<DivOp>(a, b); }
Tensor operator&(Tensor a, Tensor b) { return apply<AndOp>(a, b); }
Tensor operator-(Tensor a) { return apply<NegOp>(a); }

Tensor compare(Comparison kind, Tensor a, Tensor b) {
  return a.builder().make<CompareOp>(boolTypeLike(a.type()), kind, a.value(), b.value());
}

Tensor select(Tensor condition, Tensor a, Tensor b) {
  return a.builder().make<SelectOp>(a.type(), condition.value(), a.value(), b.value());
}

Tensor convert(Tensor x, Type elementType) {
  if (x.elementType() == elementType) return x;
  return x.builder().make<ConvertOp>(x.type().clone(elementType), x.value());
}

Tensor reshape(Tensor x, ArrayRef<int64_t> shape) {
  if (x.shape() == shape) return x;
  return x.builder().make<ReshapeOp>(x.type().clone(shape), x.value());
}

Tensor transpose(Tensor x, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation)) return x;
  return x.builder().make<TransposeOp>(x.type().clone(pick(x.shape(), permutation)), x.value(),
                                       permutation);
}

Tensor broadcast(Tensor x, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  if (x.shape() == shape) return x;
  return x.builder().make<BroadcastOp>(x.type().clone(shape), x.value(), dims);
}

Tensor broadcastTo(Tensor x, ArrayRef<int64_t> shape) {
  Shape kept;
  for (int64_t dim = static_cast<int64_t>(shape.size()) - x.rank(); int64_t size : x.shape()) {
    if (size == shape[dim]) kept.push_back(dim);
    ++dim;
  }
  return broadcast(reshape(x, pick(shape, kept)), shape, kept);
}

Tensor slice(Tensor x, ArrayRef<int64_t> shape, ArrayRef<int64_t> starts, ArrayRef<int64_t> steps) {
  return x.builder().make<SliceOp>(x.type().clone(shape), x.value(), starts, steps);
}

Tensor sliceDim(Tensor x, int64_t dim, int64_t start, int64_t size, int64_t step) {
  Shape shape(x.shape());
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  shape[dim] = size;
  starts[dim] = start;
  steps[dim] = step;
  return slice(x, shape, starts, steps);
}

Tensor reverse(Tensor x, int64_t dim) {
  return sliceDim(x, dim, x.shape()[dim] - 1, x.shape()[dim], -1);
}

Tensor pad(Tensor x, ArrayRef<int64_t> shape, ArrayRef<int64_t> starts, ArrayRef<int64_t> steps) {
  return x.builder().make<PadOp>(x.type().clone(shape), x.value(), starts, steps);
}

Tensor concat(ArrayRef<Tensor> parts, int64_t dim) {
  Shape shape(parts[0].shape());
  shape[dim] = 0;
  for (Tensor part : parts) shape[dim] += part.shape()[dim];
  auto values = llvm::map_to_vector(parts, [](Tensor part) { return part.value(); });
  return parts[0].builder().make<ConcatOp>(parts[0].type().clone(shape), values, dim);
}

Tensor roll(Tensor x, int64_t shift, int64_t dim) {
  return x.builder().make<RollOp>(x.type(), x.value(), shift, dim);
}

Tensor dot(StringRef equation, Tensor lhs, Tensor rhs) {
  auto [operands, result] = equation.split("->");
  auto [left, right] = operands.split(',');
  Shape shape;
  for (char letter : result) {
    shape.push_back(left.contains(letter) ? lhs.shape()[left.find(letter)]
                                          : rhs.shape()[right.find(letter)]);
  }
  // Letters are renamed in order of appearance, so that equal products are equal ops.
  std::string seen;
  std::string canonical = equation.str();
  for (char& letter : canonical) {
    if (!llvm::isAlpha(letter)) continue;
    if (seen.find(letter) == std::string::npos) seen += letter;
    letter = equationLetters(static_cast<int64_t>(seen.find(letter)) + 1).back();
  }
  return lhs.builder().make<DotOp>(lhs.type().clone(shape), lhs.value(), rhs.value(), canonical);
}

std::string equationLetters(int64_t count) {
  return StringRef("abcdefghijklmnopqrstuvABCDEFGHIJKLMNOPQRSTUVWXYZ").take_front(count).str();
}

Tensor reduce(Reduction kind, Tensor x, ArrayRef<int64_t> dims) {
  if (dims.empty()) return x;
  return x.builder().make<ReduceOp>(x.type().clone(pick(x.shape(), otherDims(x.rank(), dims))),
                                    x.value(), kind, dims);
}

Tensor sum(Tensor x, ArrayRef<int64_t> dims) { return reduce(Reduction::Sum, x, dims); }

Tensor mean(Tensor x, ArrayRef<int64_t> dims) {
  return sum(x, dims) / static_cast<double>(elementsIn(pick(x.shape(), dims)));
}

Tensor spread(Tensor reduced, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  return broadcast(reduced, shape, otherDims(static_cast<int64_t>(shape.size()), dims));
}

Tensor cumsum(Tensor x, int64_t dim) {
  return x.builder().make<CumsumOp>(x.type(), x.value(), dim);
}

Tensor gather(Tensor table, Tensor indices, int64_t dim, int64_t batchDims) {
  const Shape shape = gatheredShape(table.shape(), indices.shape(), dim, batchDims);
  return table.builder().make<GatherOp>(table.type().clone(shape), table.value(), indices.value(),
                                        dim, batchDims);
}

Tensor scatterAdd(Tensor updates, Tensor indices, ArrayRef<int64_t> shape, int64_t dim,
                  int64_t batchDims) {
  return updates.builder().make<ScatterAddOp>(updates.type().clone(shape), updates.value(),
                                              indices.value(), dim, batchDims);
}

std::optional<double> fillOf(Value tensor) {
  auto fill = tensor.getDefiningOp<FillOp>();
  if (!fill) return std::nullopt;
  if (auto exact = fill->getAttrOfType<FloatAttr>(kExactAttr)) return exact.getValueAsDouble();
  if (auto number = dyn_cast<FloatAttr>(fill.getValue())) return number.getValueAsDouble();
  const APInt integer = cast<IntegerAttr>(fill.getValue()).getValue();
  return integer.roundToDouble(/*isSigned=*/integer.getBitWidth() > 1);
}

std::optional<double> repeatedFillOf(Value tensor) {
  while (auto repeat = tensor.getDefiningOp<BroadcastOp>()) tensor = repeat.getInput();
  return fillOf(tensor);
}

Shape otherDims(int64_t rank, ArrayRef<int64_t> dims) {
  Shape others = range(0, rank);
  llvm::erase_if(others, [&](int64_t dim) { return llvm::is_contained(dims, dim); });
  return others;
}

Shape pick(ArrayRef<int64_t> values, ArrayRef<int64_t> positions) {
  Shape picked;
  for (int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

Shape joined(ArrayRef<int64_t> front, ArrayRef<int64_t> back) {
  Shape both(front);
  llvm::append_range(both, back);
  return both;
}

Shape shifted(ArrayRef<int64_t> dims, int64_t lead) {
  return llvm::map_to_vector(dims, [&](int64_t dim) { return dim + lead; });
}

}  // namespace meshwright::nn
