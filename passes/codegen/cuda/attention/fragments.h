// Matrices as tensor cores take them. Each warp of a block owns one or two bands of 16 rows, which
// it keeps in registers, and multiplies them by tiles that the block shares.
#pragma once

#include "dialects/exec/attention.h"
#include "passes/codegen/cuda/attention/instructions.h"

namespace meshwright::cuda {

/// A thread's part of its warp's rows: float32 numbers, or words that each hold two of them in a
/// row as halves. The numbers go by band, then by 8 columns, then as a square of rows 8 apart and
/// neighbouring columns. That is the order of a product's sums and of its left operand alike.
struct Fragments {
  int64_t columns = 0;  // A multiple of 16.
  Values values;

  /// Which of the thread's rows holds that number.
  size_t rowOf(size_t number) const { return (2 * (number / (columns / 2))) + (number / 2 % 2); }
  /// Its distance from the thread's first column.
  int64_t columnOf(size_t number) const {
    return static_cast<int64_t>((8 * (number % (columns / 2) / 4)) + (number % 2));
  }
  /// `change(number)` for each.
  Fragments map(function_ref<nn::Lanes(size_t)> change) const {
    return {columns, llvm::map_to_vector(llvm::seq(values.size()), change)};
  }
  nn::Lanes operator[](size_t number) const { return values[number]; }
};

/// One head's matrix in global memory, with dense rows.
struct GlobalMatrix {
  nn::Lanes pointer;  // Null: there is none.
  Type given;
  Type element;  // As it is stored: halves are integers.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  int64_t alignment = 1;  // In elements, of each row's start and end.

  explicit operator bool() const { return static_cast<bool>(pointer); }
  int64_t paddedColumns() const { return ceilDiv(columns, 16) * 16; }
  nn::Lanes at(nn::Lanes row, nn::Lanes column) const;
};

/// For arithmetic with lanes, whose type the number then takes.
inline double number(int64_t integer) { return static_cast<double>(integer); }

/// `index`, but below `count`.
nn::Lanes clamped(nn::Lanes index, int64_t count);

/// A thread's place among the rows. Indices are i32.
class Warp {
 public:
  static constexpr int64_t kThreads = 4 * ThreadBlock::kWarp;
  static constexpr int64_t rowsPerBlock(int64_t bands) { return 4 * bands * 16; }

  /// The block owns the rows from `blockStart` on.
  Warp(ThreadBlock& block, nn::Lanes blockStart, int64_t bands, Type half);

  nn::Lanes thread() const { return thread_; }
  nn::Lanes firstRow() const { return firstRow_; }
  nn::Lanes lastRow() const { return firstRow_ + static_cast<double>((16 * bands_) - 1); }
  /// The thread's rows, and the first of its columns.
  ArrayRef<nn::Lanes> rows() const { return rows_; }
  nn::Lanes column() const { return column_; }

  Fragments zeros(int64_t columns) const;
  /// As halves. Rows past the end repeat the last, and columns past the end are zeros.
  Fragments load(const GlobalMatrix& matrix) const;
  void store(const GlobalMatrix& matrix, const Fragments& numbers) const;
  Fragments halvesOf(const Fragments& numbers) const;
  Fragments numbersOf(const Fragments& halves) const;

  /// The halves in a row of a shared tile. The padding spreads eight rows over all the banks.
  static int64_t tileStride(const GlobalMatrix& matrix) { return matrix.paddedColumns() + 8; }
  /// The block starts to copy `count` rows from `first` on into a tile, with zeros past the ends.
  void startTile(nn::Lanes tile, const GlobalMatrix& matrix, nn::Lanes first, int64_t count) const;
  /// `halves` times the transpose of a tile of `count` rows.
  Fragments multiplyByRows(const Fragments& halves, nn::Lanes tile, int64_t count) const;
  /// `sums` plus `halves` times a tile.
  Fragments addProduct(Fragments sums, const Fragments& halves, nn::Lanes tile) const;

 private:
  nn::Lanes loadPair(const GlobalMatrix& matrix, nn::Lanes row, nn::Lanes column,
                     int64_t lastColumn) const;
  Fragments multiply(Fragments sums, const Fragments& halves, nn::Lanes tile, bool byRows) const;

  int64_t bands_;
  Type half_;
  nn::Lanes thread_;
  nn::Lanes firstRow_;
  Values rows_;
  nn::Lanes column_;
};

}  // namespace meshwright::cuda
