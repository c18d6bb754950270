#include "frontend/functions/broadcasting.h"

namespace meshwright::fn {

FailureOr<Shape> commonShape(Tensor x, ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  Shape common(a.size() < b.size() ? b : a);
  for (auto [size, other] :
       llvm::zip(llvm::reverse(common), llvm::reverse(a.size() < b.size() ? a : b))) {
    if (size == 1) size = other;
    if (other != size && other != 1) {
      return refuse(x, "the shapes {0} and {1} do not broadcast", listText(a), listText(b));
    }
  }
  if (failed(checkShape(x, common))) return failure();
  return common;
}

FailureOr<Tensors> broadcastTogether(ArrayRef<Tensor> operands) {
  Shape shape;
  for (Tensor x : operands) {
    MW_TRY(shape, commonShape(x, shape, x.shape()));
  }
  return llvm::map_to_vector(operands, [&](Tensor x) { return broadcastTo(x, shape); });
}

Result stretch(Tensor x, ArrayRef<int64_t> shape) {
  MW_TRY(const Shape common, commonShape(x, x.shape(), shape));
  if (ArrayRef(common) == shape) return broadcastTo(x, shape);
  return refuse(x, "the shape {0} does not broadcast to {1}", listText(x.shape()), listText(shape));
}

Type commonType(ArrayRef<Tensor> operands) {
  const auto standing = [](Tensor x) {
    return std::tuple(isFloat(x), !isBool(x), x.rank() > 0,
                      x.elementType().getIntOrFloatBitWidth());
  };
  const Tensor first = std::ranges::max(operands, {}, standing);
  // Neither of float16 and bfloat16 holds the other.
  const bool hasRival = llvm::any_of(operands, [&](Tensor x) {
    return standing(x) == standing(first) && x.elementType() != first.elementType();
  });
  return hasRival ? first.builder().getF32Type() : first.elementType();
}

Tensors promoteTogether(ArrayRef<Tensor> operands) {
  const Type element = commonType(operands);
  return llvm::map_to_vector(operands, [&](Tensor x) { return convert(x, element); });
}

Tensor asFloat(Tensor x) { return isFloat(x) ? x : convert(x, x.builder().getF32Type()); }

Tensor asBool(Tensor x) { return isBool(x) ? x : compare(Comparison::Ne, x, x.filled(0)); }

}  // namespace meshwright::fn
