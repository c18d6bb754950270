// A block of queries meets all the keys that it sees, so its scores stay in the cache and its
// softmax is the plain one. The gradients compute the weights again, and need nothing of the
// forward pass.
#include "runtime/cpu/tiles/attention.h"

#include "runtime/cpu/tiles/packing.h"
#include "runtime/cpu/tiles/panel.h"
#include "runtime/cpu/tiles/softmax.h"
#include "runtime/cpu/tiles/unpacking.h"

namespace meshwright::cpu::MW_TILES {
namespace {

constexpr int64_t kLineFloats = 16;
constexpr int64_t kMostBlockRows = int64_t{22} * kPanelRows;
constexpr int64_t kLeastBlockRows = int64_t{8} * kPanelRows;
constexpr int64_t kScoresPerBlock = 24 << 10;
// That many keys' features stay in the first-level cache while a block's queries pass.
constexpr int64_t kKeysAtOnce = 128;

// An odd number of cache lines, so that the rows of a column fall in different sets.
int64_t strideFor(int64_t columns) { return (divideUp(columns, kLineFloats) | 1) * kLineFloats; }

struct Rows {
  float* data = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
};

// A right operand, with each kPanelColumns of its columns together.
struct Panels {
  float* data = nullptr;
  int64_t depth = 0;

  float* at(int64_t row, int64_t column) const {
    const int64_t within = column % kPanelColumns;
    return data + (column - within) * depth + row * kPanelColumns + within;
  }
  void pack(const MatrixView& source, int64_t rows, int64_t columns) const {
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      packRows(from(source, 0, column), rows, lesser(kPanelColumns, columns - column),
               at(0, column), kPanelColumns);
    }
  }
};

// Where everything lies in a thread's scratch space.
struct Buffers {
  Buffers(const AttentionHead& head, std::byte* scratch) : base(bitsAs<uintptr_t>(scratch)) {
    const int64_t fitting = kScoresPerBlock / head.keys / kPanelRows * kPanelRows;
    blockRows = lesser(head.queries, lesser(kMostBlockRows, greater(kLeastBlockRows, fitting)));
    keysAcross = panels(head.features, head.keys);
    queries = rows(blockRows, head.features);
    weights = rows(blockRows, head.keys);
    mixed = rows(blockRows, greater(head.features, head.valueFeatures));
    if (!head.isBackward) {
      values = panels(head.keys, head.valueFeatures);
      return;
    }
    values = panels(head.valueFeatures, head.keys);
    keys = panels(head.keys, head.features);
    outputGradients = rows(blockRows, head.valueFeatures);
    scoreGradients = rows(blockRows, head.keys);
    blockPanels = panels(blockRows, greater(head.features, head.valueFeatures));
    keyGradients = rows(head.keys, head.features);
    valueGradients = rows(head.keys, head.valueFeatures);
  }

  float* take(int64_t floats) {
    const uintptr_t start = base + bytes;
    bytes += strideFor(floats) * sizeof(float);
    return bitsAs<float*>(start);
  }
  Rows rows(int64_t count, int64_t columns) {
    return {take(count * strideFor(columns)), strideFor(columns)};
  }
  Panels panels(int64_t depth, int64_t columns) {
    return {take(depth * roundUp(columns, kPanelColumns)), depth};
  }

  uintptr_t base;
  size_t bytes = 0;
  int64_t blockRows = 0;
  Panels keysAcross, keys, blockPanels;
  Panels values;  // Transposed for the gradients.
  Rows queries, weights, mixed, outputGradients, scoreGradients, keyGradients, valueGradients;
};

// Short heads would wait for their rows, which lie too far apart for the processor to foresee.
class Prefetcher {
 public:
  explicit Prefetcher(const AttentionHead& head) {
    if (head.next) {
      add(head.next->key, head.keys, head.features);
      add(head.next->value, head.keys, head.valueFeatures);
      add(head.next->query, head.queries, head.features);
      add(head.next->outputGradient, head.queries, head.valueFeatures);
    }
    add(head.valueGradient, head.keys, head.valueFeatures);
    add(head.keyGradient, head.keys, head.features);
    add(head.queryGradient, head.queries, head.features);
    add(head.output, head.queries, head.valueFeatures);
  }

  // The matrix that was added last comes first.
  Lookahead& pending() {
    while (count_ > 0 && matrices_[count_].isDone()) --count_;
    return matrices_[count_];
  }

