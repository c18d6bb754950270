// Kernels with reductions. Every total has a fixed order, so results repeat bit for bit.
#include <bit>

#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/fusion/stage_element.h"

namespace meshwright::cuda {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

constexpr int64_t kVectorsPerThread = 4;
/// With fewer rows than this, a GPU is better filled by giving each more threads.
constexpr int64_t kManyRows = 512;
/// Threads along a row of a column reduction: enough for a whole 128-byte line.
constexpr int64_t kLeastColumnThreads = 8;

int64_t powerOfTwoFrom(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
}

/// A team of threads takes a row, and a block holds several teams.
class RowKernel {
 public:
  RowKernel(KernelFrame& frame, ThreadBlock& block)
      : frame_(frame), block_(block), emitter_(frame.emitter()), schedule_(frame.schedule()) {}

  void emit() {
    chooseTeams();
    const auto [team, member] = divide(block_.thread(), members_);
    member_ = member;
    row_ = (block_.block() * emitter_.integer(teams_)) + team;
    // Teams past the last row skip all work, but still reach every barrier and shuffle.
    hasRow_ = row_ < emitter_.integer(schedule_.rows);
    for (const Value stage : frame_.scratchStages()) {
      const Type element = typeOf(stage).getElementType();
      const int64_t length = rowLength(stage, schedule_.rows);
      frame_.placeRow(stage, block_.share(element, teams_ * length).pointer(), row_ - team);
    }
    for (const Schedule::Loop& loop : schedule_.loops) {
      if (members_ > 1 && needsBarrierBefore(loop)) block_.barrier();
      if (loop.length == 1) {
        emitScalars(loop);
      } else {
        emitVectors(loop);
      }
    }
    storeScalars();
  }

 private:
  void chooseTeams() {
    int64_t vectors = 1;
    int64_t cost = 0;
    for (const Schedule::Loop& loop : schedule_.loops) {
      vectors = std::max(vectors, loop.length / vectorWidth(loop.length));
      cost += loop.length;
    }
    const int64_t sparing = std::max(ThreadBlock::kWarp, ceilDiv(vectors, kVectorsPerThread));
    members_ = powerOfTwoFrom(
        std::min({vectors, ThreadBlock::kThreads, schedule_.rows < kManyRows ? vectors : sparing}));
    int64_t scratch = 1;
    for (const Value stage : frame_.scratchStages()) scratch += bytesIn(stage) / schedule_.rows;
    const auto fitting = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::max<int64_t>(1, Schedule::kMostScratchBytes / scratch)));
    teams_ = std::min({ThreadBlock::kThreads / members_, fitting, powerOfTwoFrom(schedule_.rows)});
    members_ = std::max(members_, ThreadBlock::kWarp / teams_);
    block_.setGrid(ceilDiv(schedule_.rows, teams_), teams_ * members_, teams_ * cost);
  }

  bool storesVectors(const Schedule::Loop& loop) const {
    return loop.length > 1 && llvm::any_of(loop.stages, [&](Value stage) {
             return !stage.getDefiningOp<nn::ReduceOp>() && emitter_.isPlaced(stage);
           });
  }

  /// A loop may read what other threads stored, or store over an input that they are reading.
  bool needsBarrierBefore(const Schedule::Loop& loop) const {
    return &loop != schedule_.loops.begin() &&
           (storesVectors(loop) || storesVectors(*std::prev(&loop)));
  }

  void keep(Value stage, Lanes value) {
    emitter_.hold(stage, value);
    if (emitter_.isPlaced(stage)) scalars_.emplace_back(stage, value);
  }

  /// Every member computes the row's scalars for itself.
  void emitScalars(const Schedule::Loop& loop) {
    const auto compute = [&](Value /*once*/, const Carried&) {
      const Index row = emitter_.unflatten(row_.value(), frame_.refine(loop, 1)[0]);
      return llvm::map_to_vector(loop.stages, [&](Value stage) {
        const Lanes value = stageElement(emitter_, stage, schedule_.rows, row, {});
        emitter_.hold(stage, value);
        return value;
      });
    };
    const Carried zeros =
        llvm::map_to_vector(loop.stages, [&](Value stage) { return frame_.zeroOf(stage); });
    const Lanes none = emitter_.integer(0);
    const Carried values =
        emitter_.loop(none.value(), select(hasRow_, 1, none).value(), 1, zeros, compute);
    for (auto [stage, value] : llvm::zip_equal(loop.stages, values)) keep(stage, value);
  }

  void emitVectors(const Schedule::Loop& loop) {
    const SmallVector<Shape> nests = frame_.refine(loop, loop.length);
    const int64_t width = vectorWidth(nests[1].back());
    const Index row = emitter_.unflatten(row_.value(), nests[0]);
    SmallVector<nn::ReduceOp> reductions = reductionsOf(loop);
    const auto iterate = [&](Value number, Carried totals) {
      return block_.onVector({emitter_, number}, nests[1], width, std::move(totals),
                             [&](const Index& column, Carried each) {
                               return frame_.emitStages(loop, row, column, std::move(each));
                             });
    };
    const Carried totals = emitter_.loop(
        member_.value(), select(hasRow_, emitter_.integer(loop.length / width), 0).value(),
        members_,
        llvm::map_to_vector(reductions, [&](auto op) { return frame_.identityOf(op, width); }),
        iterate);
    for (auto [reduction, lanes] : llvm::zip_equal(reductions, totals)) {
      const Lanes own = emitter_.combineLanes(reduction.getKind(), lanes);
      keep(reduction, finish(reduction, block_.combineThreads(reduction.getKind(), own, members_)));
    }
  }

  /// Last of all, since a scalar may replace an input that every member reads.
  void storeScalars() {
    if (scalars_.empty()) return;
    if (members_ > 1) block_.barrier();
    emitter_.when(hasRow_ & equal(member_, 0), [&] {
      const Index row = emitter_.bind(row_.value(), schedule_.rows);
      for (auto [stage, value] : scalars_) emitter_.store(stage, row, value);
    });
  }

  KernelFrame& frame_;
  ThreadBlock& block_;
  LaneEmitter& emitter_;
  const Schedule& schedule_;
  int64_t teams_ = 1;
  int64_t members_ = 1;
  Lanes member_;
  Lanes row_;
  Lanes hasRow_;
  SmallVector<std::pair<Value, Lanes>> scalars_;
};

}  // namespace

