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

Result trainingBatchNorm(Tensor x, RunningStatistics& running, Tensor weight, Tensor bias,
                         double epsilon) {
  if (failed(checkChannels(x, {running.mean, running.variance}))) return failure();
  const Shape dims = otherDims(x.rank(), 1);
  const auto count = static_cast<double>(elementsIn(pick(x.shape(), dims)));
  if (count < 2 && running.isUnbiased) {
    return refuse(
        x, "a batch norm in training needs more than one value per channel, but its input is {0}",
        listText(x.shape()));
  }
  Builder& builder = x.builder();
  const Tensor wide = x.elementType().isF64() ? x : convert(x, builder.getF32Type());
  const Tensor average = mean(wide, dims);
  const Tensor centered = wide - overChannels(average, wide);
  const Tensor variance = mean(centered * centered, dims);
  const auto inTraining = [&](Tensor trained, Tensor evaluated) {
    if (!running.servesEvaluation) return trained;
    const Tensor trains =
        builder.make<IsTrainingOp>(RankedTensorType::get({}, builder.getI1Type()));
    return select(broadcast(trains, trained.shape(), {}), trained, evaluated);
  };
  const auto advance = [&](Tensor& old, Tensor ofBatch, double correction) {
    const Tensor fixed = convert(apply<StopGradientOp>(old), ofBatch.elementType());
    // The correction stays a factor of its own, in which micro-batching can find the count.
    const Tensor fresh = (apply<StopGradientOp>(ofBatch) * correction) * (1 - running.kept);
    // A second call of the layer reads this, in evaluation too.
    old = convert(inTraining((fixed * running.kept) + fresh, fixed), old.elementType());
    return inTraining(ofBatch, fixed);
  };
  const Tensor usedMean = advance(running.mean, average, 1);
  const Tensor usedVariance =
      advance(running.variance, variance, running.isUnbiased ? count / (count - 1) : 1);
  MW_TRY(const Tensor y, batchNorm(wide, usedMean, usedVariance, weight, bias, epsilon));
  return convert(y, x.elementType());
}

}  // namespace meshwright::fn
