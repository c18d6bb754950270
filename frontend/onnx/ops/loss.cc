// Classification losses, over scores of shape [batch, classes, ...].
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

/// The labels of a loss, some of which may be ignored.
class Labels {
 public:
  explicit Labels(Node& node) : values_(toIndices(node.input(1))) {
    if (!node.has("ignore_index")) return;
    ignore_ = node.builder().getI64IntegerAttr(node.integer("ignore_index"));
    isIgnored_ = equal(values_, node.builder().fill(values_.shape(), ignore_));
  }

  Tensor values() const { return values_; }
  IntegerAttr ignore() const { return ignore_; }
  Tensor zeroWhereIgnored(Tensor x) const { return ignore_ ? select(isIgnored_, 0, x) : x; }

 private:
  Tensor values_;
  IntegerAttr ignore_;
  Tensor isIgnored_;
};

/// The scores, with their classes last.
Result classScores(Node& node) {
  const Tensor scores = node.input(0);
  const ArrayRef<int64_t> shape = scores.shape();
  const ArrayRef<int64_t> labels = node.input(1).shape();
  if (scores.rank() < 2 || labels != ArrayRef(pick(shape, otherDims(scores.rank(), 1)))) {
    return node.invalid("labels of shape {0} do not fit scores of shape {1}", listText(labels),
                        listText(shape));
  }
  if (node.input(2) && node.input(2).shape() != shape.slice(1, 1)) {
    return node.invalid("weights of shape {0} do not fit {1} classes",
                        listText(node.input(2).shape()), shape[1]);
  }
  return moveDim(scores, 1, scores.rank() - 1);
}

/// Each token's cross entropy against all the classes alike.
Tensor uniformLosses(Node& node, Tensor logits) {
  const int64_t last = logits.rank() - 1;
  Tensor logarithms = node.builder().make<LogSoftmaxOp>(logits.value(), last);
  if (node.input(2)) logarithms = logarithms * broadcastTo(node.input(2), logits.shape());
  return -mean(logarithms, last);
}

Result weighAndReduce(Node& node, const Labels& labels, Tensor scores, Tensor losses) {
  MW_TRY(const StringRef reduction, node.choice("reduction", {"mean", "sum", "none"}));
  const Tensor weights = node.input(2)
                             ? gather(node.input(2), labels.zeroWhereIgnored(labels.values()), 0)
                             : losses.filled(1);
  if (node.input(2)) losses = losses * weights;
  if (const double smoothing = node.torchNumber("cross_entropy_loss", 5).value_or(0);
      smoothing != 0) {
    const Tensor uniform = labels.zeroWhereIgnored(uniformLosses(node, scores)) * smoothing;
    losses = losses * (1 - smoothing) + uniform;
  }
  if (reduction == "none") return losses;
  const Shape all = range(0, losses.rank());
  if (reduction == "mean" && !node.input(2) && !labels.ignore()) return mean(losses, all);
  const Tensor total = sum(losses, all);
  return reduction == "sum" ? total : total / sum(labels.zeroWhereIgnored(weights), all);
}

Result convertSoftmaxCrossEntropyLoss(Node& node) {
  MW_TRY(const Tensor logits, classScores(node));
  if (node.wantsOutput(1)) {
    node.setOutput(1, node.builder().make<LogSoftmaxOp>(node.input(0).value(), 1));
  }
  const Labels labels(node);
  const Tensor losses = node.builder().make<CrossEntropyOp>(
      logits.type().clone(labels.values().shape()), logits, labels.values(), labels.ignore());
  return weighAndReduce(node, labels, logits, losses);
}

Result convertNegativeLogLikelihoodLoss(Node& node) {
  MW_TRY(const Tensor logarithms, classScores(node));
  const Labels labels(node);
  const int64_t last = logarithms.rank() - 1;
  const Tensor picked = gather(logarithms, labels.zeroWhereIgnored(labels.values()), last, last);
  return weighAndReduce(node, labels, logarithms, labels.zeroWhereIgnored(-picked));
}

}  // namespace

Converters lossConverters() {
  return {
      {"NegativeLogLikelihoodLoss", convertNegativeLogLikelihoodLoss},
      {"SoftmaxCrossEntropyLoss", convertSoftmaxCrossEntropyLoss},
  };
}

}  // namespace meshwright::onnx_import
