#include "frontend/functions/ranking.h"

#include "frontend/functions/maths.h"
#include "frontend/functions/shapes.h"

namespace meshwright::fn {
namespace {

// Each pass is more code, while comparing all pairs is little code and much work.
constexpr int64_t kFewPasses = 8;
constexpr int64_t kMostPasses = 64;
constexpr int64_t kShortRow = 256;

Tensor asOrdered(Tensor x) { return isBool(x) ? convert(x, x.builder().getI8Type()) : x; }

Tensor everywhere(Tensor x) { return x.builder().fill(x.shape(), x.builder().getBoolAttr(true)); }

/// The first or the last position of the extreme among the elements that `compete`. NaN wins.
Tensor findExtreme(Reduction kind, Tensor x, Tensor compete, int64_t dim, bool last) {
  const Tensor losing = x.builder().fill(x.shape(), identityOf(kind, x.elementType()));
  const Tensor best = spread(reduce(kind, select(compete, x, losing), dim), x.shape(), dim);
  const Tensor wins = apply<OrOp>(equal(x, best), isNan(x)) & compete;
  const Tensor positions = select(wins, x.builder().iota(x.shape(), dim),
                                  last ? 0 : static_cast<double>(x.shape()[dim]));
  return reduce(last ? Reduction::Max : Reduction::Min, positions, dim);
}

Tensor bestByPasses(Tensor x, int64_t k, bool largest) {
  const int64_t last = x.rank() - 1;
  if (!largest && isFloat(x)) x = select(isNan(x), kInfinity, x);
  const Tensor positions = x.builder().iota(x.shape(), last);
  Tensor remaining = everywhere(x);
  Tensors picks;
  while (std::ssize(picks) < k) {
    const Tensor best =
        findExtreme(largest ? Reduction::Max : Reduction::Min, x, remaining, last, /*last=*/false);
    remaining = remaining & compare(Comparison::Ne, positions, spread(best, x.shape(), last));
    picks.push_back(reshape(best, withUnitDims(x.shape(), last)));
  }
  return concat(picks, last);
}

/// An element's place is the number of rivals that come before it.
Tensor bestByPairs(Tensor x, int64_t k, bool largest) {
  Builder& builder = x.builder();
  const int64_t last = x.rank() - 1;
  const Shape square = joined(x.shape(), x.shape().back());
  const Tensor own = spread(x, square, last + 1);
  const Tensor rival = spread(x, square, last);
  const auto exceeds = [](Tensor a, Tensor b) {
    return apply<OrOp>(a > b, isNan(a) & equal(b, b));
  };
  const Tensor beats = largest ? exceeds(rival, own) : exceeds(own, rival);
  const Tensor loses = largest ? exceeds(own, rival) : exceeds(rival, own);
  const Tensor isEarlier = builder.iota(square, last + 1) < builder.iota(square, last);
  const Tensor precedes = select(isEarlier, apply<NotOp>(loses), beats);
  const Tensor places = sum(convert(precedes, builder.getI64Type()), last + 1);
  const Tensor order = scatterAdd(builder.iota(x.shape(), last), places, x.shape(), last, last);
  return sliceDim(order, last, 0, k);
}

}  // namespace

FailureOr<Picked> extreme(Reduction kind, Tensor x, int64_t axis, bool keepDims, bool last) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  if (x.shape()[dim] == 0) {
    return refuse(x, "dimension {0} of {1} has no element to pick", dim, listText(x.shape()));
  }
  const Tensor keys = asOrdered(x);
  const Tensor indices = findExtreme(kind, keys, everywhere(x), dim, last);
  const Tensor isPicked = equal(x.builder().iota(x.shape(), dim), spread(indices, x.shape(), dim));
  const Tensor values = convert(sum(select(isPicked, keys, 0), dim), x.elementType());
  if (!keepDims) return Picked{values, indices};
  const Shape shape = withUnitDims(x.shape(), dim);
  return Picked{reshape(values, shape), reshape(indices, shape)};
}

FailureOr<Picked> topK(Tensor x, int64_t k, int64_t axis, bool largest) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  const int64_t size = x.shape()[dim];
  if (k < 0 || k > size) return refuse(x, "cannot pick {0} of {1} elements", k, size);
  const int64_t last = x.rank() - 1;
  const Tensor rows = moveDim(x, dim, last);
  const bool byPairs = k == 0 || k > (size > kShortRow ? kMostPasses : kFewPasses);
  if (byPairs && failed(checkShape(x, joined(x.shape(), size)))) return failure();
  const Tensor indices = (byPairs ? bestByPairs : bestByPasses)(asOrdered(rows), k, largest);
  return Picked{moveDim(gather(rows, indices, last, last), last, dim), moveDim(indices, last, dim)};
}

}  // namespace meshwright::fn
