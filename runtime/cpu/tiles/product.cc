// A block of the right operand is packed into panels that stay in the second-level cache. A few
// rows of the left operand stay in the first, and meet each of those panels in turn. The left
// operand is read where it lies, unless it is transposed or 16 bits wide.
#include "runtime/cpu/tiles/product.h"

#include "runtime/cpu/tiles/packing.h"
#include "runtime/cpu/tiles/panel.h"

namespace meshwright::cpu::MW_TILES {
namespace {

constexpr int64_t kMostDepth = 384;
// Well within the smallest second-level cache that comes with these vectors.
constexpr int64_t kRhsBlockFloats = ((kLanes == 16 ? 384 : 192) << 10) / sizeof(float);
constexpr int64_t kMostRows = 1536;
// A transposed left operand is packed in whole cache lines.
constexpr int64_t kGroupRows = 48;
// A panel's rows of the result stay in the first-level cache.
constexpr int64_t kMostColumns = 1024;

// The longest piece of at most `most`, in multiples of `unit`, when `size` is cut evenly.
int64_t evenPiece(int64_t size, int64_t most, int64_t unit) {
  const int64_t units = divideUp(size, unit);
  return divideUp(units, divideUp(units, greater(most / unit, 1))) * unit;
}

struct Blocking {
  explicit Blocking(const Product& product)
      : depth(evenPiece(product.k, product.isTransient ? product.k + 15 : kMostDepth, 16)),
        columns(evenPiece(product.n, lesser(kRhsBlockFloats / depth, kMostColumns),
                          product.epilogue == nullptr ? kPanelColumns : kPieceColumns)),
        rows(evenPiece(product.m, kMostRows, kGroupRows)),
        packsLhs(product.lhs.element != Element::kF32 || product.lhs.columnStride != 1),
        keepsLhs(packsLhs && columns < product.n) {}

  // No power of two, so that a panel's rows fall into different sets of the cache.
  int64_t packedStride() const { return depth + 8; }
  int64_t pieceFloats() const { return kPanelRows * columns; }
  int64_t rhsFloats() const { return depth * columns; }
  int64_t lhsFloats() const {
    return packsLhs ? (keepsLhs ? rows : kGroupRows) * packedStride() : 0;
  }

  int64_t depth;
  int64_t columns;
  int64_t rows;
  bool packsLhs;
  bool keepsLhs;  // Packed, for the next block of columns.
};

// Where a block begins in the product.
struct Corner {
  int64_t row = 0;
  int64_t column = 0;
  int64_t step = 0;
};

class BlockedProduct {
 public:
  BlockedProduct(const Product& product, std::byte* scratch)
      : product_(product),
        blocking_(product),
        piece_(reinterpret_cast<float*>(scratch)),
        packedRhs_(piece_ + roundUp(blocking_.pieceFloats(), 16)),
        packedLhs_(packedRhs_ + blocking_.rhsFloats()) {}

  void run() {
    for (Corner corner; corner.row < product_.m; corner = after(corner)) multiplyBlock(corner);
  }

 private:
  int64_t rowsAt(Corner at) const { return lesser(blocking_.rows, product_.m - at.row); }
  int64_t depthAt(Corner at) const { return lesser(blocking_.depth, product_.k - at.step); }
  int64_t columnsAt(Corner at) const { return lesser(blocking_.columns, product_.n - at.column); }

  Corner after(Corner at) const {
    if (at.column + blocking_.columns < product_.n) {
      return {at.row, at.column + blocking_.columns, at.step};
    }
    if (at.step + blocking_.depth < product_.k) return {at.row, 0, at.step + blocking_.depth};
    return {at.row + blocking_.rows, 0, 0};
  }

  void packRhs(Corner at) {
    const int64_t depth = depthAt(at);
    const int64_t columns = columnsAt(at);
    // Rows that are consecutive in memory are read a few at a time, from end to end.
    const int64_t band = product_.rhs.columnStride == 1 ? 16 : depth;
    for (int64_t step = 0; step < depth; step += band) {
      for (int64_t column = 0; column < columns; column += kPanelColumns) {
        packRows(from(product_.rhs, at.step + step, at.column + column), lesser(band, depth - step),
                 lesser(kPanelColumns, columns - column),
                 packedRhs_ + column * depth + step * kPanelColumns, kPanelColumns);
      }
    }
  }

  float* packedGroup(int64_t firstRow) const {
    return packedLhs_ + (blocking_.keepsLhs ? firstRow * blocking_.packedStride() : 0);
  }

