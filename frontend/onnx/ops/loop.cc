// Loops whose number of rounds is known while importing. They are unrolled.
#include "dialects/limits.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

using Entries = SmallVector<Entry>;

/// What the rounds give besides the values that they hand on.
class Collected {
 public:
  explicit Collected(size_t count) : lists_(count) {}

  void add(ArrayRef<Entry> round, Builder& builder) {
    for (auto [list, entry] : llvm::zip_equal(lists_, round)) list.push_back(builder(entry.tensor));
  }

  /// Sets the node's outputs: `carried`, then each list stacked along its axis.
  Result finish(Node& node, ArrayRef<Entry> carried) {
    int output = 0;
    for (const Entry& entry : carried) node.setEntry(output++, entry);
    const Shape axes = node.integers("scan_output_axes");
    const Shape backward = node.integers("scan_output_directions");
    for (auto [index, list] : llvm::enumerate(lists_)) {
      if (list.empty() || !llvm::all_of(list, [](Tensor x) { return static_cast<bool>(x); })) {
        return node.invalid("its output {0} collects no tensors", output);
      }
      if (index < backward.size() && backward[index] != 0) std::ranges::reverse(list);
      MW_TRY(const Tensor stacked, fn::stack(list, index < axes.size() ? axes[index] : 0));
      node.setOutput(output++, stacked);
    }
    return Tensor();
  }

 private:
  SmallVector<SmallVector<Tensor>> lists_;
};

FailureOr<bool> goesOn(Node& node, Value condition) {
  if (!condition || elementsIn(condition) != 1 || !fn::isBool(node.builder()(condition))) {
    return node.invalid("its condition is not one boolean");
  }
  MW_TRY(const DenseElementsAttr known,
         node.requireConstant(node.builder()(condition), "its condition"));
  return known.getSplatValue<bool>();
}

Result convertLoop(Node& node) {
  MW_TRY(const int64_t most, node.input(0) ? node.constantInteger(0) : limits::kMostRounds + 1);
  Builder& builder = node.builder();
  Entries carried = node.entries(2);
  if (node.outputCount() < std::ssize(carried)) return node.invalid("it has too few outputs");
  Collected collected(node.outputCount() - carried.size());
  const Value always = builder.fill({}, builder.getBoolAttr(true));
  Value condition = node.input(1) ? node.input(1).value() : always;
  for (int64_t round = 0; round < most; ++round) {
    MW_TRY(const bool isWanted, goesOn(node, condition));
    if (!isWanted) break;
    // With a condition, the loop may end sooner.
    if (failed(node.checkRounds(node.input(1) ? round + 1 : most))) return failure();
    Entries arguments{{builder.fill({}, builder.getI64IntegerAttr(round))}, {always}};
    arguments.append(carried);
    MW_TRY(const Entries results, node.callSubgraph("body", arguments, node.outputCount() + 1));
    if (node.input(1)) condition = results[0].tensor;
    llvm::copy(ArrayRef(results).slice(1, carried.size()), carried.begin());
    collected.add(ArrayRef(results).drop_front(1 + carried.size()), builder);
  }
  return collected.finish(node, carried);
}

Result convertScan(Node& node) {
  const SmallVector<Tensor> inputs = node.inputs();
  const int64_t count = node.integer("num_scan_inputs");
  const int64_t kept = std::ssize(inputs) - count;
  if (count < 1 || kept < 0 || kept > node.outputCount()) {
    return node.invalid("it cannot scan {0} of its {1} inputs", count, inputs.size());
  }
  Shape axes = node.integers("scan_input_axes");
  Shape backward = node.integers("scan_input_directions");
  axes.resize(count);
  backward.resize(count);
  SmallVector<Tensor> scanned;
  for (auto [x, axis, isBackward] : llvm::zip(ArrayRef(inputs).drop_front(kept), axes, backward)) {
    MW_TRY(const int64_t dim, fn::dimOf(x, axis));
    scanned.push_back(moveDim(isBackward != 0 ? reverse(x, dim) : x, dim, 0));
    if (x.shape()[dim] != scanned[0].shape()[0]) return node.invalid("its inputs' lengths differ");
  }
  if (failed(node.checkRounds(scanned[0].shape()[0]))) return failure();
  Entries carried = node.entries(0);
  carried.truncate(kept);
  Collected collected(node.outputCount() - kept);
  for (const int64_t round : llvm::seq(scanned[0].shape()[0])) {
    Entries arguments = carried;
    for (const Tensor x : scanned) {
      arguments.push_back({reshape(sliceDim(x, 0, round, 1), x.shape().drop_front())});
    }
    MW_TRY(const Entries results, node.callSubgraph("body", arguments, node.outputCount()));
    carried.assign(results.begin(), results.begin() + kept);
    collected.add(ArrayRef(results).drop_front(kept), node.builder());
  }
  return collected.finish(node, carried);
}

}  // namespace

Converters loopConverters() { return {{"Loop", convertLoop}, {"Scan", convertScan}}; }

}  // namespace meshwright::onnx_import
