// Marks as few segments for recomputation as let every rank fit in its memory.
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/options.h"
#include "passes/rematerialize/fit_schedule.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/rematerialize/segments.h"
#include "passes/rematerialize/trial.h"
#include "passes/units.h"

namespace meshwright {
namespace {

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

  /// The most that a rank of each stage needs.
  Shape measure(ArrayRef<Pick> picks) {
    const auto trial = Trial::of(module_, [&](ModuleOp copy) { mark(*modelBody(copy), picks); });
    return llvm::map_to_vector(stages_, [&](const StageSegments& stage) {
      return trial ? trial->mostBytes(stage.mesh) : kUnknown;
    });
  }

  ModuleOp module_;
  double limit_;
  std::vector<StageSegments> stages_;
  std::vector<Pick> picks_;
};

}  // namespace

LogicalResult fitMemory(ModuleOp module) {
  const FailureOr<plan::Pipeline> pipeline = pipelineOf(module);
  if (failed(pipeline)) return failure();
  const bool picksSchedule = pipeline->schedule() == "auto" && pipeline->micro_batches() > 1;
  if (picksSchedule && pipeline->has_memory_gib() && !module->hasAttr(kMemoryAttr)) {
    module->setAttr(kMemoryAttr, Builder(module).getF64FloatAttr(pipeline->memory_gib()));
  }
  if (!module->hasAttr(kMemoryAttr)) return success();
  auto given = module->getAttrOfType<FloatAttr>(kMemoryAttr);
  if (!given || !(given.getValueAsDouble() > 0)) {
    return emitError(module.getLoc()) << kMemoryAttr << " must be a float above 0, such as 80.0";
  }
  if (failed(verifyShardings(module))) return failure();
  const double limit = given.getValueAsDouble() * kGib;
  if (picksSchedule) {
    if (fitSchedule(module, *pipeline, limit)) return success();
    // Left to itself, the scheduler would fill whatever recomputation frees.
    plan::Pipeline fixed = *pipeline;
    fixed.set_schedule("1f1b");
    setPipeline(module, fixed);
  }
  int64_t inFlight = pipeline->micro_batches();
  if (pipeline->schedule() != "fthenb") inFlight = std::min(inFlight, std::ssize(meshesOf(module)));
  std::vector<StageSegments> stages = findSegments(*modelBody(module), inFlight);
  if (!stages.empty()) Search(module, limit, std::move(stages)).run();
  if (picksSchedule) fitSchedule(module, *pipeline, limit);
  return success();
}

}  // namespace meshwright
