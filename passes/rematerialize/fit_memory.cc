// Marks as few segments for recomputation as let every rank fit in its memory. It measures each
// choice by lowering a copy of the module as far as the memory plan.
#include "dialects/exec/ops.h"
#include "passes/codegen/target.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/options.h"
#include "passes/registry.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/rematerialize/segments.h"

namespace meshwright {
namespace {

constexpr double kGib = 1 << 30;
constexpr size_t kMostChoicesTried = 3;
constexpr int64_t kUnknown = std::numeric_limits<int64_t>::max();

/// For one stage: the first `count` segments of one of its segmentations.
struct Pick {
  size_t choice = 0;
  size_t count = 0;
};

class Search {
 public:
  Search(ModuleOp module, double limit, std::vector<StageSegments> stages)
      : module_(module), limit_(limit), stages_(std::move(stages)), picks_(stages_.size()) {}

  // Stages have their own ranks, so one trial serves the search of each.
  void run() {
    Shape least = measure(picks_);
    if (llvm::all_of(least, [&](int64_t bytes) { return fits(bytes); })) return;
    for (size_t choice = 0; choice < kMostChoicesTried; ++choice) {
      std::vector<Pick> trial = picks_;
      for (auto [stage, pick, bytes] : llvm::zip_equal(stages_, trial, least)) {
        if (!fits(bytes) && choice < stage.choices.size()) {
          pick = {choice, stage.choices[choice].size()};
        }
      }
      const Shape measured = measure(trial);
      for (const size_t stage : llvm::seq(stages_.size())) {
        if (measured[stage] >= least[stage] && least[stage] != kUnknown) continue;
        picks_[stage] = trial[stage];
        least[stage] = measured[stage];
      }
      if (llvm::all_of(least, [&](int64_t bytes) { return fits(bytes); })) {
        bisect();
        break;
      }
    }
    mark(*modelBody(module_), picks_);
  }

 private:
  bool fits(int64_t bytes) const { return static_cast<double>(bytes) <= limit_; }

  /// From picks that fit, to the shortest that do.
  void bisect() {
    const std::vector<Pick> safe = picks_;
    std::vector<size_t> tooFew(picks_.size());
    for (bool isOpen = true; isOpen;) {
      isOpen = false;
      std::vector<Pick> trial = picks_;
      for (auto [pick, low] : llvm::zip_equal(trial, tooFew)) {
        if (pick.count <= low + 1) continue;
        pick.count = (pick.count + low) / 2;
        isOpen = true;
      }
      const Shape measured = isOpen ? measure(trial) : Shape();
      for (auto [pick, tried, low, bytes] : llvm::zip(picks_, trial, tooFew, measured)) {
        if (tried.count != pick.count) (fits(bytes) ? pick.count : low) = tried.count;
      }
    }
    // One stage's choice can move the schedule of another.
    if (stages_.size() > 1 &&
        !llvm::all_of(measure(picks_), [&](int64_t bytes) { return fits(bytes); })) {
      picks_ = safe;
    }
  }

  void mark(Block& body, ArrayRef<Pick> picks) const {
    const SmallVector<Operation*> ops = opsOf(body);
    Builder builder(module_);
    for (int64_t number = 0; auto [stage, pick] : llvm::zip_equal(stages_, picks)) {
      for (const Segment& segment : ArrayRef(stage.choices[pick.choice]).take_front(pick.count)) {
        const Attribute region = builder.getI64IntegerAttr(number++);
        for (const int64_t position : segment) {
          Operation* op = ops[position];
          if (factOf(op->getLoc(), kRecomputeFact)) continue;
          op->setLoc(withFact(op->getLoc(), kRecomputeFact, region));
        }
      }
    }
  }

  /// The most that a rank of each stage needs. The real lowering reports what fails here.
  Shape measure(ArrayRef<Pick> picks) {
    const OwningOpRef<ModuleOp> copy = module_.clone();
    mark(*modelBody(*copy), picks);
    const ScopedDiagnosticHandler quiet(module_.getContext(),
                                        [](Diagnostic&) { return success(); });
    if (failed(runPassesAfter(*copy, "fit-memory", "plan-memory", isForCuda(module_)))) {
      return Shape(stages_.size(), kUnknown);
    }
    Shape most(stages_.size());
    for (auto ranks : copy.get().getOps<exec::RankClassOp>()) {
      for (auto [stage, bytes] : llvm::zip_equal(stages_, most)) {
        if (!stage.mesh.getCoordinatesOf(ranks.getRanks()[0])) continue;
        bytes = std::max(bytes, static_cast<int64_t>(ranks.getArenaBytes().value_or(0)));
      }
    }
    return most;
  }

  ModuleOp module_;
  double limit_;
  std::vector<StageSegments> stages_;
  std::vector<Pick> picks_;
};

}  // namespace

LogicalResult fitMemory(ModuleOp module) {
  const Attribute given = module->getAttr(kMemoryAttr);
  if (!given) return success();
  auto limit = dyn_cast<FloatAttr>(given);
  if (!limit || !(limit.getValueAsDouble() > 0)) {
    return emitError(module.getLoc()) << kMemoryAttr << " must be a float above 0, such as 80.0";
  }
  const FailureOr<plan::Pipeline> pipeline = pipelineOf(module);
  if (failed(pipeline) || failed(verifyShardings(module))) return failure();
  int64_t inFlight = pipeline->micro_batches();
  if (pipeline->schedule() != "fthenb") inFlight = std::min(inFlight, std::ssize(meshesOf(module)));
  std::vector<StageSegments> stages = findSegments(*modelBody(module), inFlight);
  if (!stages.empty()) Search(module, limit.getValueAsDouble() * kGib, std::move(stages)).run();
  return success();
}

}  // namespace meshwright
