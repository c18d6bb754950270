// Operators that rearrange or repeat all of a tensor's elements.
#include "frontend/functions/broadcasting.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

Result convertReshape(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(Shape shape, node.constantIntegers(1));
  if (!node.flag("allowzero")) {
    for (auto [size, original] : llvm::zip(shape, x.shape())) size = size == 0 ? original : size;
  }
  return fn::reshapeTo(x, shape);
}

Result convertFlatten(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t dim, node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(1));
  return reshape(x, {elementsIn(x.shape().take_front(dim)), elementsIn(x.shape().drop_front(dim))});
}

Result convertSqueeze(Node& node) {
  const Tensor x = node.input(0);
  Shape units = range(0, x.rank());
  llvm::erase_if(units, [&](int64_t dim) { return x.shape()[dim] != 1; });
  MW_TRY(const Shape axes, node.list(1, "axes", units));
  return fn::squeeze(x, axes);
}

Result convertUnsqueeze(Node& node) {
  MW_TRY(const Shape axes, node.list(1, "axes"));
  return fn::unsqueeze(node.input(0), axes);
}

Result convertTranspose(Node& node) {
  const Shape all = range(0, node.input(0).rank());
  return fn::permute(node.input(0),
                     node.has("perm") ? node.integers("perm") : Shape(llvm::reverse(all)));
}

Result convertExpand(Node& node) {
  MW_TRY(const Shape requested, node.constantIntegers(1));
  MW_TRY(const Shape shape, fn::commonShape(node.input(0), node.input(0).shape(), requested));
  return broadcastTo(node.input(0), shape);
}

Result convertTile(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape repeats, node.constantIntegers(1));
  if (std::ssize(repeats) != x.rank()) {
    return node.invalid("it repeats {0} by {1}", listText(x.shape()), listText(repeats));
  }
  return fn::tile(x, repeats);
}

FailureOr<int64_t> blockSize(Node& node) {
  const int64_t block = node.integer("blocksize");
  if (node.input(0).rank() == 4 && block > 0 && llvm::isInt<16>(block)) return block;
  return node.invalid("it cannot take blocks of {0} from {1}", block,
                      listText(node.input(0).shape()));
}

// The first reshape refuses sizes that the block does not divide.
Result convertDepthToSpace(Node& node) {
  MW_TRY(const int64_t b, blockSize(node));
  MW_TRY(const StringRef mode, node.choice("mode", {"DCR", "CRD"}));
  const Tensor x = node.input(0);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1] / (b * b), x.shape()[2], x.shape()[3]};
  const bool blocksFirst = mode == "DCR";
  MW_TRY(const Tensor blocks,
         fn::reshapeTo(x, blocksFirst ? Shape{n, b, b, c, h, w} : Shape{n, c, b, b, h, w}));
  return reshape(transpose(blocks, blocksFirst ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 1, 4, 2, 5, 3}),
                 {n, c, h * b, w * b});
}

Result convertSpaceToDepth(Node& node) {
  MW_TRY(const int64_t b, blockSize(node));
  const Tensor x = node.input(0);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1], x.shape()[2] / b, x.shape()[3] / b};
  MW_TRY(const Tensor blocks, fn::reshapeTo(x, {n, c, h, b, w, b}));
  return reshape(transpose(blocks, {0, 3, 5, 1, 2, 4}), {n, c * b * b, h, w});
}

}  // namespace

Converters shapeConverters() {
  return {
      {"DepthToSpace", convertDepthToSpace},
      {"Expand", convertExpand},
      {"Flatten", convertFlatten},
      {"Reshape", convertReshape},
      {"SpaceToDepth", convertSpaceToDepth},
      {"Squeeze", convertSqueeze},
      {"Tile", convertTile},
      {"Transpose", convertTranspose},
      {"Unsqueeze", convertUnsqueeze},
  };
}

}  // namespace meshwright::onnx_import
