// A matmul with its epilogue, for when the library declines: plain tiles in shared memory.
#include "dialects/nn/ops/gelu.h"
#include "dialects/nn/precision.h"
#include "passes/codegen/cuda/kernels.h"

namespace meshwright::cuda {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

constexpr int64_t kSide = 16;

Lanes activate(exec::Activation activation, Lanes x) {
  return activation == exec::Activation::GeluTanh ? nn::gelu::approximate(x) : x;
}

}  // namespace

void emitMatmul(LaneEmitter& emitter, ThreadBlock& block, exec::MatmulOp op) {
  const std::array<exec::MatrixAccess, 3> matrices = op.getAccesses();
  const exec::MatrixAccess& result = matrices[2];
  const int64_t depth = matrices[0].columns;
  const Type given = typeOf(op.getLhs()).getElementType();
  const Type written = op.getType().getElementType();
  const Type element = nn::isHalf(given) ? emitter.builder().getF32Type() : given;
  const int64_t down = ceilDiv(result.rows, kSide);
  const int64_t across = ceilDiv(result.columns, kSide);
  block.setGrid(elementsIn(result.sizes) * down * across, kSide * kSide, 2 * kSide * depth);

  const auto [y, x] = divide(block.thread(), kSide);
  const auto [line, tileColumn] = divide(block.block(), across);
  auto [rest, tileRow] = divide(line, down);
  SmallVector<Index> batch(result.sizes.size());
  for (const size_t dim : llvm::reverse(llvm::seq(batch.size()))) {
    Lanes coordinate;
    std::tie(rest, coordinate) = divide(rest, result.sizes[dim]);
    batch[dim] = emitter.bind(coordinate.value(), result.sizes[dim]);
  }
  const auto isIn = [&](const exec::MatrixAccess& matrix, Lanes row, Lanes column) {
    return (row < emitter.integer(matrix.rows)) & (column < emitter.integer(matrix.columns));
  };
  const auto indexIn = [&](const exec::MatrixAccess& matrix, Lanes row, Lanes column) {
    Index flat = (emitter.bind(row.value(), matrix.rows) * matrix.rowStride) +
                 (emitter.bind(column.value(), matrix.columns) * matrix.columnStride);
    for (auto [coordinate, stride] : llvm::zip_equal(batch, matrix.batchStrides)) {
      flat = flat + (coordinate * stride);
    }
    return flat;
  };
  const auto load = [&](size_t side, Lanes row, Lanes column) {
    return emitter.loadFrom(block.operand(side), given, indexIn(matrices[side], row, column),
                            isIn(matrices[side], row, column));
  };

  const Lanes row = (tileRow * kSide) + y;
  const Lanes column = (tileColumn * kSide) + x;
  const SharedArray left = block.share(element, kSide * kSide);
  const SharedArray right = block.share(element, kSide * kSide);
  const Lanes zero = emitter.constant(nn::scalarAttr(element, 0));
  const auto addTile = [&](Value start, const Carried& total) -> Carried {
    const Lanes first(emitter, start);
    left.write(block.thread(), load(0, row, first + x));
    right.write(block.thread(), load(1, first + y, column));
    block.barrier();
    Lanes sum = zero;
    for (const int64_t step : llvm::seq(kSide)) {
      const Lanes a = left.read((y * kSide) + emitter.integer(step));
      sum = nn::emit<math::FmaOp>(a, right.read(x + emitter.integer(step * kSide)), sum);
    }
    block.barrier();
    return {total[0] + sum};
  };
  Lanes total = emitter.loop(emitter.integer(0).value(), emitter.integer(depth).value(), kSide,
                             {zero}, addTile)[0];
  emitter.when(isIn(result, row, column), [&] {
    if (op.getBias()) {
      total = total + emitter.loadFrom(block.operand(3), written,
                                       emitter.bind(column.value(), result.columns), {});
    }
    emitter.storeTo(block.operand(2), written, indexIn(result, row, column),
                    activate(op.getActivation(), total));
  });
}

}  // namespace meshwright::cuda
