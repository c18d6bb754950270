#include "runtime/debug/non_finite.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "runtime/debug/comparison.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using Kind = Probe::Kind;

// Where each value of one step that is not finite has that from. Only paths along which every value
// is so count, and so a mask's -inf that a softmax has turned into 0 is never blamed.
class Diagnosis {
 public:
  Diagnosis(const ProbeList& list, const TensorSet& outputs) : probes_(list.probes) {
    for (size_t index = 0; index < probes_.size(); ++index) {
      // There are several if each micro-batch has a loss of its own.
      double worst = 0;
      for (double code : numbersOf(outputs.at(probeName(index)))) worst = std::max(worst, code);
      health_.push_back(static_cast<Health>(worst));
      trails_.push_back(trailTo(static_cast<int>(index)));
    }
  }

  bool isFinite(int probe) const { return health_[probe] == Health::kFinite; }
  int originOf(int probe) const { return trails_[probe].origin; }

  std::string_view symptom(int probe) const {
    if (health_[probe] == Health::kNan) return "NaN";
    return health_[probe] == Health::kInfinity ? "inf" : "-inf";
  }

  std::string explain(int probe) const {
    const auto [origin, firstNan] = trails_[probe];
    const Probe& first = probes_[origin];
    std::string text =
        first.kind == Kind::kOp
            ? absl::StrCat("  the first op to give ", symptom(origin), " is ", first.text, "\n")
            : absl::StrCat("  ", first.text, " holds ", symptom(origin), "\n");
    if (firstNan >= 0 && firstNan != origin) {
      absl::StrAppend(&text, "  the first op to make NaN of that is ", probes_[firstNan].text,
                      "\n");
    }
    return text;
  }

 private:
  struct Trail {
    int origin = -1;
    int firstNan = -1;
  };

  // A NaN outranks an infinity. An infinity that overflowed outranks -inf that is given, as in
  // masks.
  auto suspicion(int probe) const {
    const int origin = originOf(probe);
    const bool mayBeMask = health_[origin] == Health::kMinusInfinity;
    return std::tuple(health_[probe] == Health::kNan, !mayBeMask, probes_[origin].kind == Kind::kOp,
                      -origin);
  }

  Trail trailTo(int probe) const {
    if (isFinite(probe)) return {};
    const bool isNan = health_[probe] == Health::kNan;
    std::optional<int> cause;
    for (int read : probes_[probe].reads) {
      if (isFinite(read) || (!isNan && health_[read] == Health::kNan)) continue;
      if (!cause || suspicion(read) > suspicion(*cause)) cause = read;
    }
    Trail trail = cause ? trails_[*cause] : Trail{.origin = probe};
    if (isNan && trail.firstNan < 0) trail.firstNan = probe;
    return trail;
  }

  const std::vector<Probe>& probes_;
  std::vector<Health> health_;
  std::vector<Trail> trails_;
};

// How the step of that number left a parameter or a buffer with values that are not finite.
std::string explainUpdate(const ProbeList& list, const Diagnosis& earlier, int state,
                          int64_t step) {
  const auto update = list.updates.find(state);
  if (!earlier.isFinite(state) || update == list.updates.end()) {
    return absl::StrCat("  it did so before step ", step, " too\n");
  }
  if (!earlier.isFinite(update->second)) {
    return absl::StrCat("step ", step, " made it so, with ", earlier.symptom(update->second),
                        " in its gradient or its new value:\n", earlier.explain(update->second));
  }
  // Clipping passes one gradient's NaN on to all.
  for (const auto& [other, gradient] : list.updates) {
    if (earlier.isFinite(gradient)) continue;
    return absl::StrCat("step ", step, " made it so, with ", earlier.symptom(gradient),
                        " in the update of ", list.probes[other].text, ":\n",
                        earlier.explain(gradient));
  }
  return absl::StrCat("the optimizer made it so in step ", step,
                      ", from finite gradients; try a lower learning rate, or clip_norm\n");
}

std::string explain(const ProbeList& list, const StepResults& results,
                    const std::optional<StepResults>& before, int64_t step) {
  const Diagnosis present(list, results.outputs);
  if (present.isFinite(list.loss)) {
    return absl::StrCat("the loss of step ", step, " is finite in this run\n");
  }
  std::string text = absl::StrCat("the loss of step ", step, " is ", present.symptom(list.loss),
                                  ":\n", present.explain(list.loss));
  const int origin = present.originOf(list.loss);
  if (list.probes[origin].kind != Kind::kState) return text;
  if (!before) return text + "  it did so when the run began\n";
  return text + explainUpdate(list, Diagnosis(list, before->outputs), origin, step - 1);
}

}  // namespace

absl::StatusOr<std::string> explainNonFiniteLoss(Session& session, const VariantSource& source,
                                                 StepKind kind, const Dataset& data, int64_t step) {
  const int64_t ahead = step - 1 - session.progress().steps;
  if (ahead < 0) {
    return invalidInput("the state is that after step ", session.progress().steps, ", so step ",
                        step, " cannot be taken again; load an earlier checkpoint, or none");
  }
  MW_ASSIGN_OR_RETURN(Variant variant, Variant::load(source, {.exposure = Exposure::kHealth}));
  if (variant.probes().loss < 0) {
    return invalidInput(R"(the program has no loss; add loss { output: "NAME" } to its plan)");
  }
  const auto state = [&](int tensor) { return session.readState(tensor); };
  const auto quiet = [](const StepReport&) { return absl::OkStatus(); };
  Progress progress = session.progress();
  std::optional<StepResults> before;
  if (kind == StepKind::kTrain && session.trains() && ahead > 0) {
    MW_RETURN_IF_ERROR(session.run(kind, ahead - 1, data, quiet));
    MW_ASSIGN_OR_RETURN(before, variant.step(kind, session.program(), state, session.progress()));
    MW_RETURN_IF_ERROR(session.run(kind, 1, data, quiet));
  }
  progress.steps += ahead;
  progress.dataPosition += ahead;
  MW_ASSIGN_OR_RETURN(const StepResults results,
                      variant.step(kind, session.program(), state, progress));
  return session.processes().isFirst() ? explain(variant.probes(), results, before, step) : "";
}

}  // namespace meshwright
