// Operators that cut, join and pad tensors at positions known while importing.
#include "frontend/onnx/ops/table.h"
#include "llvm/ADT/StringSwitch.h"

namespace meshwright::onnx_import {
namespace {

Result convertSlice(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape starts, node.constantIntegers(1));
  MW_TRY(const Shape ends, node.constantIntegers(2));
  MW_TRY(const Shape axes, node.list(3, "axes", range(0, std::ssize(starts))));
  MW_TRY(const Shape steps, node.list(4, "steps", Shape(starts.size(), 1)));
  MW_TRY(const Shape dims, node.dims(axes, x.rank()));
  if (!llvm::all_equal({starts.size(), ends.size(), dims.size(), steps.size()}) ||
      llvm::is_contained(steps, 0)) {
    return node.invalid("it cannot slice the axes {0} from {1} to {2} by {3}", listText(axes),
                        listText(starts), listText(ends), listText(steps));
  }
  SmallVector<fn::Window> windows;
  for (auto [dim, start, end, step] : llvm::zip_equal(dims, starts, ends, steps)) {
    // Unlike in Python, a backward slice that starts before the first element takes that one.
    windows.push_back({dim, std::max(start, -x.shape()[dim]), end, step});
  }
  return fn::sliceWindows(x, windows);
}

Result convertConcat(Node& node) { return fn::concatenate(node.inputs(), node.integer("axis")); }

Result convertSplit(Node& node) {
  MW_TRY(const int64_t dim, node.axis(0));
  const int64_t size = node.input(0).shape()[dim];
  const int64_t count = node.outputCount();
  const int64_t most = llvm::divideCeilSigned(size, count);
  Shape even;
  for (int64_t i = 0; i < count; ++i) even.push_back(std::clamp<int64_t>(size - i * most, 0, most));
  MW_TRY(const Shape sizes, node.list(1, "split", even));
  if (const int64_t wanted = node.integer("num_outputs", std::ssize(sizes));
      wanted != count || std::ssize(sizes) != count) {
    return node.invalid("it makes {0} pieces for {1} outputs", wanted, count);
  }
  MW_TRY(const auto pieces, fn::split(node.input(0), sizes, dim));
  for (auto [i, piece] : llvm::enumerate(pieces)) node.setOutput(static_cast<int>(i), piece);
  return Tensor();
}

Result convertPad(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const StringRef name, node.choice("mode", {"constant", "edge", "reflect", "wrap"}));
  MW_TRY(const Shape pads, node.constantIntegers(1));
  MW_TRY(const Shape axes, node.list(3, "axes", range(0, x.rank())));
  MW_TRY(const Shape dims, node.dims(axes, x.rank()));
  if (pads.size() != 2 * dims.size()) {
    return node.invalid("the pads {0} do not fit the axes {1} of {2}", listText(pads),
                        listText(axes), listText(x.shape()));
  }
  SmallVector<fn::Margins> margins;
  for (auto [dim, before, after] : llvm::zip(dims, pads, ArrayRef(pads).drop_front(dims.size()))) {
    margins.push_back({dim, before, after});
  }
  const auto mode = llvm::StringSwitch<fn::PadMode>(name)
                        .Case("edge", fn::PadMode::Replicate)
                        .Case("reflect", fn::PadMode::Reflect)
                        .Case("wrap", fn::PadMode::Circular)
                        .Default(fn::PadMode::Constant);
  return fn::padMargins(x, margins, mode, node.input(2));
}

}  // namespace

Converters slicingConverters() {
  return {
      {"CenterCropPad", Node::expandDefinition},
      {"Concat", convertConcat},
      {"Pad", convertPad},
      {"Slice", convertSlice},
      {"Split", convertSplit},
  };
}

}  // namespace meshwright::onnx_import
