// RNN, GRU and LSTM, unrolled over the sequence.
#include "frontend/functions/products.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

enum Input : uint8_t { kX, kW, kR, kBiases, kLengths, kFirstHidden, kFirstCell, kPeepholes };

/// Each is [batch, hidden]. Only an LSTM has a cell.
struct Memory {
  Tensor hidden;
  Tensor cell;
};

Tensor at(Tensor x, int64_t index) {
  return x ? reshape(sliceDim(x, 0, index, 1), x.shape().drop_front()) : x;
}

/// One direction's weights, and the steps that they make. `fed` is the input's share of the gates.
class Direction {
 public:
  Direction(Node& node, int64_t index, ArrayRef<StringRef> activations)
      : node_(node),
        activations_(activations),
        recurrence_(at(node.input(kR), index)),
        peepholes_(at(node.input(kPeepholes), index)),
        width_(recurrence_.shape()[1]) {
    const int64_t rows = recurrence_.shape()[0];
    const Tensor biases = at(node.input(kBiases), index);
    inputBias = biases ? sliceDim(biases, 0, 0, rows) : biases;
    bias_ = biases ? sliceDim(biases, 0, rows, rows) : biases;
  }

  Memory plain(Tensor fed, Memory last) { return {activate(0, fed + recur(last.hidden, 0, 1))}; }

  Memory gated(Tensor fed, Memory last) {
    const Tensor gates = activate(0, sliceDim(fed, 1, 0, 2 * width_) + recur(last.hidden, 0, 2));
    const Tensor keep = gate(gates, 0);
    const Tensor reset = gate(gates, 1);
    const Tensor recalled = node_.flag("linear_before_reset") ? reset * recur(last.hidden, 2, 1)
                                                              : recur(reset * last.hidden, 2, 1);
    const Tensor proposed = activate(1, gate(fed, 2) + recalled);
    return {proposed + (keep * (last.hidden - proposed))};
  }

  // ONNX orders the gates as input, output, forget, cell.
  Memory withCell(Tensor fed, Memory last) {
    const Tensor gates = fed + recur(last.hidden, 0, 4);
    const auto open = [&](int64_t index, Tensor cell) {
      const Tensor own = gate(gates, index);
      if (!peepholes_) return activate(0, own);
      const Tensor peephole = sliceDim(peepholes_, 0, index * width_, width_);
      return activate(0, own + (cell * broadcastTo(peephole, cell.shape())));
    };
    const Tensor admit = open(0, last.cell);
    const Tensor keep = node_.flag("input_forget") ? 1 - admit : open(2, last.cell);
    const Tensor kept = keep * last.cell;
    const Tensor cell = kept + (admit * activate(1, gate(gates, 3)));
    const Tensor shown = open(1, cell);
    return {shown * activate(2, cell), cell};
  }

  Tensor inputBias;

 private:
  Tensor gate(Tensor gates, int64_t index) const {
    return sliceDim(gates, 1, index * width_, width_);
  }

  Tensor recur(Tensor hidden, int64_t first, int64_t count) const {
    const auto rows = [&](Tensor x) { return sliceDim(x, 0, first * width_, count * width_); };
    const Tensor product = dot("bi,oi->bo", hidden, rows(recurrence_));
    return bias_ ? product + broadcastTo(rows(bias_), product.shape()) : product;
  }

  Tensor activate(size_t which, Tensor x) const {
    if (node_.has("clip")) {
      const double bound = node_.number("clip", 0);
      x = select(x > bound, bound, select(x < -bound, -bound, x));
    }
    if (activations_[which] == "Sigmoid") return apply<SigmoidOp>(x);
    return activations_[which] == "Tanh" ? apply<TanhOp>(x) : apply<ReluOp>(x);
  }

  Node& node_;
  ArrayRef<StringRef> activations_;
  Tensor recurrence_;
  Tensor peepholes_;
  Tensor bias_;
  int64_t width_;
};

struct Kind {
  int64_t gates;
  Memory (Direction::*step)(Tensor, Memory);
  SmallVector<StringRef> activations;
};