 private:
  void add(const MatrixView& matrix, int64_t rows, int64_t columns) {
    constexpr int64_t kMostElements = 16 << 10;
    if (!matrix.data || rows * columns > kMostElements) return;
    matrices_[++count_] = Lookahead::of(matrix, rows, columns);
  }

  Lookahead matrices_[9];  // The first stays empty.
  int count_ = 0;
};

Range wholeVectors(int64_t count) { return {0, roundUp(count, kLanes)}; }

class Head : Buffers {
 public:
  Head(const AttentionHead& head, std::byte* scratch)
      : Buffers(head, scratch), head_(head), prefetcher_(head) {}

  void run() {
    const int64_t seen = head_.causal ? lesser(head_.keys, head_.queries) : head_.keys;
    seen_ = {0, seen};
    keysAcross.pack(transposed(head_.key), head_.features, seen);
    if (head_.isBackward) return runBackward();
    values.pack(head_.value, seen, head_.valueFeatures);
    for (int64_t first = head_.part * blockRows; first < head_.queries;
         first += head_.parts * blockRows) {
      beginBlock(first);
      float factors[kMostBlockRows];
      for (int64_t row = 0; row < count_; ++row) {
        factors[row] = rows_[row].exponentiate(weights[row]);
        rows_[row].drop(weights[row]);
        rows_[row].clearAround(weights[row], keysOfPanel_[row / kPanelRows]);
      }
      mix(weights, values, head_.valueFeatures);
      for (int64_t row = 0; row < count_; ++row) {
        unpackRow(mixed[row], factors[row], head_.valueFeatures,
                  from(head_.output, first + row, 0));
      }
    }
  }

 private:
  void runBackward() {
    values.pack(transposed(head_.value), head_.valueFeatures, seen_.end);
    if (head_.queryGradient.data) keys.pack(head_.key, seen_.end, head_.features);
    std::memset(keyGradients.data, 0, head_.keys * keyGradients.stride * sizeof(float));
    std::memset(valueGradients.data, 0, head_.keys * valueGradients.stride * sizeof(float));
    for (int64_t first = 0; first < head_.queries; first += blockRows) {
      beginBlock(first);
      const MatrixView given = from(head_.outputGradient, first, 0);
      packRows(given, count_, head_.valueFeatures, outputGradients.data, outputGradients.stride);
      score(outputGradients, values, scoreGradients);
      for (int64_t row = 0; row < count_; ++row) {
        const QueryRow& query = rows_[row];
        query.differentiate(weights[row], query.exponentiate(weights[row]), scoreGradients[row]);
        query.clearAround(weights[row], keysOfBlock_);
        query.clearAround(scoreGradients[row], keysOfBlock_);
      }
      if (head_.valueGradient.data) {
        addToKeys(weights, outputGradients, head_.valueFeatures, valueGradients);
      }
      if (head_.keyGradient.data) addToKeys(scoreGradients, queries, head_.features, keyGradients);
      if (!head_.queryGradient.data) continue;
      mix(scoreGradients, keys, head_.features);
      write(mixed, count_, head_.features, from(head_.queryGradient, first, 0));
    }
    if (head_.keyGradient.data) write(keyGradients, head_.keys, head_.features, head_.keyGradient);
    if (head_.valueGradient.data) {
      write(valueGradients, head_.keys, head_.valueFeatures, head_.valueGradient);
    }
  }

  // Finds the keys that the block's queries see, and multiplies them.
  void beginBlock(int64_t first) {
    count_ = lesser(blockRows, head_.queries - first);
    for (int64_t row = 0; row < count_; ++row) {
      rows_[row] = QueryRow(head_, first + row);
      const Range own = rows_[row].keys();
      Range& ofPanel = keysOfPanel_[row / kPanelRows];
      ofPanel = row % kPanelRows == 0 ? own : ofPanel.joined(own);
      keysOfBlock_ = row == 0 ? own : keysOfBlock_.joined(own);
    }
    packRows(from(head_.query, first, 0), count_, head_.features, queries.data, queries.stride);
    score(queries, keysAcross, weights);
  }

