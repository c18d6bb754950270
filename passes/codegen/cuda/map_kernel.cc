// Kernels without reductions: a vector per thread, or tiles where an operand is read transposed.
#include "dialects/nn/precision.h"
#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/fusion/tracer.h"

namespace meshwright::cuda {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

constexpr int64_t kTile = 32;
/// A tile's rows are one longer, so that its columns lie in different banks.
constexpr int64_t kTileRow = kTile + 1;
constexpr int64_t kShortestTiledLoop = 8;
constexpr size_t kMostTiles = 4;

/// Reads that are consecutive along the loop `across`, not along the innermost one. Their indices
/// are in terms of the nest's loops.
struct Transposed {
  int across = -1;
  SmallVector<Tracer::Read> reads;
};

Transposed findTransposed(KernelFrame& frame, ArrayRef<int64_t> nest) {
  Tracer tracer(frame.kernel().getContext());
  Index flat;
  for (const int64_t extent : nest) flat = (flat * extent) + tracer.space().loop(extent);
  for (const Value stage : frame.schedule().loops[0].stages) {
    stageElement(tracer, stage, frame.schedule().rows, flat, {});
  }
  const int innermost = static_cast<int>(nest.size()) - 1;
  Transposed found;
  for (const Tracer::Read& read : tracer.reads()) {
    const auto& terms = read.flat.terms;
    const auto unit = llvm::find_if(terms, [](auto term) { return term.coefficient == 1; });
    if (read.indexed || unit == terms.end() || terms.back().atom != innermost ||
        std::abs(terms.back().coefficient) == 1 ||
        std::min(nest[unit->atom], nest.back()) < kShortestTiledLoop) {
      continue;
    }
    if (found.reads.empty()) found.across = unit->atom;
    if (found.across == unit->atom && found.reads.size() < kMostTiles) found.reads.push_back(read);
  }
  return found;
}

Index substitute(const Index& index, ArrayRef<Index> loops) {
  Index result{index.constant};
  for (const auto [atom, coefficient] : index.terms) result = result + (loops[atom] * coefficient);
  return result;
}

/// A block reads its tile along one loop and writes it along the other, so both are coalesced.
void emitTiles(KernelFrame& frame, ThreadBlock& block, ArrayRef<int64_t> nest,
               const Transposed& transposed) {
  LaneEmitter& emitter = frame.emitter();
  const size_t across = transposed.across;
  const size_t along = nest.size() - 1;
  Shape grid(nest);
  for (const size_t loop : {across, along}) grid[loop] = ceilDiv(nest[loop], kTile);
  block.setGrid(elementsIn(grid), ThreadBlock::kThreads, kTile * kTile);
  SmallVector<Lanes> corner(nest.size());
  Lanes rest = block.block();
  for (const size_t loop : llvm::reverse(llvm::seq(nest.size()))) {
    std::tie(rest, corner[loop]) = divide(rest, grid[loop]);
    if (loop == across || loop == along) corner[loop] = corner[loop] * kTile;
  }
  const auto tiles = llvm::map_to_vector(transposed.reads, [&](const Tracer::Read& read) {
    const Type element = typeOf(read.tensor).getElementType();
    return block.share(nn::isHalf(element) ? emitter.builder().getF32Type() : element,
                       kTile * kTileRow);
  });

  // Neighbouring threads take neighbouring indices of the loop `fast`.
  const auto forTile = [&](size_t fast, function_ref<void(ArrayRef<Index>, Lanes)> body) {
    const auto [firstLine, x] = divide(block.thread(), kTile);
    const auto visit = [&](Value line, const Carried&) {
      const Lanes y(emitter, line);
      const Lanes acrossOffset = fast == across ? x : y;
      const Lanes alongOffset = fast == across ? y : x;
      SmallVector<Lanes> at = corner;
      at[across] = at[across] + acrossOffset;
      at[along] = at[along] + alongOffset;
      const Lanes inside =
          (at[across] < emitter.integer(nest[across])) & (at[along] < emitter.integer(nest[along]));
      emitter.when(inside, [&] {
        SmallVector<Index> loops;
        for (auto [value, extent] : llvm::zip_equal(at, nest))
          loops.push_back(emitter.bind(value.value(), extent));
        body(loops, (alongOffset * kTileRow) + acrossOffset);
      });
      return Carried();
    };
    emitter.loop(firstLine.value(), emitter.integer(kTile).value(), ThreadBlock::kThreads / kTile,
                 {}, visit);
  };
  forTile(across, [&](ArrayRef<Index> loops, Lanes slot) {
    for (auto [read, tile] : llvm::zip_equal(transposed.reads, tiles)) {
      tile.write(slot, emitter.element(read.tensor, substitute(read.flat, loops)));
    }
  });
  block.barrier();
  forTile(along, [&](ArrayRef<Index> loops, Lanes slot) {
    for (auto [read, tile] : llvm::zip_equal(transposed.reads, tiles)) {
      emitter.remember(read.tensor, substitute(read.flat, loops), tile.read(slot));
    }
    frame.emitStages(frame.schedule().loops[0], nn::linearize(loops, nest), {}, {});
  });
}

}  // namespace

int64_t elementBytesOf(KernelFrame& frame, int64_t domain) {
  const auto large = llvm::filter_to_vector(
      frame.operands(), [&](Value tensor) { return elementsIn(tensor) >= domain; });
  return !large.empty() && llvm::all_of(large, [](Value each) { return nn::isHalf(each); }) ? 2 : 4;
}

void emitMap(KernelFrame& frame, ThreadBlock& block) {
  const Schedule::Loop& loop = frame.schedule().loops[0];
  const Shape nest = frame.refine(loop, 1)[0];
  if (const Transposed transposed = findTransposed(frame, nest); !transposed.reads.empty()) {
    return emitTiles(frame, block, nest, transposed);
  }
  const int64_t width = vectorWidth(nest.back(), elementBytesOf(frame, frame.schedule().rows));
  block.forEachThread(elementsIn(nest) / width, width, [&](Lanes number) {
    block.onVector(number, nest, width, {}, [&](const Index& flat, const Carried&) {
      return frame.emitStages(loop, flat, {}, {});
    });
  });
}

}  // namespace meshwright::cuda
