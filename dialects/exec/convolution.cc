// The ops to which convolutions are lowered.
#include "dialects/exec/ops.h"
#include "dialects/nn/sliding.h"

namespace meshwright::exec {

std::array<Value, 3> ConvolutionOp::getTensors() {
  if (getKind() == ConvolutionKind::Forward) return {getLhs(), getRhs(), getResult()};
  if (getKind() == ConvolutionKind::InputGradient) return {getResult(), getRhs(), getLhs()};
  return {getLhs(), getResult(), getRhs()};
}

LogicalResult ConvolutionOp::verify() {
  const auto [x, w, y] = getTensors();
  const nn::Sliding sliding{Shape(shapeOf(w).drop_front(std::min<int64_t>(2, rankOf(w)))),
                            Shape(getStrides()), Shape(getDilations()), Shape(getBefore())};
  if (failed(nn::Convolution{nn::Convolution::Y, getTensors(), sliding}.verify(*this))) {
    return failure();
  }
  bool fits = getAfter().size() == getBefore().size() && elementsIn(x) > 0 && elementsIn(y) > 0;
  for (int64_t dim = 0; fits && dim < sliding.rank(); ++dim) {
    const int64_t after = getAfter()[dim];
    const int64_t missing =
        sliding.span(dim, shapeOf(y)[dim + 2]) - getBefore()[dim] - shapeOf(x)[dim + 2];
    fits = getBefore()[dim] >= 0 && after >= std::max<int64_t>(missing, 0) &&
           after < missing + getStrides()[dim];
  }
  if (fits) return success();
  return emitOpError() << "needs paddings, none negative, with which x " << listText(shapeOf(x))
                       << " has the windows of y " << listText(shapeOf(y));
}

LogicalResult StridedOp::verify() {
  bool fits = std::ssize(getSteps()) == getType().getRank();
  int64_t left = elementsIn(getInput()) - 1;
  for (auto [size, step] : llvm::zip(getType().getShape(), getSteps())) {
    fits &= size > 0 && step >= 0 && (size == 1 || step <= left / (size - 1));
    if (fits) left -= (size - 1) * step;
  }
  if (fits && left >= 0) return success();
  return emitOpError() << "needs a step per dimension, none negative, that stay within its input's "
                       << elementsIn(getInput()) << " elements";
}

nn::Strides StridedOp::getStrides() { return {0, Shape(getSteps())}; }

}  // namespace meshwright::exec
