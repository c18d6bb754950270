// Classification losses, over scores of shape [batch, classes, ...].
#include "frontend/functions/activations.h"
#include "frontend/functions/losses.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

FailureOr<fn::ClassLossOptions> lossOptionsOf(Node& node) {
  MW_TRY(const StringRef reduction, node.choice("reduction", {"mean", "sum", "none"}));
  fn::ClassLossOptions options{
      .weight = node.input(2),
      .labelSmoothing = node.torchNumber("cross_entropy_loss", 5).value_or(0),
      .reduction = *fn::lossReduction(node.input(0), reduction),
      .classAxis = 1,
  };
  if (node.has("ignore_index")) options.ignoreIndex = node.integer("ignore_index");
  return options;
}

Result convertSoftmaxCrossEntropyLoss(Node& node) {
  MW_TRY(const fn::ClassLossOptions options, lossOptionsOf(node));
  if (node.wantsOutput(1)) {
    MW_TRY(const Tensor logarithms, fn::logSoftmax(node.input(0), 1));
    node.setOutput(1, logarithms);
  }
  return fn::crossEntropy(node.input(0), node.input(1), options);
}

Result convertNegativeLogLikelihoodLoss(Node& node) {
  MW_TRY(const fn::ClassLossOptions options, lossOptionsOf(node));
  return fn::nllLoss(node.input(0), node.input(1), options);
}

}  // namespace

Converters lossConverters() {
  return {
      {"NegativeLogLikelihoodLoss", convertNegativeLogLikelihoodLoss},
      {"SoftmaxCrossEntropyLoss", convertSoftmaxCrossEntropyLoss},
  };
}

}  // namespace meshwright::onnx_import
