// Sequences and branches, which are resolved while importing.
#include "dialects/limits.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

LogicalResult checkLength(Node& node, int64_t length) {
  if (length <= limits::kLongestSequence) return success();
  return node.fail("its sequence has " + Twine(length) + " tensors, and the limit is " +
                   Twine(limits::kLongestSequence) + "; keep them in one tensor");
}

Result yieldSequence(Node& node, ArrayRef<Tensor> tensors) {
  if (failed(checkLength(node, std::ssize(tensors)))) return failure();
  node.setSequenceOutput(tensors);
  return Tensor();
}

/// Input `i` as a position up to `last` in a sequence of `length`. The default is `last`.
FailureOr<int64_t> position(Node& node, int i, int64_t length, int64_t last) {
  MW_TRY(const int64_t given, node.input(i) ? node.constantInteger(i) : last);
  if (given >= -length && given <= last) return given < 0 ? given + length : given;
  return node.invalid("position {0} is outside a sequence of {1}", given, length);
}

Result convertSplitToSequence(Node& node) {
  const Tensor x = node.input(0);
  const Tensor split = node.input(1);
  MW_TRY(const int64_t dim, node.axis(0));
  MW_TRY(Shape sizes, node.list(1, "split", {1}));
  if (!split || split.rank() == 0) {
    const int64_t size = x.shape()[dim];
    const int64_t most = sizes[0];
    if (most <= 0) {
      return node.invalid("it cannot cut a size of {0} into pieces of {1}", size, most);
    }
    if (failed(checkLength(node, llvm::divideCeilSigned(size, most)))) return failure();
    sizes.assign(size / most, most);
    if (size % most != 0) sizes.push_back(size % most);
  }
  MW_TRY(auto pieces, fn::split(x, sizes, dim));
  if (!split && !node.flag("keepdims", true)) {
    for (Tensor& piece : pieces) piece = reshape(piece, pick(x.shape(), otherDims(x.rank(), dim)));
  }
  return yieldSequence(node, pieces);
}

Result convertConcatFromSequence(Node& node) {
  SmallVector<Tensor> pieces = node.sequenceInput(0);
  if (pieces.empty()) return node.invalid("its sequence is empty");
  return (node.flag("new_axis") ? fn::stack : fn::concatenate)(pieces, node.integer("axis"));
}

Result convertSequenceAt(Node& node) {
  const SmallVector<Tensor> tensors = node.sequenceInput(0);
  MW_TRY(const int64_t at, position(node, 1, std::ssize(tensors), std::ssize(tensors) - 1));
  return tensors[at];
}

Result convertSequenceInsert(Node& node) {
  SmallVector<Tensor> tensors = node.sequenceInput(0);
  MW_TRY(const int64_t at, position(node, 2, std::ssize(tensors), std::ssize(tensors)));
  tensors.insert(tensors.begin() + at, node.input(1));
  return yieldSequence(node, tensors);
}

Result convertSequenceErase(Node& node) {
  SmallVector<Tensor> tensors = node.sequenceInput(0);
  MW_TRY(const int64_t at, position(node, 1, std::ssize(tensors), std::ssize(tensors) - 1));
  tensors.erase(tensors.begin() + at);
  return yieldSequence(node, tensors);
}

Result convertSequenceConstruct(Node& node) { return yieldSequence(node, node.inputs()); }

Result convertSequenceLength(Node& node) {
  Builder& builder = node.builder();
  return builder.fill({}, builder.getI64IntegerAttr(std::ssize(node.sequenceInput(0))));
}

Result convertSequenceMap(Node& node) {
  const SmallVector<Entry> inputs = node.entries(0);
  const size_t length = inputs[0].sequence.size();
  SmallVector<Entry> outputs(node.outputCount());
  for (const size_t at : llvm::seq(length)) {
    SmallVector<Entry> arguments;
    for (const Entry& input : inputs) {
      if (!input.tensor && input.sequence.size() != length) {
        return node.invalid("its sequences' lengths differ");
      }
      arguments.push_back({input.tensor ? input.tensor : input.sequence[at]});
    }
    MW_TRY(const auto results, node.callSubgraph("body", arguments, node.outputCount()));
    for (auto [output, result] : llvm::zip_equal(outputs, results)) {
      if (!result.tensor) return node.invalid("its body gives a sequence");
      output.sequence.push_back(result.tensor);
    }
  }
  for (auto [i, output] : llvm::enumerate(outputs)) node.setEntry(static_cast<int>(i), output);
  return Tensor();
}

Result convertIdentity(Node& node) {
  const Tensor x = node.input(0);
  if (!x) return yieldSequence(node, node.sequenceInput(0));
  const bool detaches = node.isFromTorch("detach") && isa<FloatType>(x.elementType());
  return detaches && !node.constantOf(x) ? apply<StopGradientOp>(x) : x;
}

Result convertIf(Node& node) {
  MW_TRY(const int64_t condition, node.constantInteger(0));
  const StringRef branch = condition != 0 ? "then_branch" : "else_branch";
  MW_TRY(const SmallVector<Entry> results, node.callSubgraph(branch, {}, node.outputCount()));
  for (auto [i, entry] : llvm::enumerate(results)) node.setEntry(static_cast<int>(i), entry);
  return Tensor();
}

}  // namespace

Converters sequenceConverters() {
  return {
      {"ConcatFromSequence", convertConcatFromSequence},
      {"Identity", convertIdentity},
      {"If", convertIf},
      {"SequenceAt", convertSequenceAt},
      {"SequenceConstruct", convertSequenceConstruct},
      {"SequenceEmpty", convertSequenceConstruct},
      {"SequenceErase", convertSequenceErase},
      {"SequenceInsert", convertSequenceInsert},
      {"SequenceLength", convertSequenceLength},
      {"SequenceMap", convertSequenceMap},
      {"SplitToSequence", convertSplitToSequence},
  };
}

}  // namespace meshwright::onnx_import
