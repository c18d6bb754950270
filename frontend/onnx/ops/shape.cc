// Operators that rearrange or repeat all of a tensor's elements.
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

Result convertReshape(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape requested, node.constantIntegers(1));
  Shape shape = requested;
  if (!node.flag("allowzero")) {
    for (auto [size, original] : llvm::zip(shape, x.shape())) size = size == 0 ? original : size;
  }
  auto* const inferred = llvm::find(shape, -1);
  if (inferred != shape.end()) *inferred = 1;
  if (failed(node.checkShape(shape))) return failure();
  if (inferred != shape.end() && elementsIn(shape) > 0)
    *inferred = elementsIn(x) / elementsIn(shape);
  if (elementsIn(shape) == elementsIn(x)) return reshape(x, shape);
  return node.invalid("it cannot reshape {0} to {1}", listText(x.shape()), listText(requested));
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
  MW_TRY(const Shape dims, node.dims(axes, x.rank()));
  if (!llvm::all_of(dims, [&](int64_t dim) { return x.shape()[dim] == 1; })) {
    return node.invalid("the axes {0} of {1} do not have size 1", listText(axes),
                        listText(x.shape()));
  }
  return reshape(x, pick(x.shape(), otherDims(x.rank(), dims)));
}

Result convertUnsqueeze(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape axes, node.constantIntegers(1));
  const int64_t rank = x.rank() + std::ssize(axes);
  MW_TRY(const Shape dims, node.dims(axes, rank));
  Shape shape(rank, 1);
  for (auto [dim, size] : llvm::zip_equal(otherDims(rank, dims), x.shape())) shape[dim] = size;
  return reshape(x, shape);
}

Result convertTranspose(Node& node) {
  const Tensor x = node.input(0);
  const Shape all = range(0, x.rank());
  const Shape permutation = node.has("perm") ? node.integers("perm") : Shape(llvm::reverse(all));
  if (std::ranges::is_permutation(permutation, all)) return transpose(x, permutation);
  return node.invalid("{0} is not a permutation of the dimensions of {1}", listText(permutation),
                      listText(x.shape()));
}

Result convertExpand(Node& node) {
  MW_TRY(const Shape requested, node.constantIntegers(1));
  MW_TRY(const Shape shape, node.commonShape(node.input(0).shape(), requested));
  return broadcastTo(node.input(0), shape);
}

Result convertTile(Node& node) {
  Tensor x = node.input(0);
  MW_TRY(const Shape repeats, node.constantIntegers(1));
  if (std::ssize(repeats) != x.rank()) {
    return node.invalid("it repeats {0} by {1}", listText(x.shape()), listText(repeats));
  }
  for (int64_t dim : range(0, x.rank())) {
    if (repeats[dim] == 1) continue;
    Shape copies(x.shape());
    copies.insert(copies.begin() + dim, repeats[dim]);
    if (failed(node.checkShape(copies))) return failure();
    Shape joined(x.shape());
    joined[dim] *= repeats[dim];
    x = reshape(spread(x, copies, dim), joined);
  }
  return x;
}

FailureOr<int64_t> blockSize(Node& node) {
  const int64_t block = node.integer("blocksize");
  if (node.input(0).rank() == 4 && block > 0 && llvm::isInt<16>(block)) return block;
  return node.invalid("it cannot take blocks of {0} from {1}", block,
                      listText(node.input(0).shape()));
}

// The reshapes' verifier rejects sizes that the block does not divide.
Result convertDepthToSpace(Node& node) {
  MW_TRY(const int64_t b, blockSize(node));
  MW_TRY(const StringRef mode, node.choice("mode", {"DCR", "CRD"}));
  const Tensor x = node.input(0);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1] / (b * b), x.shape()[2], x.shape()[3]};
  const Tensor blocks = mode == "DCR"
                            ? transpose(reshape(x, {n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
                            : transpose(reshape(x, {n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * b, w * b});
}

Result convertSpaceToDepth(Node& node) {
  MW_TRY(const int64_t b, blockSize(node));
  const Tensor x = node.input(0);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1], x.shape()[2] / b, x.shape()[3] / b};
  return reshape(transpose(reshape(x, {n, c, h, b, w, b}), {0, 3, 5, 1, 2, 4}),
                 {n, c * b * b, h, w});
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
