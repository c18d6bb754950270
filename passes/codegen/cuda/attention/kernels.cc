// The softmax is taken tile by tile, and sums are scaled down whenever a higher score turns up. The
// gradients take two kernels, so that every sum stays within a warp and needs no atomics: one for
// the queries, which also finds each softmax's statistics again, and one for the keys and the
// values.
#include "passes/codegen/cuda/attention/kernels.h"

#include "passes/codegen/cuda/attention/sweep.h"

namespace meshwright::cuda {
namespace {

using nn::Lanes;
using Role = exec::AttentionRole;
using Tile = Sweep::Tile;

constexpr int64_t kThreadsPerRow = 4;
/// The rows of the statistics: the highest score, 1 / the total weight, and the weights' mean
/// gradient.
enum Statistic : uint8_t { kShift, kFactor, kMeanGradient };

/// Combines the thread's numbers into `totals`, which has one for each of its rows.
Values reduceRows(nn::Reduction kind, const Fragments& numbers, Values totals) {
  for (auto [position, each] : llvm::enumerate(numbers.values)) {
    Lanes& total = totals[numbers.rowOf(position)];
    total = combine(kind, total, each);
  }
  return totals;
}

Values acrossThreads(ThreadBlock& block, nn::Reduction kind, const Values& totals) {
  return llvm::map_to_vector(
      totals, [&](Lanes total) { return block.combineThreads(kind, total, kThreadsPerRow); });
}

Fragments scaledRows(const Fragments& numbers, ArrayRef<Lanes> factors) {
  return numbers.map(
      [&](size_t position) { return numbers[position] * factors[numbers.rowOf(position)]; });
}

Lanes shiftFor(Lanes highest) { return select(equal(highest, kHidden), 0, highest); }

/// What a sweep over the keys has gathered for the thread's rows.
struct Softmax {
  Values highest;
  Values totals;  // The thread's share.
  Fragments sums;

