#include "frontend/functions/windows.h"

namespace meshwright::fn {
namespace {

ArrayRef<int64_t> orElse(ArrayRef<int64_t> values, ArrayRef<int64_t> fallback) {
  return values.empty() ? fallback : values;
}

}  // namespace

LogicalResult checkSpatial(Tensor x, size_t rank) {
  if (rank < 1 || rank > 3) {
    return refuse(x, "convolutions and pools have 1 to 3 spatial dimensions, not {0}", rank);
  }
  if (x.shape().size() != rank + 1 && x.shape().size() != rank + 2) {
    return refuse(x,
                  "the input has shape {0}, but needs channels and then {1} spatial "
                  "dimensions, with or without a batch in front",
                  listText(x.shape()), rank);
  }
  const auto fits = [](int64_t size) { return size > 0 && size <= Sliding::kLargest; };
  if (llvm::all_of(x.shape().take_back(rank), fits)) return success();
  return refuse(x, "the input has shape {0}, but its spatial sizes must lie in [1, {1}]",
                listText(x.shape()), Sliding::kLargest);
}

FailureOr<Shape> perDimension(Tensor x, StringRef name, ArrayRef<int64_t> values, size_t rank,
                              int64_t lowest) {
  if (values.size() != 1 && values.size() != rank) {
    return refuse(x,
                  "the {0} is {1}; give one number, or one for each of the {2} spatial dimensions",
                  name, listText(values), rank);
  }
  if (*llvm::min_element(values) < lowest || *llvm::max_element(values) > Sliding::kLargest) {
    return refuse(x, "the {0} is {1}; its numbers must lie in [{2}, {3}]", name, listText(values),
                  lowest, Sliding::kLargest);
  }
  return values.size() == rank ? Shape(values) : Shape(rank, values[0]);
}

FailureOr<Windows> Windows::listed(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
                                   ArrayRef<int64_t> defaultStrides) {
  const size_t rank = kernel.size();
  if (failed(checkSpatial(x, rank))) return failure();
  Windows windows;
  Sliding& sliding = windows.sliding;
  MW_TRY(sliding.window, perDimension(x, "kernel size", kernel, rank, 1));
  MW_TRY(sliding.strides,
         perDimension(x, "stride", orElse(options.strides, defaultStrides), rank, 1));
  MW_TRY(sliding.dilations, perDimension(x, "dilation", orElse(options.dilations, 1), rank, 1));
  MW_TRY(sliding.padding, perDimension(x, "padding", orElse(options.padding, int64_t{0}), rank, 0));
  MW_TRY(windows.paddingAfter,
         perDimension(x, "padding", orElse(options.paddingAfter, sliding.padding), rank, 0));
  int64_t reached = 1;
  for (const int64_t dim : llvm::seq(sliding.rank())) {
    if (sliding.reach(dim) > Sliding::kLargest / reached) {
      return refuse(x,
                    "a kernel of {0} with the dilation {1} covers more than {2} elements; use a "
                    "smaller one",
                    listText(kernel), listText(sliding.dilations), Sliding::kLargest);
    }
    reached *= sliding.reach(dim);
  }
  return windows;
}

void Windows::sharePadding(int64_t dim, int64_t total, WindowOptions::Padding mode) {
  total = std::max<int64_t>(total, 0);
  sliding.padding[dim] = (total + (mode == WindowOptions::Padding::SameLower ? 1 : 0)) / 2;
  paddingAfter[dim] = total - sliding.padding[dim];
}

FailureOr<Windows> Windows::over(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
                                 ArrayRef<int64_t> defaultStrides, bool ceilMode) {
  MW_TRY(Windows windows, listed(x, kernel, options, defaultStrides));
  const Sliding& sliding = windows.sliding;
  const ArrayRef<int64_t> sizes = x.shape().take_back(kernel.size());
  for (const int64_t dim : llvm::seq(sliding.rank())) {
    const int64_t stride = sliding.strides[dim];
    if (options.mode != WindowOptions::Padding::Listed) {
      const int64_t wanted = llvm::divideCeilSigned(sizes[dim], stride);
      windows.sharePadding(dim, sliding.span(dim, wanted) - sizes[dim], options.mode);
    }
    const int64_t end = sliding.padding[dim] + sizes[dim];
    const int64_t room = end + windows.paddingAfter[dim] - sliding.reach(dim);
    int64_t count = llvm::divideFloorSigned(room + (ceilMode ? stride - 1 : 0), stride) + 1;
    // Rounding up adds no window that starts after the input.
    if (ceilMode && (count - 1) * stride >= end) --count;
    if (count < 1) {
      return refuse(x,
                    "the kernel reaches over {0} elements, but spatial dimension {1} of {2} has "
                    "only {3} with its padding; use a smaller kernel or more padding",
                    sliding.reach(dim), dim, listText(x.shape()), end + windows.paddingAfter[dim]);
    }
    windows.counts.push_back(count);
  }
  if (failed(checkShape(x, windows.narrowShape(x)))) return failure();
  return windows;
}

}  // namespace meshwright::fn
