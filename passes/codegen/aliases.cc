#include "passes/codegen/aliases.h"

namespace meshwright {
namespace {

bool isConsecutive(ArrayRef<int64_t> shape, const nn::Strides& view) {
  const Shape dense = nn::Strides::rowMajor(shape).strides;
  return llvm::all_of(llvm::seq(shape.size()), [&](size_t dim) {
    return shape[dim] == 1 || view.strides[dim] == dense[dim];
  });
}

}  // namespace

Alias resolveAlias(Value tensor, function_ref<bool(Value)> isStored) {
  Alias alias{tensor};
  while (auto view = alias.base.getDefiningOp<nn::View>()) {
    const nn::Strides strides = view.getStrides();
    if ((isStored && isStored(alias.base)) || !isConsecutive(shapeOf(alias.base), strides)) break;
    alias = {view->getOperand(0), alias.offset + strides.offset};
  }
  return alias;
}

}  // namespace meshwright
