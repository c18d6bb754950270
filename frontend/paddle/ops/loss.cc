// Losses. Most give a value for each element, which later ops reduce.
#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/losses.h"
#include "frontend/functions/shapes.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

constexpr fn::LossReduction kEach = fn::LossReduction::None;

// Labels and losses keep the dimension of the classes, with the size 1.
Result convertCrossEntropy(Node& node) {
  const Tensor scores = node.input();
  MW_TRY(const int64_t dim, fn::dimOf(scores, node.integer("axis", -1)));
  if (failed(fn::checkFloat(scores, "the scores"))) return failure();
  const bool areLogits = node.flag("use_softmax", true);
  const Shape kept = fn::withUnitDims(scores.shape(), dim);
  Tensor losses;
  if (node.flag("soft_label")) {
    MW_TRY(const Tensor logs, areLogits ? fn::logSoftmax(scores, dim) : apply<LogOp>(scores));
    MW_TRY(const Tensor chances, fn::stretch(node.input("label"), scores.shape()));
    losses = -sum(apply<StopGradientOp>(convert(chances, logs.elementType())) * logs, dim);
  } else {
    const Shape shape = pick(scores.shape(), otherDims(scores.rank(), dim));
    MW_TRY(const Tensor labels, fn::reshapeTo(node.input("label"), shape));
    const fn::ClassLossOptions options{
        .ignoreIndex = node.integer("ignore_index", -100), .reduction = kEach, .classAxis = dim};
    MW_TRY(losses, areLogits ? fn::crossEntropy(scores, labels, options)
                             : fn::nllLoss(apply<LogOp>(scores), labels, options));
  }
  node.setResult(1, reshape(losses, kept));
  return areLogits ? fn::softmax(scores, dim) : scores;
}

Result convertNll(Node& node) {
  MW_TRY(const auto reduction, fn::lossReduction(node.input(), node.text("reduction", "mean")));
  return fn::nllLoss(node.input(), node.input("label"),
                     {.weight = node.input("weight"),
                      .ignoreIndex = node.integer("ignore_index", -100),
                      .reduction = reduction});
}

Result convertSigmoidCrossEntropy(Node& node) {
  if (node.flag("normalize") || node.input("pos_weight")) {
    return node.refuse("`normalize` and `pos_weight` are not supported; use `weight`");
  }
  const Tensor label = node.input("label");
  MW_TRY(const Tensor losses, fn::binaryCrossEntropyWithLogits(node.input(), label, {}, {}, kEach));
  MW_TRY(const Tensor isIgnored,
         fn::stretch(equal(label, node.number("ignore_index", -100)), losses.shape()));
  return select(isIgnored, 0, losses);
}

Result convertBinaryCrossEntropy(Node& node) {
  return fn::binaryCrossEntropy(node.input(), node.input("label"), {}, kEach);
}

Result convertHuber(Node& node) {
  return fn::huberLoss(node.input(), node.input("label"), node.number("delta"), kEach);
}

Result convertDivergence(Node& node) {
  MW_TRY(const auto reduction, fn::lossReduction(node.input(), node.text("reduction", "none")));
  return fn::klDivergence(node.input(), node.input("label"), node.flag("log_target"), reduction);
}

Result convertLabelSmoothing(Node& node) {
  const Tensor x = fn::asFloat(node.input());
  MW_TRY(const int64_t last, fn::dimOf(x, -1));
  const double share = node.number("epsilon");
  return (x * (1 - share)) + (share / static_cast<double>(x.shape()[last]));
}

}  // namespace

OpRows lossOps() {
  return {
      {"bce_loss", "x label", convertBinaryCrossEntropy},
      {"cross_entropy_with_softmax softmax_with_cross_entropy", "x=Logits label -> softmax loss",
       convertCrossEntropy},
      {"huber_loss", "x label=Y", convertHuber},
      {"kldiv_loss", "x label=Target", convertDivergence},
      {"label_smooth", "x", convertLabelSmoothing},
      {"nll_loss", "x label weight?", convertNll},
      {"sigmoid_cross_entropy_with_logits", "x label pos_weight?", convertSigmoidCrossEntropy},
  };
}

}  // namespace meshwright::paddle_import
