// The functions of frontend/functions, under the names by which Python calls them.
#include "dialects/nn/random.h"
#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/convolution.h"
#include "frontend/functions/elementwise.h"
#include "frontend/functions/indexing.h"
#include "frontend/functions/losses.h"
#include "frontend/functions/normalization.h"
#include "frontend/functions/products.h"
#include "frontend/functions/ranking.h"
#include "frontend/functions/reductions.h"
#include "frontend/functions/shapes.h"
#include "frontend/python/native/function_table.h"

namespace meshwright::python {

using nn::Tensor;

/// Python passes the enumerator's position.
template <typename Enum>
  requires std::is_enum_v<Enum>
struct Argument<Enum> {
  static Enum read(nn::Builder& /*builder*/, nb::handle object) {
    return static_cast<Enum>(nb::cast<int>(object));
  }
};

/// Python passes a struct as a tuple of its fields.
template <typename Struct, typename... Fields>
struct TupleArgument {
  static Struct read(nn::Builder& builder, nb::handle object) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return Struct{Argument<Fields>::read(builder, nb::object(object[I]))...};
    }(std::index_sequence_for<Fields...>());
  }
};

template <>
struct Argument<std::optional<Shape>> {
  static std::optional<Shape> read(nn::Builder& builder, nb::handle object) {
    if (object.is_none()) return std::nullopt;
    return Argument<ArrayRef<int64_t>>::read(builder, object);
  }
};

template <>
struct Argument<Shape> : Argument<ArrayRef<int64_t>> {};
template <>
struct Argument<fn::WindowOptions>
    : TupleArgument<fn::WindowOptions, Shape, Shape, Shape, Shape, fn::WindowOptions::Padding> {};
template <>
struct Argument<fn::Over> : TupleArgument<fn::Over, std::optional<Shape>, bool> {};
template <>
struct Argument<fn::Window> : TupleArgument<fn::Window, int64_t, int64_t, int64_t, int64_t> {};
template <>
struct Argument<fn::Margins> : TupleArgument<fn::Margins, int64_t, int64_t, int64_t> {};
template <>
struct Argument<fn::EmbeddingOptions>
    : TupleArgument<fn::EmbeddingOptions, std::optional<int64_t>, bool> {};
template <>
struct Argument<fn::ClassLossOptions>
    : TupleArgument<fn::ClassLossOptions, Tensor, std::optional<int64_t>, double, fn::LossReduction,
                    std::optional<int64_t>> {};

namespace {

using MaybeTensors = FailureOr<fn::Tensors>;

MaybeTensors listed(const FailureOr<fn::Picked>& picked) {
  if (failed(picked)) return failure();
  return fn::Tensors{picked->values, picked->indices};
}

MaybeTensors extreme(bool largest, Tensor x, int64_t axis, bool keepDims) {
  return listed(fn::extreme(largest ? nn::Reduction::Max : nn::Reduction::Min, x, axis, keepDims));
}

MaybeTensors topK(Tensor x, int64_t k, int64_t axis, bool largest) {
  return listed(fn::topK(x, k, axis, largest));
}

Tensor isTraining(nn::Builder& builder) {
  return builder.make<nn::IsTrainingOp>(RankedTensorType::get({}, builder.getI1Type()));
}

fn::Result dropped(Tensor x, double rate) {
  if (failed(fn::checkFloat(x, "the input of dropout"))) return failure();
  return nn::dropout(x, rate);
}

fn::Result attention(Tensor query, Tensor key, Tensor value, Tensor mask, bool causal,
                     std::optional<double> scale, double rate) {
  fn::AttentionOptions options{mask, causal, scale};
  if (rate != 0) options.onWeights = [rate](Tensor weights) { return dropped(weights, rate); };
  return fn::attention(query, key, value, options);
}

/// The result, and the weights that gave it.
MaybeTensors attentionWithWeights(Tensor query, Tensor key, Tensor value, Tensor mask, bool causal,
                                  double rate) {
  Tensor kept;
  const auto keep = [&](Tensor weights) -> fn::Result {
    MW_TRY(kept, rate == 0 ? fn::Result(weights) : dropped(weights, rate));
    return kept;
  };
  MW_TRY(const Tensor result, fn::attention(query, key, value, {mask, causal, {}, keep}));
  return fn::Tensors{result, kept};
}

}  // namespace

