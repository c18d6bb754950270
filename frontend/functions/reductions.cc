#include "frontend/functions/reductions.h"

#include <cmath>

#include "frontend/functions/broadcasting.h"
#include "frontend/functions/maths.h"
#include "frontend/functions/shapes.h"
#include "llvm/ADT/StringSwitch.h"

namespace meshwright::fn {
namespace {

using Dims = ArrayRef<int64_t>;

Result reduceWith(Tensor x, const Over& over, function_ref<Tensor(Tensor, Dims)> formula) {
  MW_TRY(Shape dims, dimsOf(x, over.axes.value_or(range(0, x.rank()))));
  llvm::sort(dims);
  const Tensor reduced = formula(x, dims);
  return over.keepDims ? reshape(reduced, withUnitDims(x.shape(), dims)) : reduced;
}

Tensor asNumber(Tensor x) { return isBool(x) ? convert(x, x.builder().getI64Type()) : x; }

template <Reduction kind>
Tensor total(Tensor x, Dims dims) {
  return reduce(kind, asNumber(x), dims);
}

template <Reduction kind>
Tensor utmost(Tensor x, Dims dims) {
  if (!isBool(x)) return reduce(kind, x, dims);
  return reduce(kind, convert(x, x.builder().getI32Type()), dims) > 0;
}

Tensor logSumExp(Tensor x, Dims dims) {
  x = asFloat(x);
  const Tensor largest = apply<StopGradientOp>(reduce(Reduction::Max, x, dims));
  const Tensor shift = select(isFinite(largest), largest, 0);
  return apply<LogOp>(sum(apply<ExpOp>(x - spread(shift, x.shape(), dims)), dims)) + shift;
}

/// x to the power p, where x is not negative. At 0 all its derivatives are 0.
Tensor flatPower(Tensor x, double p) {
  const Tensor isZero = equal(x, 0);
  return select(isZero, p > 0 ? 0 : kInfinity, apply<PowOp>(select(isZero, 1, x), x.filled(p)));
}

Tensor normOver(Tensor x, double p, Dims dims) {
  if (p == 2) return rootOfSquares(sum(x * x, dims));
  const Tensor sizes = apply<AbsOp>(x);
  if (p == 1) return sum(sizes, dims);
  if (p == 0) return sum(apply<SignOp>(sizes), dims);
  if (std::isinf(p)) return reduce(p > 0 ? Reduction::Max : Reduction::Min, sizes, dims);
  return flatPower(sum(flatPower(sizes, p), dims), 1 / p);
}

}  // namespace

Result reduction(StringRef name, Tensor x, const Over& over) {
  const auto formula =
      llvm::StringSwitch<Tensor (*)(Tensor, Dims)>(name)
          .Case("sum", total<Reduction::Sum>)
          .Case("prod", total<Reduction::Prod>)
          .Case("mean", [](Tensor all, Dims dims) { return mean(asFloat(all), dims); })
          .Case("amax", utmost<Reduction::Max>)
          .Case("amin", utmost<Reduction::Min>)
          .Case("logsumexp", logSumExp)
          .Case("any",
                [](Tensor all, Dims dims) { return utmost<Reduction::Max>(asBool(all), dims); })
          .Case("all",
                [](Tensor all, Dims dims) { return utmost<Reduction::Min>(asBool(all), dims); })
          .Default(nullptr);
  if (!formula) return refuse(x, "there is no reduction '{0}'", name);
  return reduceWith(x, over, formula);
}

Result variance(Tensor x, const Over& over, double correction) {
  return reduceWith(asFloat(x), over, [&](Tensor all, Dims dims) {
    const Tensor centered = all - spread(mean(all, dims), all.shape(), dims);
    const auto count = static_cast<double>(elementsIn(pick(all.shape(), dims)));
    return sum(centered * centered, dims) / std::max(0.0, count - correction);
  });
}

Result standardDeviation(Tensor x, const Over& over, double correction) {
  MW_TRY(const Tensor squares, variance(x, over, correction));
  return rootOfSquares(squares);
}

Result norm(Tensor x, double p, const Over& over) {
  if (std::isnan(p)) return refuse(x, "the order of a norm must be a number, not NaN");
  return reduceWith(asFloat(x), over,
                    [&](Tensor all, Dims dims) { return normOver(all, p, dims); });
}

Result cumulativeSum(Tensor x, int64_t axis, bool exclusive, bool backward) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  x = asNumber(x);
  if (elementsIn(x) == 0) return x;
  if (backward) x = reverse(x, dim);
  if (exclusive) {
    MW_TRY(x, padMargins(x, {{dim, 1, -1}}, PadMode::Constant));
  }
  const Tensor sums = cumsum(x, dim);
  return backward ? reverse(sums, dim) : sums;
}

}  // namespace meshwright::fn
