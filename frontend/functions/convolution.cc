#include "dialects/nn/precision.h"
#include "frontend/functions/windows.h"

namespace meshwright::fn {
namespace {

LogicalResult checkWeight(Tensor x, Tensor weight, Tensor bias, int64_t groups) {
  if (failed(checkFloat(x, "the input of a convolution"))) return failure();
  for (const Tensor other : {weight, bias}) {
    if (!other || other.elementType() == x.elementType()) continue;
    if (isHalf(other) && x.elementType().isF32()) continue;
    return refuse(x,
                  "the input of a convolution is {0}, but its weight or bias is {1}; convert one",
                  typeName(x.elementType()), typeName(other.elementType()));
  }
  if (weight.rank() < 3 || weight.rank() > 5) {
    return refuse(x,
                  "the weight has shape {0}, but needs two dimensions of channels and then 1 to 3 "
                  "of the kernel",
                  listText(weight.shape()));
  }
  if (groups >= 1 && groups <= Sliding::kLargest && weight.shape()[0] % groups == 0)
    return success();
  return refuse(x, "the first dimension of the weight {0} does not make {1} groups",
                listText(weight.shape()), groups);
}

/// x, or y if transposed, gives the tensor in the role `computed`, whose spatial sizes are `sizes`.
Result convolveWithBias(Convolution::Role computed, Tensor input, Tensor weight, Tensor bias,
                        const Sliding& sliding, int64_t groups, ArrayRef<int64_t> sizes) {
  weight = convert(weight, input.elementType());
  if (bias) bias = convert(bias, input.elementType());
  int64_t inputs = weight.shape()[1] * groups;
  int64_t outputs = weight.shape()[0];
  if (computed == Convolution::X) std::swap(inputs, outputs);
  const ArrayRef<int64_t> sample = input.shape().take_back(sizes.size() + 1);
  if (sample[0] != inputs) {
    return refuse(input,
                  "the input {0} has {1} channels, but the weight {2} with groups = {3} takes {4}",
                  listText(input.shape()), sample[0], listText(weight.shape()), groups, inputs);
  }
  if (bias && bias.shape() != ArrayRef(outputs)) {
    return refuse(input, "the bias has shape {0}, but needs one value for each of {1} channels",
                  listText(bias.shape()), outputs);
  }
  const ArrayRef<int64_t> batch = input.shape().drop_back(sample.size());
  const Shape shape = joined({elementsIn(batch), outputs}, sizes);
  if (failed(checkShape(input, shape))) return failure();
  const Tensor batched = reshape(input, joined(shape[0], sample));
  Tensor result = elementsIn(weight) == 0
                      ? input.builder().fill(input.type().clone(shape), 0)
                      : convolve(computed, {batched, weight, batched}, shape, sliding);
  if (bias) result = result + broadcast(bias, shape, {1});
  return reshape(result, joined(batch, ArrayRef(shape).drop_front()));
}

}  // namespace

Result conv(Tensor x, Tensor weight, Tensor bias, const WindowOptions& options, int64_t groups) {
  if (failed(checkWeight(x, weight, bias, groups))) return failure();
  MW_TRY(const Windows windows, Windows::over(x, weight.shape().drop_front(2), options, 1));
  return convolveWithBias(Convolution::Y, x, weight, bias, windows.sliding, groups, windows.counts);
}

Result convTranspose(Tensor x, Tensor weight, Tensor bias, const WindowOptions& options,
                     int64_t groups, ArrayRef<int64_t> outputPadding,
                     ArrayRef<int64_t> outputSizes) {
  if (failed(checkWeight(x, weight, bias, groups))) return failure();
  MW_TRY(Windows windows, Windows::listed(x, weight.shape().drop_front(2), options, 1));
  const Sliding& sliding = windows.sliding;
  const size_t rank = sliding.window.size();
  Shape extra(rank, 0);
  if (!outputPadding.empty()) {
    MW_TRY(extra, perDimension(x, "output padding", outputPadding, rank, 0));
  }
  Shape sizes(rank, 0);
  if (!outputSizes.empty()) {
    MW_TRY(sizes, perDimension(x, "output size", outputSizes, rank, 1));
  }
  for (const int64_t dim : llvm::seq(sliding.rank())) {
    const int64_t count = x.shape().take_back(rank)[dim];
    const int64_t full = sliding.span(dim, count) + extra[dim];
    if (options.mode == WindowOptions::Padding::Listed) {
      sizes[dim] = full - sliding.padding[dim] - windows.paddingAfter[dim];
    } else {
      if (outputSizes.empty()) sizes[dim] = count * sliding.strides[dim];
      windows.sharePadding(dim, full - sizes[dim], options.mode);
    }
    if (sizes[dim] < 1 || full > Sliding::kLargest) {
      return refuse(x,
                    "spatial dimension {0} of the result would have {1} of {2} elements; use less "
                    "padding or a smaller stride",
                    dim, sizes[dim], full);
    }
  }
  return convolveWithBias(Convolution::X, x, weight, bias, sliding, groups, sizes);
}

}  // namespace meshwright::fn