  // `panel` has the rows, the left operand at depth 0, and the result at column 0.
  void multiplyRanges(CachedProduct panel, const Panels& rhs, Range depth, Range columns) {
    float* const result = panel.result;
    panel.lhs += depth.begin * panel.lhsColumnStride;
    panel.k = depth.size();
    panel.rhsStride = kPanelColumns;
    for (int64_t column = columns.begin; column < columns.end; column += panel.n) {
      panel.n = lesser(kPanelColumns - column % kPanelColumns, columns.end - column);
      panel.rhs = rhs.at(depth.begin, column);
      panel.result = result + column;
      multiplyPanel(panel, prefetcher_.pending());
    }
  }

  // The body gets a panel of rows, and some of the keys that it sees.
  template <typename Body>
  void forEachTile(Rows lhs, Rows result, Body body) {
    for (int64_t key = keysOfBlock_.begin / kKeysAtOnce * kKeysAtOnce; key < keysOfBlock_.end;
         key += kKeysAtOnce) {
      for (int64_t row = 0; row < count_; row += kPanelRows) {
        const Range all = keysOfPanel_[row / kPanelRows];
        const Range some = all.within({key, key + kKeysAtOnce});
        if (some.size() <= 0) continue;
        const CachedProduct panel{.m = lesser(kPanelRows, count_ - row),
                                  .lhs = lhs[row],
                                  .lhsRowStride = lhs.stride,
                                  .lhsColumnStride = 1,
                                  .result = result[row],
                                  .resultStride = result.stride};
        body(panel, some, /*isFirst=*/some.begin == all.begin);
      }
    }
  }

  // result[query, key] = lhs[query, :] * rhs[:, key]
  void score(Rows lhs, const Panels& rhs, Rows result) {
    forEachTile(lhs, result, [&](const CachedProduct& panel, Range some, bool /*isFirst*/) {
      multiplyRanges(panel, rhs, {0, rhs.depth}, some);
    });
  }

  // mixed[query, :] = lhs[query, keys] * rhs[keys, :]
  void mix(Rows lhs, const Panels& rhs, int64_t columns) {
    forEachTile(lhs, mixed, [&](CachedProduct panel, Range some, bool isFirst) {
      panel.accumulates = !isFirst;
      multiplyRanges(panel, rhs, some.within(seen_), wholeVectors(columns));
    });
  }

  // sums[key, :] += lhs[queries, key] * rhs[queries, :]
  void addToKeys(Rows lhs, Rows rhs, int64_t columns, Rows sums) {
    blockPanels.pack({rhs.data, Element::kF32, rhs.stride, 1}, count_, columns);
    const Range all = keysOfBlock_.within(seen_);
    for (int64_t key = all.begin; key < all.end; key += kPanelRows) {
      const Range some = all.within({key, key + kPanelRows});
      const auto isSeenBy = [&](int64_t panel) {
        return keysOfPanel_[panel].within(some).size() > 0;
      };
      Range seeing{0, divideUp(count_, kPanelRows)};
      while (seeing.size() > 0 && !isSeenBy(seeing.begin)) ++seeing.begin;
      while (seeing.size() > 0 && !isSeenBy(seeing.end - 1)) --seeing.end;
      if (seeing.size() == 0) continue;
      const CachedProduct panel{.m = some.size(),
                                .lhs = lhs.data + key,
                                .lhsRowStride = 1,
                                .lhsColumnStride = lhs.stride,
                                .result = sums[key],
                                .resultStride = sums.stride,
                                .accumulates = true};
      const Range depth{seeing.begin * kPanelRows, lesser(count_, seeing.end * kPanelRows)};
      multiplyRanges(panel, blockPanels, depth, wholeVectors(columns));
    }
  }

  static void write(Rows source, int64_t count, int64_t columns, const MatrixView& destination) {
    for (int64_t row = 0; row < count; ++row) {
      unpackRow(source[row], 1, columns, from(destination, row, 0));
    }
  }

  const AttentionHead& head_;
  Prefetcher prefetcher_;
  Range seen_;         // The keys that are packed.
  int64_t count_ = 0;  // The rest is of the present block of queries.
  QueryRow rows_[kMostBlockRows];
  Range keysOfPanel_[kMostBlockRows / kPanelRows];
  Range keysOfBlock_;
};

}  // namespace

size_t attentionScratchBytes(const AttentionHead& head) { return Buffers(head, nullptr).bytes; }

void attend(const AttentionHead& head, std::byte* scratch) { Head(head, scratch).run(); }

}  // namespace meshwright::cpu::MW_TILES
