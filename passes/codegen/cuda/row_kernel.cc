// Kernels that reduce rows. Every total has a fixed order, so results repeat bit for bit.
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
/// A row this long is read again from the L2 cache, so few of them should be under way at once.
constexpr int64_t kLongRow = 1 << 14;
constexpr int64_t kLongRowThreads = 1024;

bool hasLongRows(const Schedule& schedule) {
  return llvm::count_if(schedule.loops, [](auto& loop) { return loop.length >= kLongRow; }) > 1;
}

/// A team of threads takes a row or a band of rows, and a block holds several teams.
class RowKernel {
 public:
  RowKernel(KernelFrame& frame, ThreadBlock& block)
      : frame_(frame),
        block_(block),
        emitter_(frame.emitter()),
        schedule_(frame.schedule()),
        bands_(schedule_.rows / schedule_.bandRows),
        scratch_(frame.scratchStages()) {}

  void emit() {
    chooseTeams();
    std::tie(team_, member_) = divide(block_.thread(), members_);
    band_ = (block_.block() * emitter_.integer(teams_)) + team_;
    // Teams past the last row skip all work, but still reach every barrier and shuffle.
    hasRow_ = band_ < emitter_.integer(bands_);
    if (schedule_.bandRows == 1) return emitRow(band_);
    Carried identities;
    forBandTotals([&](nn::ReduceOp op, const Walk& walk, int64_t /*turn*/) {
      identities.push_back(frame_.identityOf(op, walk.width));
    });
    const auto addRow = [&](Value within, Carried totals) {
      bandTotals_ = std::move(totals);
      emitRow((band_ * emitter_.integer(schedule_.bandRows)) + Lanes(emitter_, within));
      // The next row writes the same shared memory.
      if (members_ > ThreadBlock::kWarp || !scratch_.empty()) block_.barrier();
      return bandTotals_;
    };
    storeBandTotals(emitter_.loop(emitter_.integer(0).value(),
                                  emitter_.integer(schedule_.bandRows).value(), 1, identities,
                                  addRow));
  }

 private:
  /// How a loop is cut into vectors.
  struct Walk {
    SmallVector<Shape> nests;
    int64_t width;
    int64_t vectors;
  };

