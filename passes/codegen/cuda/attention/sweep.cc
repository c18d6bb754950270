#include "passes/codegen/cuda/attention/sweep.h"

#include <numbers>
#include <numeric>

namespace meshwright::cuda {
namespace {

using nn::Lanes;
using Role = exec::AttentionRole;

constexpr int64_t kStatistics = 3;

GlobalMatrix matrixAt(Lanes pointer, const exec::AttentionMatrix& matrix, ArrayRef<Lanes> head,
                      int64_t alignment) {
  const exec::MatrixAccess& access = matrix.access;
  const Type given = typeOf(matrix.tensor).getElementType();
  const int64_t width = byteWidthOf(given);
  const Type stored = width == 4 ? Type(pointer.builder().getF32Type())
                                 : pointer.builder().getIntegerType(8 * width);
  for (auto [coordinate, stride] : llvm::zip_equal(head, access.batchStrides)) {
    pointer = advanced(pointer, stored, coordinate * pointer.emitter().integer(stride));
  }
  return {pointer, given, stored, access.rows, access.columns, access.rowStride, alignment};
}

}  // namespace

int64_t alignmentOf(const exec::AttentionMatrix& matrix) {
  const auto result = cast<OpResult>(matrix.tensor);
  const auto offsets = result.getOwner()->getAttrOfType<DenseI64ArrayAttr>(exec::kOffsetsAttr);
  const int64_t width = byteWidthOf(typeOf(result).getElementType());
  const int64_t start = offsets ? offsets[result.getResultNumber()] / width : 1;
  const exec::MatrixAccess& access = matrix.access;
  int64_t alignment = 16 / width;
  for (const int64_t each :
       nn::joined(access.batchStrides, {start + access.offset, access.rowStride, access.columns})) {
    alignment = std::gcd(alignment, each);
  }
  return alignment;
}

Sweep::Sweep(LaneEmitter& emitter, ThreadBlock& block, exec::AttentionOp op, Tiling tiling)
    : emitter_(emitter),
      block_(block),
      tiling_(tiling),
      scale_(op.getScale().convertToDouble()),
      causal_(op.getCausal()) {
  const ArrayRef<int64_t> batch = op.getSizes().drop_back(4);
  const ArrayRef<int64_t> sizes = op.getSizes().take_back(4);
  ownCount_ = sizes[tiling.ownsKeys ? 1 : 0];
  otherCount_ = sizes[tiling.ownsKeys ? 0 : 1];
  const int64_t rows = Warp::rowsPerBlock(tiling.bands);
  const int64_t blocks = ceilDiv(ownCount_, rows);
  block.setGrid(elementsIn(batch) * blocks, Warp::kThreads, otherCount_ * (sizes[2] + sizes[3]));
  auto [rest, within] = divide(block.block(), blocks);
  // Under a causal mask, the blocks with the most work start first.
  if (!tiling.ownsKeys) within = number(blocks - 1) - within;
  blockStart_ = convert(within, emitter.builder().getI32Type()) * number(rows);
  Values head(batch.size());
  for (const size_t dim : llvm::reverse(llvm::seq(batch.size()))) {
    std::tie(rest, head[dim]) = divide(rest, batch[dim]);
  }
  const SmallVector<exec::AttentionMatrix> all = exec::matricesOf(op);
  for (auto [position, matrix] : llvm::enumerate(all)) {
    matrices_[static_cast<size_t>(matrix.role)] =
        matrixAt({emitter, block.operand(position)}, matrix, head, alignmentOf(matrix));
  }
  warp_.emplace(block, blockStart_, tiling.bands, typeOf(all[0].tensor).getElementType());
}

Values Sweep::run(const Values& initial, Highest highest,
                  function_ref<Values(const Tile&, Values)> body) {
  ImplicitLocOpBuilder& builder = emitter_.builder();
  const int64_t count = tiling_.tileRows;
  const std::array sources{&matrix(tiling_.ownsKeys ? Role::Query : Role::Key),
                           &matrix(tiling_.ownsKeys ? Role::OutputGradient : Role::Value)};
  // Shared memory holds two of each, for the even and the odd tiles.
  const std::array<int64_t, 3> words{count * Warp::tileStride(*sources[0]) / 2,
                                     count * Warp::tileStride(*sources[1]) / 2,
                                     kStatistics * count};
  Values arrays;
  for (const int64_t size : ArrayRef(words).drop_back(tiling_.ownsKeys ? 0 : 1)) {
    arrays.emplace_back(emitter_, block_.share(builder.getI32Type(), 2 * size).pointer());
  }
  const auto tileFrom = [&](Lanes first) {
    const Lanes isOdd =
        compare(nn::Comparison::Ne, first & first.filled(number(count)), first.filled(0));
    const auto in = [&](size_t array) {
      return advanced(arrays[array], builder.getI32Type(),
                      select(isOdd, first.filled(number(words[array])), 0));
    };
    return Tile{first, {in(0), in(1)}, tiling_.ownsKeys ? in(2) : Lanes()};
  };
  const auto start = [&](Lanes first) {
    const Tile tile = tileFrom(first);
    for (const size_t side : {0, 1})
      warp_->startTile(tile.matrices[side], *sources[side], first, count);
    if (!tiling_.ownsKeys) return Values();
    const Lanes thread = warp_->thread();
    return choose(
        thread < number(count),
        [&] {
          for (const int64_t which : llvm::seq(kStatistics)) {
            startCopy(
                advanced(tile.statistics, builder.getF32Type(), thread + number(which * count)),
                matrix(Role::Statistics)
                    .at(first.filled(number(which)), clamped(first + thread, otherCount_)),
                4, {});
          }
          return Values();
        },
        {});
  };

  const Lanes begin = causal_ && tiling_.ownsKeys ? blockStart_ : blockStart_.filled(0);
  Lanes end = blockStart_.filled(number(otherCount_));
  if (causal_ && !tiling_.ownsKeys) {
    end = clamped(blockStart_ + number(Warp::rowsPerBlock(tiling_.bands)), otherCount_ + 1);
  }
  choose(begin < end, [&] { return start(begin); }, {});
  return loop(begin, end, count, initial, [&](Lanes first, const Values& carried) {
    awaitCopies(builder);
    block_.barrier();
    const Lanes next = first + number(count);
    choose(next < end, [&] { return start(next); }, {});
    Tile tile = tileFrom(first);
    if (matrix(Role::Mask)) tile.mask = loadMask(Role::Mask, first);
    return choose(
        mayWeighAnything(tile, carried, highest), [&] { return body(tile, carried); }, carried);
  });
}

// The whole warp agrees on it.
Lanes Sweep::mayWeighAnything(const Tile& tile, const Values& carried, Highest highest) const {
  Lanes isSeen;
  if (causal_ && tiling_.tileRows < Warp::rowsPerBlock(tiling_.bands)) {
    isSeen = tiling_.ownsKeys ? warp_->firstRow() < tile.first + number(tiling_.tileRows)
                              : tile.first <= warp_->lastRow();
  }
  if (!matrix(Role::Mask)) return isSeen;
  Lanes hidesAll;
  for (auto [position, added] : llvm::enumerate(tile.mask.values)) {
    // The lowest float32 hides a key only from a query that sees another.
    const Lanes hiding =
        select(highest(tile, carried, position) > -1e29, added.filled(-1e30), kHidden);
    hidesAll = hidesAll & (added <= hiding);
  }
  return isSeen & anyInWarp(equal(hidesAll, 0));
}

Fragments Sweep::loadMask(Role role, Lanes first) const {
  const GlobalMatrix& mask = matrix(role);
  const int64_t width = byteWidthOf(mask.element);
  const bool isRagged = otherCount_ % tiling_.tileRows != 0;
  const bool comesInPairs = !tiling_.ownsKeys && !isRagged && mask.alignment > 1;
  const Fragments all = warp_->zeros(tiling_.tileRows);
  return all.map([&](size_t position) {
    const Lanes own = clamped(warp_->rows()[all.rowOf(position)], ownCount_);
    const int64_t distance = all.columnOf(position);
    Lanes other = first + warp_->column();
    if (isRagged) other = clamped(other + number(distance), otherCount_);
    Lanes place = tiling_.ownsKeys ? mask.at(other, own) : mask.at(own, other);
    if (!isRagged) {
      place = advanced(place, mask.element,
                       emitter_.integer(distance * (tiling_.ownsKeys ? mask.stride : 1)));
    }
    return loadAt(place, mask.element, comesInPairs && position % 2 == 0 ? 2 * width : width);
  });
}

bool Sweep::scalesFirst() const { return matrix(Role::Mask) || !(scale_ > 0); }

Fragments Sweep::scores(const Fragments& own, const Tile& tile) const {
  Fragments all = warp_->multiplyByRows(own, tile.matrices[0], tiling_.tileRows);
  if (scalesFirst()) {
    all = all.map([&](size_t position) {
      const Lanes product = all[position];
      if (!matrix(Role::Mask)) return product * scale_;
      return nn::emit<math::FmaOp>(product, product.filled(scale_), tile.mask[position]);
    });
  }
  const bool isRagged = otherCount_ % tiling_.tileRows != 0;
  if (!isRagged && !causal_) return all;
  const Lanes last = tile.first + number(tiling_.tileRows - 1);
  Lanes isOnEdge = isRagged ? last >= number(otherCount_) : Lanes();
  if (causal_) {
    isOnEdge = either(isOnEdge,
                      tiling_.ownsKeys ? warp_->lastRow() > tile.first : last > warp_->firstRow());
  }
  const auto hide = [&](size_t position) {
    const Lanes row = warp_->rows()[all.rowOf(position)];
    const Lanes other = tile.first + warp_->column() + number(all.columnOf(position));
    Lanes isSeen = isRagged ? other < number(otherCount_) : Lanes();
    if (causal_) isSeen = isSeen & (tiling_.ownsKeys ? row <= other : other <= row);
    return select(isSeen, all[position], kHidden);
  };
  return {all.columns, choose(isOnEdge, [&] { return all.map(hide).values; }, all.values)};
}

Lanes Sweep::weight(Lanes score, Lanes higher) const {
  return powerOfTwo((score - higher) * (std::numbers::log2e * (scalesFirst() ? 1 : scale_)));
}

Fragments Sweep::onlyKept(const Fragments& numbers, const Tile& tile) const {
  if (!matrix(Role::Kept)) return numbers;
  const Fragments kept = loadMask(Role::Kept, tile.first);
  return numbers.map(
      [&](size_t position) { return select(equal(kept[position], 0), 0, numbers[position]); });
}

Lanes Sweep::statistic(const Tile& tile, int64_t which, size_t position) const {
  const Type f32 = emitter_.builder().getF32Type();
  const Lanes own = advanced(tile.statistics, f32, warp_->column());
  const int64_t distance = (which * tiling_.tileRows) + layout().columnOf(position);
  return loadAt(advanced(own, f32, warp_->column().filled(number(distance))), f32,
                position % 2 == 0 ? 8 : 4);
}

}  // namespace meshwright::cuda
