#include "frontend/functions/checks.h"

#include "dialects/limits.h"

namespace meshwright::fn {

std::string typeName(Type element) {
  if (element.isInteger(1)) return "bool";
  if (element.isBF16()) return "bfloat16";
  return (element.isInteger() ? "int" : "float") + std::to_string(element.getIntOrFloatBitWidth());
}

FailureOr<int64_t> dimOf(Tensor x, int64_t axis, std::optional<int64_t> rank) {
  const int64_t count = rank ? *rank : x.rank();
  if (axis >= -count && axis < count) return axis < 0 ? axis + count : axis;
  return refuse(x, "axis {0} is not among {1} dimensions", axis, count);
}

FailureOr<Shape> dimsOf(Tensor x, ArrayRef<int64_t> axes, std::optional<int64_t> rank) {
  Shape dims;
  for (int64_t axis : axes) {
    MW_TRY(const int64_t dim, dimOf(x, axis, rank));
    if (llvm::is_contained(dims, dim)) return refuse(x, "the axes {0} repeat", listText(axes));
    dims.push_back(dim);
  }
  return dims;
}

std::string shapeFault(ArrayRef<int64_t> shape) {
  if (std::ssize(shape) > limits::kMostDimensions) {
    return llvm::formatv("has more than {0} dimensions, the limit", limits::kMostDimensions);
  }
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 0) return "has a negative size";
    if (llvm::MulOverflow(elements, std::max<int64_t>(size, 1), elements) != 0 ||
        elements > limits::kMostElements) {
      return llvm::formatv("is too large, the limit being 2^{0} elements", limits::kElementsLog2);
    }
  }
  return "";
}

LogicalResult checkShape(Tensor x, ArrayRef<int64_t> shape) {
  const std::string fault = shapeFault(shape);
  return fault.empty() ? success() : refuse(x, "the shape {0} {1}", listText(shape), fault);
}

LogicalResult checkFloat(Tensor x, StringRef role) {
  if (isFloat(x)) return success();
  return refuse(x, "{0} must be float32 or float64, not {1}", role, typeName(x.elementType()));
}

Result asIndices(Tensor x, StringRef role) {
  if (!isFloat(x) && !isBool(x)) return convert(x, x.builder().getI64Type());
  return refuse(x, "{0} must be integers, not {1}", role, typeName(x.elementType()));
}

}  // namespace meshwright::fn
