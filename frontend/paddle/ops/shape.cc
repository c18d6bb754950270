// Ops that rearrange, repeat, join, split and pad.
#include "dialects/limits.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/shapes.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

// A size of 0 is the operand's at that position.
Result convertReshape(Node& node) {
  const Tensor x = node.input();
  Shape shape = node.integers("shape");
  for (auto [size, own] : llvm::zip(shape, x.shape())) {
    if (size == 0) size = own;
  }
  return fn::reshapeTo(x, shape);
}

Result convertFlatten(Node& node) {
  const Tensor x = node.input();
  if (x.rank() == 0) return reshape(x, {1});
  MW_TRY(const int64_t first, fn::dimOf(x, node.integer("start_axis")));
  MW_TRY(const int64_t last, fn::dimOf(x, node.integer("stop_axis")));
  Shape shape(x.shape().take_front(first));
  shape.push_back(-1);
  return fn::reshapeTo(x, joined(shape, x.shape().drop_front(last + 1)));
}

// An axis whose size is not 1 stays.
Result convertSqueeze(Node& node) {
  const Tensor x = node.input();
  MW_TRY(Shape dims, fn::dimsOf(x, node.integers("axis")));
  if (dims.empty()) dims = range(0, x.rank());
  llvm::erase_if(dims, [&](int64_t dim) { return x.shape()[dim] != 1; });
  return fn::squeeze(x, dims);
}

// Each axis counts in the result of those before it.
Result convertUnsqueeze(Node& node) {
  Tensor x = node.input();
  for (const int64_t axis : node.integers("axis")) {
    MW_TRY(x, fn::unsqueeze(x, axis));
  }
  return x;
}

Result convertExpand(Node& node) {
  const Tensor x = node.input();
  if (node.isFromProtobuf() && node.input("shape")) node.distrustShapes();
  if (const Tensor other = node.input("y")) return fn::stretch(x, other.shape());
  Shape shape = node.integers("shape");
  for (auto [size, own] : llvm::zip(llvm::reverse(shape), llvm::reverse(x.shape()))) {
    if (size == -1) size = own;
  }
  if (failed(fn::checkShape(x, shape))) return failure();
  return fn::stretch(x, shape);
}

Result setBroadcastResults(Node& node, ArrayRef<Tensor> operands) {
  MW_TRY(const Tensors alike, fn::broadcastTogether(operands));
  node.setResult(0, alike);
  return Tensor();
}

Result convertMeshGrid(Node& node) {
  Tensors lines = node.list();
  if (failed(fn::checkShape(lines[0], Shape(lines.size(), 1)))) return failure();
  for (auto [dim, line] : llvm::enumerate(lines)) {
    Shape shape(lines.size(), 1);
    shape[dim] = elementsIn(line);
    line = reshape(line, shape);
  }
  return setBroadcastResults(node, lines);
}

Result splitInto(Node& node, Shape sizes, int64_t dim, bool dropsDim) {
  const Tensor x = node.input();
  if (auto* rest = llvm::find(sizes, -1); rest != sizes.end()) {
    *rest = x.shape()[dim];
    for (const int64_t& size : sizes) {
      if (&size != rest) *rest -= std::clamp<int64_t>(size, 0, x.shape()[dim]);
    }
  }
  MW_TRY(Tensors pieces, fn::split(x, sizes, dim));
  for (Tensor& piece : pieces) {
    MW_TRY(piece, dropsDim ? fn::squeeze(piece, dim) : piece);
  }
  node.setResult(0, pieces);
  return Tensor();
}

Result splitEvenly(Node& node, int64_t count, int64_t size, int64_t dim, bool dropsDim) {
  if (count <= limits::kLongestSequence) return splitInto(node, Shape(count, size), dim, dropsDim);
  return node.refuse("it makes {0} pieces, and the limit is {1}; keep them in one tensor", count,
                     limits::kLongestSequence);
}

Result convertSplit(Node& node) {
  MW_TRY(const int64_t dim, fn::dimOf(node.input(), node.integer("axis")));
  const int64_t size = node.input().shape()[dim];
  const int64_t count = node.integer("num", 0);
  if (count == 0) return splitInto(node, node.integers("sections"), dim, /*dropsDim=*/false);
  if (count < 0 || count > size || size % count != 0) {
    return node.refuse("{0} pieces do not divide a size of {1}", count, size);
  }
  return splitEvenly(node, count, size / count, dim, /*dropsDim=*/false);
}

Result convertUnbind(Node& node) {
  MW_TRY(const int64_t dim, fn::dimOf(node.input(), node.integer("axis", 0)));
  return splitEvenly(node, node.input().shape()[dim], 1, dim, /*dropsDim=*/true);
}