LogicalResult checkShapes(Node& node, const Kind& kind, int64_t directions) {
  const Tensor x = node.input(kX);
  if (x.rank() != 3 || node.input(kR).rank() != 3 || elementsIn(x) == 0) {
    return node.invalid("it needs a sequence of batches, not {0}", listText(x.shape()));
  }
  const bool batchFirst = node.flag("layout");
  const int64_t batch = x.shape()[batchFirst ? 0 : 1];
  const int64_t width = node.input(kR).shape()[2];
  const int64_t rows = kind.gates * width;
  const Shape memory =
      batchFirst ? Shape{batch, directions, width} : Shape{directions, batch, width};
  const std::array<Shape, 7> needed{Shape{directions, rows, x.shape()[2]},
                                    {directions, rows, width},
                                    {directions, 2 * rows},
                                    {batch},
                                    memory,
                                    memory,
                                    {directions, 3 * width}};
  for (auto [index, shape] : llvm::enumerate(needed)) {
    const Tensor given = node.input(static_cast<int>(index) + kW);
    if (!given || given.shape() == ArrayRef(shape)) continue;
    return node.invalid("its input {0} has shape {1}, not {2}", index + kW, listText(given.shape()),
                        listText(shape));
  }
  return success();
}

/// Gives the hidden states, [steps, batch, hidden], and leaves the last in `memory`. A sample's
/// memory stands still outside its length.
Result runThrough(Node& node, Direction& direction, const Kind& kind, Tensor fed, bool backward,
                  Memory& memory) {
  const int64_t steps = fed.shape()[0];
  if (failed(node.checkRounds(steps))) return failure();
  SmallVector<Tensor> states(steps);
  for (const int64_t count : llvm::seq(steps)) {
    const int64_t time = backward ? steps - 1 - count : count;
    Memory next = (direction.*kind.step)(at(fed, time), memory);
    states[time] = next.hidden;
    if (const Tensor lengths = node.input(kLengths)) {
      const Tensor goesOn =
          broadcast(lengths > static_cast<double>(time), next.hidden.shape(), {0});
      states[time] = select(goesOn, next.hidden, 0);
      next.hidden = select(goesOn, next.hidden, memory.hidden);
      if (next.cell) next.cell = select(goesOn, next.cell, memory.cell);
    }
    memory = next;
  }
  return fn::stack(states, 0);
}

Result convertRecurrence(Node& node, const Kind& kind) {
  MW_TRY(const StringRef way, node.choice("direction", {"forward", "reverse", "bidirectional"}));
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  if (failed(checkShapes(node, kind, directions))) return failure();
  const size_t each = kind.activations.size();
  SmallVector<StringRef> activations = node.texts("activations");
  while (!node.has("activations") && activations.size() < each * directions) {
    activations.append(kind.activations);
  }
  const auto isKnown = [](StringRef name) {
    return name == "Sigmoid" || name == "Tanh" || name == "Relu";
  };
  if (activations.size() < each * directions || !llvm::all_of(activations, isKnown)) {
    return node.fail(llvm::formatv("its activations are {0}; give {1} of Sigmoid, Tanh and Relu",
                                   llvm::join(activations, ", "), each * directions));
  }

  const bool batchFirst = node.flag("layout");
  const auto swapped = [&](Tensor x) { return x && batchFirst ? moveDim(x, 0, 1) : x; };
  const Tensor x = swapped(node.input(kX));
  const Tensor zeros =
      node.builder().fill(x.type().clone({x.shape()[1], node.input(kR).shape()[2]}), 0);
  std::array<SmallVector<Tensor>, 3> results;
  for (const int64_t index : llvm::seq(directions)) {
    Direction direction(node, index, ArrayRef(activations).slice(index * each, each));
    const auto first = [&](int i) {
      return node.input(i) ? at(swapped(node.input(i)), index) : zeros;
    };
    Memory memory{first(kFirstHidden), first(kFirstCell)};
    MW_TRY(const Tensor fed, fn::linear(x, at(node.input(kW), index), direction.inputBias));
    MW_TRY(const Tensor states,
           runThrough(node, direction, kind, fed, way == "reverse" || index == 1, memory));
    for (auto [list, value] : llvm::zip(results, std::array{states, memory.hidden, memory.cell})) {
      list.push_back(value);
    }
  }
  for (const int output : {1, 2}) {
    if (!node.wantsOutput(output)) continue;
    MW_TRY(const Tensor last, fn::stack(results[output], 0));
    node.setOutput(output, swapped(last));
  }
  MW_TRY(const Tensor states, fn::stack(results[0], 1));
  return batchFirst ? moveDim(states, 2, 0) : states;
}

Result convertRnn(Node& node) { return convertRecurrence(node, {1, &Direction::plain, {"Tanh"}}); }

Result convertGru(Node& node) {
  return convertRecurrence(node, {3, &Direction::gated, {"Sigmoid", "Tanh"}});
}

Result convertLstm(Node& node) {
  return convertRecurrence(node, {4, &Direction::withCell, {"Sigmoid", "Tanh", "Tanh"}});
}

}  // namespace

Converters recurrentConverters() {
  return {{"GRU", convertGru}, {"LSTM", convertLstm}, {"RNN", convertRnn}};
}

}  // namespace meshwright::onnx_import
