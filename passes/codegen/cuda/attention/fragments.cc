#include "passes/codegen/cuda/attention/fragments.h"

namespace meshwright::cuda {
namespace {

using nn::Lanes;

constexpr int64_t kHalvesPerCopy = 8;

Lanes quotient(Lanes x, int64_t divisor) {
  return nn::emit<arith::DivUIOp>(x, x.filled(number(divisor)));
}

Lanes remainder(Lanes x, int64_t divisor) {
  return nn::emit<arith::RemUIOp>(x, x.filled(number(divisor)));
}

Lanes pastHalves(Lanes pointer, Lanes count) {
  return advanced(pointer, pointer.builder().getI16Type(), count);
}

void when(Lanes condition, function_ref<void()> body) {
  choose(condition,
         [&] {
           body();
           return Values();
         },
         {});
}

}  // namespace

Lanes GlobalMatrix::at(Lanes row, Lanes column) const {
  const Type wide = row.builder().getI64Type();
  const Lanes start =
      advanced(pointer, element, convert(row, wide) * row.emitter().integer(stride));
  return advanced(start, element, convert(column, wide));
}

Lanes clamped(Lanes index, int64_t count) {
  return nn::emit<arith::MinSIOp>(index, index.filled(number(count - 1)));
}

Warp::Warp(ThreadBlock& block, Lanes blockStart, int64_t bands, Type half)
    : bands_(bands),
      half_(half),
      thread_(convert(block.thread(), blockStart.elementType())),
      firstRow_(blockStart + (quotient(thread_, ThreadBlock::kWarp) * number(16 * bands))),
      column_(remainder(thread_, 4) * 2) {
  const Lanes own = firstRow_ + quotient(remainder(thread_, ThreadBlock::kWarp), 4);
  for (const int64_t row : llvm::seq(2 * bands)) rows_.push_back(own + number(8 * row));
}

Fragments Warp::zeros(int64_t columns) const {
  const Lanes zero = thread_.emitter().constant(thread_.builder().getF32FloatAttr(0));
  return {columns, Values(bands_ * columns / 2, zero)};
}

// `column` is even, and at most `lastColumn`.
Lanes Warp::loadPair(const GlobalMatrix& matrix, Lanes row, Lanes column,
                     int64_t lastColumn) const {
  ImplicitLocOpBuilder& builder = row.builder();
  const Type word = builder.getI32Type();
  const auto read = [&](Lanes place, int64_t count) {
    const bool mayLeave = lastColumn + 2 > matrix.columns;
    const Lanes inside = mayLeave ? clamped(place, matrix.columns - count + 1) : place;
    Lanes bits =
        loadAt(matrix.at(row, inside), count == 2 ? word : builder.getI16Type(), 2 * count);
    if (count == 1) bits = convert(bits, word) & row.filled(0xFFFF);
    return mayLeave ? select(place < number(matrix.columns), bits, 0) : bits;
  };
  if (matrix.alignment > 1) return read(column, 2);
  const Lanes low = read(column, 1);
  return either(low, nn::emit<arith::ShLIOp>(read(column + 1, 1), row.filled(16)));
}

Fragments Warp::load(const GlobalMatrix& matrix) const {
  const Fragments layout = zeros(matrix.paddedColumns());
  Fragments halves{layout.columns};
  for (size_t first = 0; first < layout.values.size(); first += 2) {
    const int64_t distance = layout.columnOf(first);
    halves.values.push_back(loadPair(matrix, clamped(rows_[layout.rowOf(first)], matrix.rows),
                                     column_ + number(distance), distance + 6));
  }
  return halves;
}

void Warp::store(const GlobalMatrix& matrix, const Fragments& numbers) const {
  const int64_t width = byteWidthOf(matrix.element);
  const size_t atOnce = matrix.alignment > 1 ? 2 : 1;
  const auto write = [&](Lanes row, size_t first) {
    const int64_t distance = numbers.columnOf(first);
    if (distance >= matrix.columns) return;
    const Lanes column = column_ + number(distance);
    when(distance + 6 < matrix.columns ? Lanes() : column < number(matrix.columns), [&] {
      const Lanes place = matrix.at(row, column);
      const auto alignment = static_cast<int64_t>(atOnce) * width;
      if (width == 2) {
        const Lanes word = packPair(numbers[first], numbers[first + atOnce - 1], matrix.given);
        return storeAt(place, atOnce == 2 ? word : convert(word, matrix.element), alignment);
      }
      storeAt(place, numbers[first], alignment);
      if (atOnce == 2) storeAt(matrix.at(row, column + 1), numbers[first + 1], width);
    });
  };
  for (const size_t own : llvm::seq(rows_.size())) {
    when(matrix.rows % rowsPerBlock(bands_) == 0 ? Lanes() : rows_[own] < number(matrix.rows), [&] {
      for (size_t first = 0; first < numbers.values.size(); first += atOnce) {
        if (numbers.rowOf(first) == own) write(rows_[own], first);
      }
    });
  }
}

Fragments Warp::halvesOf(const Fragments& numbers) const {
  Fragments halves{numbers.columns};
  for (size_t first = 0; first < numbers.values.size(); first += 2) {
    halves.values.push_back(packPair(numbers[first], numbers[first + 1], half_));
  }
  return halves;
}

Fragments Warp::numbersOf(const Fragments& halves) const {
  Fragments numbers{halves.columns};
  for (const Lanes word : halves.values)
    llvm::append_range(numbers.values, unpackPair(word, half_));
  return numbers;
}

void Warp::startTile(Lanes tile, const GlobalMatrix& matrix, Lanes first, int64_t count) const {
  const int64_t across = matrix.paddedColumns() / kHalvesPerCopy;
  const bool isRagged = matrix.rows % count != 0;
  for (int64_t done = 0; done < count * across; done += kThreads) {
    // Where a round covers whole rows, the rounds' addresses differ by constants.
    const bool keepsColumn = kThreads % across == 0;
    const Lanes piece = keepsColumn ? thread_ : thread_ + number(done);
    const Lanes down = quotient(piece, across) + number(keepsColumn ? done / across : 0);
    const Lanes column = remainder(piece, across) * number(kHalvesPerCopy);
    when(done + kThreads <= count * across ? Lanes() : down < number(count), [&] {
      const Lanes place = pastHalves(tile, (down * number(tileStride(matrix))) + column);
      const Lanes row = isRagged ? clamped(first + down, matrix.rows) : first + down;
      const Lanes hasRow = isRagged ? first + down < number(matrix.rows) : Lanes();
      if (matrix.alignment >= kHalvesPerCopy) {
        const bool isPadded = matrix.paddedColumns() > matrix.columns;
        const Lanes inside =
            isPadded ? clamped(column, matrix.columns - kHalvesPerCopy + 1) : column;
        return startCopy(place, matrix.at(row, inside), 2 * kHalvesPerCopy,
                         hasRow & (isPadded ? column < number(matrix.columns) : Lanes()));
      }
      for (int64_t pair = 0; pair < kHalvesPerCopy; pair += 2) {
        const Lanes word = loadPair(matrix, row, column + number(pair), matrix.paddedColumns() - 2);
        storeAt(pastHalves(place, column.filled(number(pair))),
                hasRow ? select(hasRow, word, 0) : word, 4);
      }
    });
  }
}

Fragments Warp::multiplyByRows(const Fragments& halves, Lanes tile, int64_t count) const {
  return multiply(zeros(count), halves, tile, /*byRows=*/true);
}

Fragments Warp::addProduct(Fragments sums, const Fragments& halves, Lanes tile) const {
  return multiply(std::move(sums), halves, tile, /*byRows=*/false);
}

// One load gives a 16 x 16 square of the right operand: both halves of its depth for its first 8
// columns, and then for the others.
Fragments Warp::multiply(Fragments sums, const Fragments& halves, Lanes tile, bool byRows) const {
  const int64_t stride = (byRows ? halves.columns : sums.columns) + 8;
  const auto [depthStride, columnStride] =
      byRows ? std::pair<int64_t, int64_t>(1, stride) : std::pair<int64_t, int64_t>(stride, 1);
  const Lanes lane = remainder(thread_, ThreadBlock::kWarp);
  const Lanes corner =
      pastHalves(tile, (remainder(lane, 8) * number(stride)) +
                           (remainder(quotient(lane, 8), 2) * number(8 * depthStride)) +
                           (quotient(lane, 16) * number(8 * columnStride)));
  for (int64_t depth = 0; depth < halves.columns; depth += 16) {
    for (int64_t column = 0; column < sums.columns; column += 16) {
      const Values square = loadMatrices(
          pastHalves(corner, lane.filled(number((depth * depthStride) + (column * columnStride)))),
          /*transposed=*/!byRows);
      for (const int64_t band : llvm::seq(bands_)) {
        for (const int64_t side : {0, 1}) {
          multiplyAdd(ArrayRef(halves.values).slice(((band * halves.columns) + depth) / 4, 4),
                      ArrayRef(square).slice(2 * side, 2),
                      MutableArrayRef(sums.values)
                          .slice((((band * sums.columns) + column) / 2) + (4 * side), 4),
                      half_);
        }
      }
    }
  }
  return sums;
}

}  // namespace meshwright::cuda