  Lookahead firstGroupOf(Corner at) const {
    if (at.row >= product_.m) return {};
    const MatrixView lhs = blocking_.keepsLhs && at.column > 0
                               ? MatrixView{packedLhs_, Element::kF32, blocking_.packedStride(), 1}
                               : from(product_.lhs, at.row, at.step);
    // With one group, the same rows come again.
    if (at.column > 0 && rowsAt(at) <= kGroupRows) return {};
    return Lookahead::of(lhs, lesser(kGroupRows, rowsAt(at)), depthAt(at));
  }

  void multiplyBlock(Corner at) {
    packRhs(at);
    const Corner next = after(at);
    Lookahead nextRhs;
    if (next.row < product_.m) {
      nextRhs =
          Lookahead::of(from(product_.rhs, next.step, next.column), depthAt(next), columnsAt(next));
    }
    const int64_t rows = rowsAt(at);
    const int64_t depth = depthAt(at);
    const int64_t packedStride = blocking_.packedStride();
    const bool isPacked = blocking_.keepsLhs && at.column > 0;
    for (int64_t group = 0; group < rows; group += kGroupRows) {
      const int64_t groupRows = lesser(kGroupRows, rows - group);
      const int64_t laterRows = lesser(kGroupRows, rows - group - groupRows);
      MatrixView lhs = from(product_.lhs, at.row + group, at.step);
      MatrixView later = lhs;
      if (blocking_.packsLhs) {
        if (!isPacked) packRows(lhs, groupRows, depth, packedGroup(group), packedStride);
        lhs = {packedGroup(group), Element::kF32, packedStride, 1};
        if (isPacked) later = lhs;
      }
      Lookahead nextLhs = laterRows > 0 ? Lookahead::of(from(later, groupRows, 0), laterRows, depth)
                                        : firstGroupOf(next);
      multiplyGroup(at, lhs, group, groupRows, nextLhs, nextRhs);
    }
  }

  // Tells of the next `count` elements of a piece, after the `told` ones.
  void foresee(Corner piece, int64_t columns, int64_t count, Corner& told) const {
    while (count > 0) {
      const int64_t run = lesser(count, columns - told.column);
      product_.foresee(product_.context, piece.row + told.row, piece.column + told.column, run);
      count -= run;
      told.column += run;
      if (told.column == columns) told = {told.row + 1, 0};
    }
  }

  void multiplyGroup(Corner at, const MatrixView& lhs, int64_t firstRow, int64_t rows,
                     Lookahead& nextLhs, Lookahead& nextRhs) const {
    const int64_t columns = columnsAt(at);
    CachedProduct panel{
        .k = depthAt(at),
        .lhsRowStride = lhs.rowStride,
        .lhsColumnStride = 1,
        .rhsStride = kPanelColumns,
        .resultStride = product_.isTransient ? blocking_.columns : product_.resultStride,
        .accumulates = product_.accumulates || at.step > 0};
    for (int64_t row = 0; row < rows; row += panel.m) {
      panel.m = panelRowsOf(rows - row);
      panel.lhs = static_cast<const float*>(lhs.data) + row * lhs.rowStride;
      const int64_t resultRow = at.row + firstRow + row;
      float* result = product_.isTransient
                          ? piece_
                          : product_.result + resultRow * panel.resultStride + at.column;
      Corner told;
      for (int64_t column = 0; column < columns; column += kPanelColumns) {
        panel.n = lesser(kPanelColumns, columns - column);
        if (product_.foresee != nullptr && at.step + panel.k == product_.k) {
          foresee({resultRow, at.column}, columns, panel.m * panel.n, told);
        }
        panel.rhs = packedRhs_ + column * panel.k;
        panel.result = result + column;
        multiplyPanel(panel, nextLhs.isDone() ? nextRhs : nextLhs);
      }
      if (product_.epilogue != nullptr && at.step + panel.k == product_.k) {
        product_.epilogue(product_.context,
                          {resultRow, at.column, panel.m, columns, result, panel.resultStride});
      }
    }
  }

  const Product& product_;
  const Blocking blocking_;
  float* const piece_;  // Of a transient result.
  float* const packedRhs_;
  float* const packedLhs_;
};

}  // namespace

size_t productScratchBytes(const Product& product) {
  const Blocking blocking(product);
  return (roundUp(blocking.pieceFloats(), 16) +
          roundUp(blocking.rhsFloats() + blocking.lhsFloats(), 16)) *
         sizeof(float);
}

void multiply(const Product& product, std::byte* scratch) {
  BlockedProduct(product, scratch).run();
}

}  // namespace meshwright::cpu::MW_TILES