void addFormulas(FunctionTable& table) {
  table.insert({
      {"adaptive_avg_pool", adapt(fn::adaptiveAvgPool)},
      {"adaptive_max_pool", adapt(fn::adaptiveMaxPool)},
      {"attention", adapt(attention)},
      {"attention_with_weights", adapt(attentionWithWeights)},
      {"avg_pool", adapt(fn::avgPool)},
      {"batch_norm", adapt(fn::batchNorm)},
      {"binary_cross_entropy", adapt(fn::binaryCrossEntropy)},
      {"binary_cross_entropy_with_logits", adapt(fn::binaryCrossEntropyWithLogits)},
      {"broadcast_together", adapt(fn::broadcastTogether)},
      {"clamp", adapt(fn::clamp)},
      {"concatenate", adapt(fn::concatenate)},
      {"conv", adapt(fn::conv)},
      {"conv_transpose", adapt(fn::convTranspose)},
      {"cross_entropy", adapt(fn::crossEntropy)},
      {"cumsum", adapt(fn::cumulativeSum)},
      {"dropout", adapt(dropped)},
      {"einsum", adapt(fn::einsum)},
      {"elementwise", adapt(fn::elementwise)},
      {"embedding", adapt(fn::embedding)},
      {"extreme", adapt(extreme)},
      {"flip", adapt(fn::flip)},
      {"gather_elements", adapt(fn::gatherElements)},
      {"gather_points", adapt(fn::gatherPoints)},
      {"glu", adapt(fn::glu)},
      {"group_norm", adapt(fn::groupNorm)},
      {"huber_loss", adapt(fn::huberLoss)},
      {"index_select", adapt(fn::indexSelect)},
      {"kl_div", adapt(fn::klDivergence)},
      {"l1_loss", adapt(fn::l1Loss)},
      {"is_training", adapt(isTraining)},
      {"layer_norm", adapt(fn::layerNorm)},
      {"linear", adapt(fn::linear)},
      {"log_softmax", adapt(fn::logSoftmax)},
      {"lp_pool", adapt(fn::lpPool)},
      {"masked_fill", adapt(fn::maskedFill)},
      {"matmul", adapt(fn::matmul)},
      {"max_pool", adapt(fn::maxPool)},
      {"max_pool_indices", adapt(fn::maxPoolIndices)},
      {"mse_loss", adapt(fn::mseLoss)},
      {"nll_loss", adapt(fn::nllLoss)},
      {"norm", adapt(fn::norm)},
      {"normalize", adapt(fn::normalize)},
      {"one_hot", adapt(fn::oneHot)},
      {"pad", adapt(fn::padMargins)},
      {"permute", adapt(fn::permute)},
      {"prelu", adapt(fn::prelu)},
      {"reduction", adapt(fn::reduction)},
      {"repeat_interleave", adapt(fn::repeatInterleave)},
      {"reshape", adapt(fn::reshapeTo)},
      {"rms_norm", adapt(fn::rmsNorm)},
      {"roll", adapt(fn::rollAlong)},
      {"scatter_elements", adapt(fn::scatterElements)},
      {"scatter_points", adapt(fn::scatterPoints)},
      {"scatter_slices", adapt(fn::scatterSlices)},
      {"slice", adapt(fn::sliceWindows)},
      {"smooth_l1_loss", adapt(fn::smoothL1Loss)},
      {"softmax", adapt(fn::softmax)},
      {"split", adapt(fn::split)},
      {"squeeze", adapt(fn::squeeze)},
      {"stack", adapt(fn::stack)},
      {"std", adapt(fn::standardDeviation)},
      {"stretch", adapt(fn::stretch)},
      {"take_along_dim", adapt(fn::takeAlongDim)},
      {"tile", adapt(fn::tile)},
      {"topk", adapt(topK)},
      {"triangle", adapt(fn::triangle)},
      {"unsqueeze", adapt(fn::unsqueeze)},
      {"var", adapt(fn::variance)},
      {"where", adapt(fn::where)},
  });
}

}  // namespace meshwright::python
