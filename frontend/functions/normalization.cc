#include "frontend/functions/normalization.h"

#include "frontend/functions/broadcasting.h"
#include "frontend/functions/maths.h"
#include "frontend/functions/reductions.h"

namespace meshwright::fn {
namespace {

template <typename Op>
Result normalizeFrom(Tensor x, int64_t axis, Tensor weight, Tensor bias, double epsilon) {
  if (failed(checkFloat(x, "the input of a norm"))) return failure();
  MW_TRY(const int64_t dim, dimOf(x, axis));
  Tensor y = x.builder().make<Op>(x.value(), dim, APFloat(epsilon));
  if (weight) {
    if (failed(checkFloat(weight, "the weight of a norm"))) return failure();
    MW_TRY(weight, stretch(weight, x.shape()));
    y = convert(y, weight.elementType()) * weight;
  }
  if (!bias) return y;
  MW_TRY(bias, stretch(convert(bias, y.elementType()), x.shape()));
  return y + bias;
}

LogicalResult checkChannels(Tensor x, ArrayRef<Tensor> others) {
  if (failed(checkFloat(x, "the input of a norm"))) return failure();
  if (x.rank() < 2) {
    return refuse(x, "the input must be [batch, channels, ...], not {0}", listText(x.shape()));
  }
  for (Tensor other : others) {
    if (!other || other.shape() == x.shape().slice(1, 1)) continue;
    return refuse(x, "a tensor of shape {0} is not one value per channel of {1}",
                  listText(other.shape()), listText(x.shape()));
  }
  return success();
}

Tensor overChannels(Tensor values, Tensor x) {
  return broadcast(convert(values, x.elementType()), x.shape(), {1});
}

Tensor scaleAndShiftChannels(Tensor x, Tensor weight, Tensor bias) {
  if (weight) x = x * overChannels(weight, x);
  return bias ? x + overChannels(bias, x) : x;
}

}  // namespace

Result normalize(Tensor x, double p, int64_t axis, double epsilon) {
  MW_TRY(const Tensor size, norm(x, p, {Shape{axis}, /*keepDims=*/true}));
  return asFloat(x) / broadcastTo(bounded(size, Comparison::Lt, size.filled(epsilon)), x.shape());
}

Result layerNorm(Tensor x, int64_t axis, Tensor weight, Tensor bias, double epsilon) {
  return normalizeFrom<LayerNormOp>(x, axis, weight, bias, epsilon);
}

Result rmsNorm(Tensor x, int64_t axis, Tensor weight, double epsilon) {
  return normalizeFrom<RmsNormOp>(x, axis, weight, {}, epsilon);
}

Result groupNorm(Tensor x, int64_t groups, Tensor weight, Tensor bias, double epsilon) {
  if (failed(checkChannels(x, {weight, bias}))) return failure();
  const int64_t channels = x.shape()[1];
  if (groups <= 0 || groups > channels || channels % groups != 0) {
    return refuse(x, "{0} channels do not make {1} groups", channels, groups);
  }
  // The other dimensions stay apart, so that an image may be split in space.
  const Tensor grouped =
      reshape(x, joined({x.shape()[0], groups, channels / groups}, x.shape().drop_front(2)));
  MW_TRY(const Tensor normalized, layerNorm(grouped, 2, {}, {}, epsilon));
  return scaleAndShiftChannels(reshape(normalized, x.shape()), weight, bias);
}

Result batchNorm(Tensor x, Tensor average, Tensor variance, Tensor weight, Tensor bias,
                 double epsilon) {
  if (failed(checkChannels(x, {average, variance, weight, bias}))) return failure();
  const Tensor inverse = apply<RsqrtOp>(asFloat(variance) + epsilon);
  const Tensor centered = x - overChannels(average, x);
  return scaleAndShiftChannels(centered * overChannels(inverse, x), weight, bias);
}

}  // namespace meshwright::fn