  Values joined() const {
    return llvm::to_vector(llvm::concat<const Lanes>(highest, totals, sums.values));
  }
  Softmax with(ArrayRef<Lanes> all) const {
    const size_t rows = highest.size();
    return {Values(all.take_front(rows)),
            Values(all.slice(rows, rows)),
            {sums.columns, Values(all.drop_front(2 * rows))}};
  }
};

/// Sums up `columns` numbers per query, to which `add` adds a tile's weighted share. In the result,
/// `totals` are the factors that the sums still lack.
Softmax sweepKeys(Sweep& sweep, ThreadBlock& block, bool zeroNans, int64_t columns,
                  function_ref<Fragments(Fragments, const Fragments&, const Tile&)> add) {
  const Warp& warp = sweep.warp();
  const Fragments queries = warp.load(sweep.matrix(Role::Query));
  const Lanes zero = warp.zeros(16)[0];
  const size_t rows = warp.rows().size();
  const Softmax start{Values(rows, zero.filled(kHidden)), Values(rows, zero), warp.zeros(columns)};
  const auto highest = [&](const Tile&, const Values& carried, size_t position) {
    return carried[sweep.layout().rowOf(position)];
  };
  Softmax all =
      start.with(sweep.run(start.joined(), highest, [&](const Tile& tile, const Values& carried) {
        Softmax now = start.with(carried);
        const Fragments scores = sweep.scores(queries, tile);
        const Values higher = acrossThreads(block, nn::Reduction::Max,
                                            reduceRows(nn::Reduction::Max, scores, now.highest));
        const Values shifts = llvm::map_to_vector(higher, shiftFor);
        Values shrink;
        for (const size_t row : llvm::seq(rows)) {
          shrink.push_back(sweep.weight(now.highest[row], shifts[row]));
          now.totals[row] = now.totals[row] * shrink[row];
        }
        const Fragments weights = scores.map([&](size_t position) {
          return sweep.weight(scores[position], shifts[scores.rowOf(position)]);
        });
        return Softmax{higher, reduceRows(nn::Reduction::Sum, weights, now.totals),
                       add(scaledRows(now.sums, shrink), weights, tile)}
            .joined();
      }));
  const double blind = zeroNans ? 0 : std::numeric_limits<double>::quiet_NaN();
  all.totals =
      llvm::map_to_vector(acrossThreads(block, nn::Reduction::Sum, all.totals),
                          [&](Lanes total) { return select(equal(total, 0), blind, 1 / total); });
  return all;
}

void emitOutput(Sweep& sweep, ThreadBlock& block, exec::AttentionOp op) {
  const Warp& warp = sweep.warp();
  const GlobalMatrix& output = sweep.matrix(Role::Output);
  const Softmax all = sweepKeys(sweep, block, op.getZeroNans(), output.paddedColumns(),
                                [&](Fragments sums, const Fragments& weights, const Tile& tile) {
                                  return warp.addProduct(
                                      std::move(sums), warp.halvesOf(sweep.onlyKept(weights, tile)),
                                      tile.matrices[1]);
                                });
  warp.store(output, scaledRows(all.sums, all.totals));
}

void emitQueryGradient(Sweep& sweep, ThreadBlock& block, exec::AttentionOp op) {
  const Warp& warp = sweep.warp();
  const GlobalMatrix& result = sweep.matrix(Role::QueryGradient);
  const Fragments given = warp.load(sweep.matrix(Role::OutputGradient));
  const Fragments gradient = warp.numbersOf(given);
  const Fragments output = warp.numbersOf(warp.load(sweep.matrix(Role::Output)));
  const Fragments terms =
      output.map([&](size_t position) { return output[position] * gradient[position]; });
  const Values means = acrossThreads(
      block, nn::Reduction::Sum,
      reduceRows(nn::Reduction::Sum, terms, Values(warp.rows().size(), terms[0].filled(0))));
  const Softmax all = sweepKeys(
      sweep, block, op.getZeroNans(), result.paddedColumns(),
      [&](Fragments sums, const Fragments& weights, const Tile& tile) {
        if (!result) return sums;
        const Fragments ofWeights =
            sweep.onlyKept(warp.multiplyByRows(given, tile.matrices[1], weights.columns), tile);
        const Fragments ofScores = weights.map([&](size_t position) {
          return weights[position] * (ofWeights[position] - means[weights.rowOf(position)]);
        });
        return warp.addProduct(std::move(sums), warp.halvesOf(ofScores), tile.matrices[0]);
      });
  if (result) {
    const double scale = op.getScale().convertToDouble();
    warp.store(result, scaledRows(all.sums, llvm::map_to_vector(all.totals, [&](Lanes each) {
                                    return each * scale;
                                  })));
  }
  const GlobalMatrix& statistics = sweep.matrix(Role::Statistics);
  for (const size_t own : llvm::seq(warp.rows().size())) {
    const Lanes row = warp.rows()[own];
    choose(equal(warp.column(), 0) & (row < static_cast<double>(statistics.columns)),
           [&] {
             storeAt(statistics.at(row.filled(kShift), row), shiftFor(all.highest[own]), 4);
             storeAt(statistics.at(row.filled(kFactor), row), all.totals[own], 4);
             storeAt(statistics.at(row.filled(kMeanGradient), row), means[own], 4);
             return Values();
           },
           {});
  }
}

template <bool kOfKeys, bool kOfValues>
void emitKeyGradients(Sweep& sweep, ThreadBlock& /*block*/, exec::AttentionOp op) {
  const Warp& warp = sweep.warp();
  const Fragments keys = warp.load(sweep.matrix(Role::Key));
  const Fragments values = warp.load(sweep.matrix(Role::Value));
  const GlobalMatrix ofKeys = kOfKeys ? sweep.matrix(Role::KeyGradient) : GlobalMatrix();
  const GlobalMatrix ofValues = kOfValues ? sweep.matrix(Role::ValueGradient) : GlobalMatrix();
  const Values initial = warp.zeros(ofKeys.paddedColumns() + ofValues.paddedColumns()).values;
  const auto parted = [&](ArrayRef<Lanes> all) {
    const size_t count = warp.zeros(ofKeys.paddedColumns()).values.size();
    return std::array{Fragments{ofKeys.paddedColumns(), Values(all.take_front(count))},
                      Fragments{ofValues.paddedColumns(), Values(all.drop_front(count))}};
  };
  const auto highest = [&](const Tile& tile, const Values&, size_t position) {
    return sweep.statistic(tile, kShift, position);
  };
  const auto all = parted(sweep.run(initial, highest, [&](const Tile& tile, const Values& carried) {
    std::array<Fragments, 2> sums = parted(carried);
    const Fragments scores = sweep.scores(keys, tile);
    const Fragments weights = scores.map([&](size_t position) {
      return sweep.weight(scores[position], sweep.statistic(tile, kShift, position)) *
             sweep.statistic(tile, kFactor, position);
    });
    if (ofValues) {
      sums[1] =
          warp.addProduct(sums[1], warp.halvesOf(sweep.onlyKept(weights, tile)), tile.matrices[1]);
    }
    if (ofKeys) {
      const Fragments ofWeights =
          sweep.onlyKept(warp.multiplyByRows(values, tile.matrices[1], scores.columns), tile);
      const Fragments ofScores = weights.map([&](size_t position) {
        return weights[position] *
               (ofWeights[position] - sweep.statistic(tile, kMeanGradient, position));
      });
      sums[0] = warp.addProduct(sums[0], warp.halvesOf(ofScores), tile.matrices[0]);
    }
    llvm::append_range(sums[0].values, sums[1].values);
    return sums[0].values;
  }));
  const double scale = op.getScale().convertToDouble();
  if (ofKeys)
    warp.store(ofKeys, all[0].map([&](size_t position) { return all[0][position] * scale; }));
  if (ofValues) warp.store(ofValues, all[1]);
}

struct Part {
  StringRef name;
  void (*emit)(Sweep&, ThreadBlock&, exec::AttentionOp);
  Sweep::Tiling tiling;
};

/// The largest tiles whose sums fit in a thread's 255 registers, and in 48 KiB of shared memory.
SmallVector<Part> partsOf(exec::AttentionOp op) {
  const auto has = [&](Role role) { return exec::matrixOf(op, role).has_value(); };
  const ArrayRef<int64_t> sizes = op.getSizes().take_back(4);
  const bool isWide = std::max(sizes[2], sizes[3]) > 64;
  const bool hasMasks = has(Role::Mask) || has(Role::Kept);
  const auto rowsFor = [](int64_t count, int64_t most) {
    return std::clamp<int64_t>(static_cast<int64_t>(llvm::PowerOf2Ceil(count)), 16, most);
  };
  const int64_t keys = rowsFor(sizes[1], isWide ? 32 : 64);
  if (!has(Role::OutputGradient)) {
    // With two bands, each load from shared memory serves twice the products.
    const int64_t bands = isWide || hasMasks || sizes[0] < 128 ? 1 : 2;
    return {{"attention", emitOutput, {.bands = bands, .tileRows = keys}}};
  }
  SmallVector<Part> parts{{"attention_dq", emitQueryGradient, {.tileRows = keys}}};
  const Sweep::Tiling overQueries{
      .ownsKeys = true, .tileRows = rowsFor(sizes[0], isWide ? 16 : (hasMasks ? 32 : 64))};
  if (isWide && hasMasks && has(Role::KeyGradient) && has(Role::ValueGradient)) {
    parts.push_back({"attention_dk", emitKeyGradients<true, false>, overQueries});
    parts.push_back({"attention_dv", emitKeyGradients<false, true>, overQueries});
  } else if (has(Role::KeyGradient) || has(Role::ValueGradient)) {
    parts.push_back({"attention_dkv", emitKeyGradients<true, true>, overQueries});
  }
  return parts;
}

/// Equal for instructions that the same kernels can do. Offsets are in the pointers that they get.
Attribute signatureOf(exec::AttentionOp op) {
  Builder builder(op);
  SmallVector<Attribute> facts{op.getSizesAttr(), op.getScaleAttr(),
                               builder.getBoolAttr(op.getCausal()),
                               builder.getBoolAttr(op.getZeroNans())};
  for (const exec::AttentionMatrix& matrix : exec::matricesOf(op)) {
    facts.push_back(TypeAttr::get(typeOf(matrix.tensor).getElementType()));
    facts.push_back(builder.getDenseI64ArrayAttr(nn::joined(
        matrix.access.batchStrides,
        {static_cast<int64_t>(matrix.role), matrix.access.rowStride, alignmentOf(matrix)})));
  }
  return builder.getArrayAttr(facts);
}

LogicalResult verifySuits(exec::AttentionOp op) {
  // Rows are numbered in 32 bits, with room for a tile past the end.
  constexpr int64_t kMostRows = int64_t{1} << 30;
  const ArrayRef<int64_t> sizes = op.getSizes().take_back(4);
  if (const int64_t rows = std::max(sizes[0], sizes[1]); rows > kMostRows) {
    return emitError(op.getLoc()) << "attention has a sequence of " << rows << ", and a GPU takes "
                                  << kMostRows << " at most; shard it over more ranks";
  }
  const SmallVector<exec::AttentionMatrix> matrices = exec::matricesOf(op);
  const auto has = [&](Role role) { return exec::matrixOf(op, role).has_value(); };
  const auto hasDenseRows = [](const auto& matrix) { return matrix.access.columnStride == 1; };
  if (byteWidthOf(typeOf(matrices[0].tensor).getElementType()) == 2 &&
      llvm::all_of(matrices, hasDenseRows) && has(Role::Output) &&
      has(Role::Statistics) == has(Role::OutputGradient)) {
    return success();
  }
  return op.emitOpError("was made for the CPU; run --target-cuda before --tile-attention");
}

}  // namespace

LogicalResult generateAttention(ModuleOp module, ModuleOp kernels) {
  DenseMap<Attribute, ArrayAttr> known;
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (auto op : task.getOps<exec::AttentionOp>()) {
      if (failed(verifySuits(op))) return failure();
      auto [entry, isNew] = known.try_emplace(signatureOf(op));
      SmallVector<Attribute> symbols;
      for (const Part& part : isNew ? partsOf(op) : SmallVector<Part>()) {
        const std::string name = llvm::formatv("{0}{1}", part.name, known.size() - 1);
        auto builder = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), kernels.getBody());
        nn::IndexSpace space;
        LaneEmitter emitter(builder, space);
        ThreadBlock block(emitter, name, op.getAccesses().size());
        Sweep sweep(emitter, block, op, part.tiling);
        part.emit(sweep, block, op);
        if (failed(block.finish())) return failure();
        symbols.push_back(SymbolRefAttr::get(kernels.getSymNameAttr(),
                                             FlatSymbolRefAttr::get(module.getContext(), name)));
      }
      if (isNew) entry->second = ArrayAttr::get(module.getContext(), symbols);
      op.setKernelsAttr(entry->second);
    }
  }
  return success();
}

}  // namespace meshwright::cuda
