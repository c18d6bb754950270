#include <numeric>

#include "frontend/functions/maths.h"
#include "frontend/functions/windows.h"

namespace meshwright::fn {
namespace {

Tensor positions(Tensor x, int64_t count) { return x.builder().iota({count}, 0); }
Tensor atMost(Tensor a, Tensor b) { return select(a < b, a, b); }
double real(int64_t number) { return static_cast<double>(number); }

/// How many taps of each window lie in the input, or in the padded input; at least 1.
Tensor tapCounts(Tensor x, const Windows& windows, bool withPadding) {
  const Sliding& sliding = windows.sliding;
  const Shape shape = windows.narrowShape(x);
  const int64_t lead = x.rank() - sliding.rank();
  int64_t uniform = 1;
  Tensor varying;
  for (const int64_t dim : llvm::seq(sliding.rank())) {
    // Counted from the start of the padding.
    const int64_t begin = withPadding ? 0 : sliding.padding[dim];
    const int64_t end = sliding.padding[dim] + x.shape()[lead + dim] +
                        (withPadding ? windows.paddingAfter[dim] : 0);
    if (begin == 0 && sliding.span(dim, windows.counts[dim]) <= end) {
      uniform *= sliding.window[dim];
      continue;
    }
    const Tensor start = positions(x, windows.counts[dim]) * real(sliding.strides[dim]);
    const auto tapsBelow = [&](int64_t bound) {
      const double dilation = real(sliding.dilations[dim]);
      const Tensor taps = (real(bound) + dilation - 1 - start) / dilation;
      return atMost(select(taps < 0, 0, taps), start.filled(real(sliding.window[dim])));
    };
    const Tensor belowEnd = tapsBelow(end);
    const Tensor count = belowEnd - tapsBelow(begin);
    const Tensor all =
        broadcast(convert(select(count < 1, 1, count), x.elementType()), shape, {lead + dim});
    varying = varying ? varying * all : all;
  }
  return varying ? varying * real(uniform) : x.builder().fill(x.type().clone(shape), real(uniform));
}

Tensor sumOfWindows(Tensor x, const Windows& windows) {
  const Sliding& sliding = windows.sliding;
  const Shape shape = windows.narrowShape(x);
  const auto isAll = [](ArrayRef<int64_t> values, int64_t number) {
    return llvm::count(values, number) == std::ssize(values);
  };
  // A reduction shares out one large window among threads, and among ranks.
  if (x.shape().take_back(sliding.rank()) == ArrayRef(sliding.window) && isAll(windows.counts, 1) &&
      isAll(sliding.padding, 0) && isAll(sliding.dilations, 1)) {
    return reshape(sum(x, range(x.rank() - sliding.rank(), x.rank())), shape);
  }
  return windowSum(x, shape, sliding);
}

FailureOr<Windows> windowsOfMaxPool(Tensor x, ArrayRef<int64_t> kernel,
                                    const WindowOptions& options, bool ceilMode) {
  if (isBool(x)) return refuse(x, "a max pool takes numbers, not booleans; convert them");
  return Windows::over(x, kernel, options, kernel, ceilMode);
}

/// Whether some window might have no tap in the input.
bool mayMiss(Tensor x, const Windows& windows) {
  const Sliding& sliding = windows.sliding;
  return llvm::any_of(llvm::seq(sliding.rank()), [&](int64_t dim) {
    const int64_t size = x.shape().take_back(sliding.rank())[dim];
    return sliding.padding[dim] >= sliding.reach(dim) || sliding.dilations[dim] > size ||
           (windows.counts[dim] - 1) * sliding.strides[dim] >= sliding.padding[dim] + size;
  });
}

/// The windows of an adaptive pool, laid side by side with one width along each dimension.
struct EvenWindows {
  Tensor elements;
  Shape widths;
  Tensor isOwn;  // False for a filler; null if there is none.
};

/// A short window is filled up with its last element.
FailureOr<EvenWindows> evenWindows(Tensor x, ArrayRef<int64_t> sizes) {
  if (failed(checkSpatial(x, sizes.size())) ||
      failed(perDimension(x, "output size", sizes, sizes.size(), 1))) {
    return failure();
  }
  EvenWindows even{x};
  SmallVector<std::pair<int64_t, Tensor>> masks;
  for (int64_t dim = x.rank() - std::ssize(sizes); const int64_t count : sizes) {
    const int64_t size = x.shape()[dim++];
    // A window starts at most `count - gcd` parts of `count` into its first element.
    const int64_t width = llvm::divideCeilSigned(size + count - std::gcd(size, count), count);
    even.widths.push_back(width);
    if (size % count == 0) continue;
    Shape shape(even.elements.shape());
    shape[dim - 1] = count * width;
    if (failed(checkShape(x, shape))) return failure();
    const Tensor window = x.builder().iota({count, width}, 0);
    const Tensor last = ((window + 1) * real(size) - 1) / real(count);
    const Tensor wanted = (window * real(size) / real(count)) + x.builder().iota({count, width}, 1);
    even.elements = gather(even.elements, reshape(atMost(wanted, last), {count * width}), dim - 1);
    masks.emplace_back(dim - 1, reshape(wanted <= last, {count * width}));
  }
  for (const auto& [dim, mask] : masks) {
    const Tensor all = broadcast(mask, even.elements.shape(), {dim});
    even.isOwn = even.isOwn ? even.isOwn & all : all;
  }
  return even;
}

}  // namespace

Result maxPool(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options, bool ceilMode) {
  MW_TRY(const Windows windows, windowsOfMaxPool(x, kernel, options, ceilMode));
  const Tensor taps = windowArgmax(x, windows.narrowShape(x), windows.sliding);
  const Tensor maxima = windowPick(x, taps, windows.sliding);
  if (!mayMiss(x, windows)) return maxima;
  const Tensor lowest = x.builder().fill(taps.shape(), identityOf(Reduction::Max, x.elementType()));
  return select(taps < 0, lowest, maxima);
}

Result maxPoolIndices(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
                      bool ceilMode) {
  MW_TRY(const Windows windows, windowsOfMaxPool(x, kernel, options, ceilMode));
  const Tensor taps = windowArgmax(x, windows.narrowShape(x), windows.sliding);
  const ArrayRef<int64_t> sizes = x.shape().take_back(kernel.size());
  Tensor numbers = x.builder().iota(x.shape(), x.rank() - std::ssize(sizes));
  for (const int64_t dim : range(x.rank() - std::ssize(sizes) + 1, x.rank())) {
    const Tensor outer = numbers * real(x.shape()[dim]);
    numbers = outer + x.builder().iota(x.shape(), dim);
  }
  return windowPick(numbers, taps, windows.sliding);
}

Result avgPool(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options, bool ceilMode,
               bool countIncludePad, std::optional<int64_t> divisor) {
  if (failed(checkFloat(x, "the input of an average pool"))) return failure();
  if (divisor == 0) return refuse(x, "the divisor of an average pool cannot be 0");
  MW_TRY(const Windows windows, Windows::over(x, kernel, options, kernel, ceilMode));
  const Tensor total = sumOfWindows(x, windows);
  return divisor ? total / real(*divisor) : total / tapCounts(x, windows, countIncludePad);
}

Tensor rootOfPowers(Tensor total, double exponent) {
  if (exponent == 1) return total;
  const Tensor isZero = equal(total, 0);
  const Tensor safe = select(isZero, 1, total);
  return select(isZero, 0, fn::power(safe, total.filled(1 / exponent)));
}

Result lpPool(Tensor x, double power, ArrayRef<int64_t> kernel, const WindowOptions& options,
              bool ceilMode) {
  if (failed(checkFloat(x, "the input of an lp pool"))) return failure();
  if (power == 0 || !std::isfinite(power)) {
    return refuse(x, "the power of an lp pool must be finite and not 0, but is {0}", power);
  }
  // PyTorch scales a window that the ceil mode cuts short up to the whole kernel.
  MW_TRY(const Tensor average, avgPool(fn::power(x, x.filled(power)), kernel, options, ceilMode));
  return rootOfPowers(average * real(elementsIn(kernel)), power);
}

Result adaptiveAvgPool(Tensor x, ArrayRef<int64_t> sizes) {
  if (failed(checkFloat(x, "the input of an average pool"))) return failure();
  MW_TRY(const EvenWindows even, evenWindows(x, sizes));
  if (!even.isOwn) return avgPool(x, even.widths, {});
  MW_TRY(const Tensor total, avgPool(select(even.isOwn, even.elements, 0), even.widths, {}));
  MW_TRY(const Tensor share, avgPool(convert(even.isOwn, x.elementType()), even.widths, {}));
  return total / share;
}

Result adaptiveMaxPool(Tensor x, ArrayRef<int64_t> sizes) {
  MW_TRY(const EvenWindows even, evenWindows(x, sizes));
  return maxPool(even.elements, even.widths, {});
}

}  // namespace meshwright::fn