void emitRows(KernelFrame& frame, ThreadBlock& block) { RowKernel(frame, block).emit(); }

void emitColumns(KernelFrame& frame, ThreadBlock& block, nn::ReduceOp op) {
  // Threads lie along the kept elements, and in several layers that share out the reduced ones.
  LaneEmitter& emitter = frame.emitter();
  const int64_t count = reducedCount(op);
  const SmallVector<Shape> nests = frame.refine(frame.schedule().loops[0], count);
  const int64_t width = vectorWidth(nests[0].back());
  const int64_t vectors = elementsIn(nests[0]) / width;
  const int64_t layers = std::min(powerOfTwoFrom(ceilDiv(count, kVectorsPerThread)),
                                  ThreadBlock::kThreads / kLeastColumnThreads);
  const int64_t across = std::min(ThreadBlock::kThreads / layers, powerOfTwoFrom(vectors));
  block.setGrid(ceilDiv(vectors, across), across * layers, across * width * count);
  const auto [layer, place] = divide(block.thread(), across);
  const Lanes number = (block.block() * emitter.integer(across)) + place;
  const Lanes isInside = number < emitter.integer(vectors);
  const Lanes identity = frame.identityOf(op, width);
  const auto onKept = [&](Lanes condition, function_ref<void(const Index&)> body) {
    emitter.when(condition, [&] {
      block.onVector(number, nests[0], width, {}, [&](const Index& kept, const Carried&) {
        body(kept);
        return Carried();
      });
    });
  };
  const auto ownTotal = [&](const Index& kept) {
    const auto add = [&](Value step, const Carried& total) -> Carried {
      const Index along = emitter.unflatten(step, nests[1]);
      return {accumulate(op, total[0], stageElement(emitter, op, 1, kept, along))};
    };
    return emitter.loop(layer.value(), emitter.integer(count).value(), layers, {identity}, add)[0];
  };
  if (layers == 1) {
    return onKept(isInside,
                  [&](const Index& kept) { emitter.store(op, kept, finish(op, ownTotal(kept))); });
  }
  const SharedArray totals = block.share(identity.value().getType(), across * layers);
  onKept(isInside, [&](const Index& kept) { totals.write(block.thread(), ownTotal(kept)); });
  block.barrier();
  onKept(isInside & equal(layer, 0), [&](const Index& kept) {
    const auto add = [&](Value slot, const Carried& total) -> Carried {
      return {combine(op.getKind(), total[0], totals.read({emitter, slot}))};
    };
    const Lanes total = emitter.loop(place.value(), emitter.integer(across * layers).value(),
                                     across, {identity}, add)[0];
    emitter.store(op, kept, finish(op, total));
  });
}

}  // namespace meshwright::cuda