  void chooseTeams() {
    int64_t vectors = 1;
    int64_t cost = 0;
    for (const Schedule::Loop& loop : schedule_.loops) {
      const SmallVector<Shape> nests = frame_.refine(loop, loop.length);
      // Sums are in float64, and eight lanes of those would take too many registers.
      const bool sums = llvm::any_of(
          reductionsOf(loop), [](nn::ReduceOp op) { return op.getKind() == nn::Reduction::Sum; });
      const int64_t width =
          sums || schedule_.bandRows > 1
              ? vectorWidth(nests[1].back())
              : vectorWidth(nests[1].back(), elementBytesOf(frame_, schedule_.rows * loop.length));
      walks_.push_back({nests, width, loop.length / width});
      vectors = std::max(vectors, walks_.back().vectors);
      cost += loop.length * schedule_.bandRows;
    }
    const int64_t sparing = std::max(ThreadBlock::kWarp, ceilDiv(vectors, kVectorsPerThread));
    members_ = powerOfTwoFrom(
        std::min({vectors, ThreadBlock::kThreads, schedule_.rows < kManyRows ? vectors : sparing}));
    if (hasLongRows(schedule_)) {
      members_ = kLongRowThreads;
    } else if (schedule_.bandRows > 1 && vectors > ThreadBlock::kWarp) {
      // Each vector of a thread has totals of its own, so there should be few.
      const int64_t turns = ceilDiv(vectors, ThreadBlock::kThreads);
      members_ = ceilDiv(vectors, turns * ThreadBlock::kWarp) * ThreadBlock::kWarp;
    }
    int64_t scratch = 1;
    for (const Value stage : scratch_) scratch += bytesIn(stage) / schedule_.rows;
    const auto fitting = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::max<int64_t>(1, Schedule::kMostScratchBytes / scratch)));
    teams_ = std::clamp<int64_t>(ThreadBlock::kThreads / members_, 1, fitting);
    if (!block_.prefersFullBlocks()) teams_ = std::min(teams_, powerOfTwoFrom(bands_));
    members_ = std::max(members_, ThreadBlock::kWarp / teams_);
    block_.setGrid(ceilDiv(bands_, teams_), teams_ * members_, teams_ * cost);
  }

  void emitRow(Lanes row) {
    row_ = row;
    for (const Value stage : scratch_) {
      const Type element = typeOf(stage).getElementType();
      const int64_t length = rowLength(stage, schedule_.rows);
      frame_.placeRow(stage, block_.share(element, teams_ * length).pointer(), row_ - team_);
    }
    for (auto [loop, walk] : llvm::zip_equal(schedule_.loops, walks_)) {
      if (members_ > 1 && needsBarrierBefore(loop)) block_.barrier();
      if (loop.length == 1) {
        emitScalars(loop, walk);
      } else {
        emitVectors(loop, walk);
      }
    }
    storeScalars();
  }

  /// In the order of `bandTotals_`. A thread takes one vector of a row in each turn.
  void forBandTotals(function_ref<void(nn::ReduceOp, const Walk&, int64_t turn)> body) {
    for (auto [loop, walk] : llvm::zip_equal(schedule_.loops, walks_)) {
      for (const int64_t turn : llvm::seq(ceilDiv(walk.vectors, members_))) {
        for (const nn::ReduceOp op : reductionsOf(loop)) {
          if (sumsBands(op)) body(op, walk, turn);
        }
      }
    }
  }

  bool sumsBands(nn::ReduceOp op) const { return schedule_.sumsBands(op); }

  void storeBandTotals(const Carried& totals) {
    const Lanes* total = totals.begin();
    forBandTotals([&](nn::ReduceOp op, const Walk& walk, int64_t turn) {
      const Lanes number = member_ + emitter_.integer(turn * members_);
      emitter_.when(hasRow_ & (number < emitter_.integer(walk.vectors)), [&] {
        const Index first = emitter_.bind(band_.value(), bands_) * schedule_.lengthOf(op);
        block_.onVector(number, walk.nests[1], walk.width, {},
                        [&](const Index& column, const Carried&) {
                          emitter_.store(op, first + column, finish(op, *total));
                          return Carried();
                        });
      });
      ++total;
    });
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
  void emitScalars(const Schedule::Loop& loop, const Walk& walk) {
    const auto compute = [&](Value /*once*/, const Carried&) {
      const Index row = emitter_.unflatten(row_.value(), walk.nests[0]);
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

  void emitVectors(const Schedule::Loop& loop, const Walk& walk) {
    const Index row = emitter_.unflatten(row_.value(), walk.nests[0]);
    SmallVector<nn::ReduceOp> reductions = reductionsOf(loop);
    Carried totals =
        llvm::map_to_vector(reductions, [&](auto op) { return frame_.identityOf(op, walk.width); });
    const auto visit = [&](int64_t begin, int64_t end) {
      const auto iterate = [&](Value number, Carried before) {
        return block_.onVector({emitter_, number}, walk.nests[1], walk.width, std::move(before),
                               [&](const Index& column, Carried each) {
                                 return frame_.emitStages(loop, row, column, std::move(each));
                               });
      };
      totals = emitter_.loop((member_ + emitter_.integer(begin)).value(),
                             select(hasRow_, emitter_.integer(end), 0).value(), members_, totals,
                             iterate);
    };
    const auto swapBandTotals = [&](size_t next) {
      for (auto [op, total] : llvm::zip_equal(reductions, totals)) {
        if (sumsBands(op)) std::swap(total, bandTotals_[next++]);
      }
      return next;
    };
    const bool takesTurns = llvm::any_of(reductions, [&](auto op) { return sumsBands(op); });
    const int64_t step = takesTurns ? members_ : walk.vectors;
    for (int64_t begin = 0; begin < walk.vectors; begin += step) {
      swapBandTotals(nextBandTotal_);
      visit(begin, std::min(begin + step, walk.vectors));
      nextBandTotal_ = swapBandTotals(nextBandTotal_);
    }
    for (auto [reduction, lanes] : llvm::zip_equal(reductions, totals)) {
      if (sumsBands(reduction)) continue;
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
  const int64_t bands_;
  const SmallVector<Value> scratch_;
  SmallVector<Walk> walks_;  // By loop.
  int64_t teams_ = 1;
  int64_t members_ = 1;
  Lanes team_;
  Lanes member_;
  Lanes band_;
  Carried bandTotals_;
  size_t nextBandTotal_ = 0;
  Lanes row_;
  Lanes hasRow_;
  SmallVector<std::pair<Value, Lanes>> scalars_;
};

}  // namespace

void emitRows(KernelFrame& frame, ThreadBlock& block) { RowKernel(frame, block).emit(); }

bool suitsFullBlocks(const Schedule& schedule) {
  return schedule.kind != Schedule::Kind::Rows ||
         (schedule.bandRows == 1 && !hasLongRows(schedule));
}

}  // namespace meshwright::cuda