Result convertRoll(Node& node) {
  const Tensor x = node.input();
  if (node.has("axis")) return fn::rollAlong(x, node.integers("shifts"), node.integers("axis"));
  MW_TRY(const Tensor flat,
         fn::rollAlong(reshape(x, {elementsIn(x)}), node.integers("shifts"), {0}));
  return reshape(flat, x.shape());
}

/// `paddings` has the margins before and after each of `axes` in turn.
Result padAxes(Node& node, Tensor x, ArrayRef<int64_t> axes) {
  using enum fn::PadMode;
  static const std::map<std::string, fn::PadMode> kModes = {{"circular", Circular},
                                                            {"constant", Constant},
                                                            {"reflect", Reflect},
                                                            {"replicate", Replicate}};
  const auto mode = kModes.find(node.text("mode", "constant"));
  const Shape sizes = node.integers("paddings");
  if (mode == kModes.end() || sizes.size() != 2 * axes.size()) {
    return node.refuse("its mode or its paddings {0} do not fit", listText(sizes));
  }
  SmallVector<fn::Margins> margins;
  for (auto [i, axis] : llvm::enumerate(axes))
    margins.push_back({axis, sizes[2 * i], sizes[(2 * i) + 1]});
  return fn::padMargins(x, margins, mode->second, node.scalar("pad_value", x.elementType()));
}

Result convertPad(Node& node) { return padAxes(node, node.input(), range(0, node.input().rank())); }

Result convertPad3d(Node& node) {
  return withChannelsFirst(node, node.input(),
                           [&](Tensor x) { return padAxes(node, x, {4, 3, 2}); });
}

Result convertPixelShuffle(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) -> Result {
    const int64_t factor = node.integer("upscale_factor");
    if (x.rank() != 4) return node.refuse("it needs 4 dimensions");
    const ArrayRef<int64_t> s = x.shape();
    MW_TRY(const Tensor apart, fn::reshapeTo(x, {s[0], -1, factor, factor, s[2], s[3]}));
    return fn::reshapeTo(transpose(apart, {0, 1, 4, 2, 5, 3}),
                         {s[0], -1, s[2] * factor, s[3] * factor});
  });
}

Result convertChannelShuffle(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) -> Result {
    const Shape grouped = {x.shape()[0], node.integer("groups"), -1};
    MW_TRY(const Tensor apart, fn::reshapeTo(x, joined(grouped, x.shape().drop_front(2))));
    return reshape(fn::moveDim(apart, 1, 2), x.shape());
  });
}

template <bool kUpper>
Result convertTriangle(Node& node) {
  return fn::triangle(node.input(), !node.flag("lower", !kUpper), node.integer("diagonal", 0));
}

}  // namespace

OpRows shapeOps() {
  return {
      {"broadcast_tensors", "x", [](Node& n) { return setBroadcastResults(n, n.list()); }},
      {"channel_shuffle", "x", convertChannelShuffle},
      {"concat", "x axis?", [](Node& n) { return fn::concatenate(n.list(), n.integer("axis")); }},
      {"expand expand_v2", "x shape?=expand_shapes", convertExpand},
      {"expand_as expand_as_v2", "x y? ; shape=target_shape", convertExpand},
      {"flatten flatten_contiguous_range", "x", convertFlatten},
      {"flip", "x", [](Node& n) { return fn::flip(n.input(), n.integers("axis")); }},
      {"meshgrid", "x", convertMeshGrid},
      {"pad", "x pad_value?", convertPad},
      {"pad3d", "x paddings? ; pad_value=value", convertPad3d},
      {"pixel_shuffle", "x", convertPixelShuffle},
      {"repeat_interleave", "x ; axis=dim",
       [](Node& n) {
         return fn::repeatInterleave(n.input(), n.integer("repeats"), n.integer("axis"));
       }},
      {"reshape reshape2", "x shape?", convertReshape},
      {"roll", "x shifts?", convertRoll},
      {"split", "x sections? axis?", convertSplit},
      {"split_with_num", "x axis?", convertSplit},
      {"squeeze squeeze2", "x axis?=axes", convertSqueeze},
      {"stack", "x", [](Node& n) { return fn::stack(n.list(), n.integer("axis", 0)); }},
      {"tile", "x repeat_times?",
       [](Node& n) { return fn::tile(n.input(), n.integers("repeat_times")); }},
      {"transpose transpose2", "x ; perm=axis",
       [](Node& n) { return fn::permute(n.input(), n.integers("perm")); }},
      {"tril tril_triu", "x", convertTriangle<false>},
      {"triu", "x", convertTriangle<true>},
      {"unbind unstack", "x", convertUnbind},
      {"unsqueeze unsqueeze2", "x axis?=axes", convertUnsqueeze},
  };
}

}  // namespace meshwright::paddle_import
