#include "runtime/debug/checker.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kComparing = "the comparison with one rank";
constexpr size_t kMostListed = 4;

absl::StatusOr<TensorSet> readAllState(Session& session) {
  TensorSet state;
  for (const auto& [name, index] : stateByName(session.program())) {
    MW_ASSIGN_OR_RETURN(state[name], session.readState(index));
  }
  return state;
}

std::string describe(std::span<const Difference> differences, int64_t step) {
  std::string text = absl::StrCat("step ", step, " differs from the program for one rank");
  for (const auto& [subject, detail] :
       differences.first(std::min(differences.size(), kMostListed))) {
    absl::StrAppend(&text, "\n  ", subject, ": ", detail);
  }
  if (differences.size() > kMostListed) {
    absl::StrAppend(&text, "\n  and ", differences.size() - kMostListed, " more");
  }
  return text;
}

}  // namespace

absl::Status Checker::loadReference() {
  MW_ASSIGN_OR_RETURN(reference_, Variant::load(source_, {.oneRank = true}));
  program::DataType coarsest = reference_->probes().coarsestFloat;
  // TF32 has float16's digits.
  const bool isOnGpu = session_.program().target().kind() == program::Target::CUDA;
  if (source_.backend.tf32 && isOnGpu && coarsest != program::BF16) coarsest = program::F16;
  tolerance_ = Tolerance::of(coarsest, slack_);
  hasLocalMap_ = reference_->probes().hasLocalMap;
  return absl::OkStatus();
}

absl::Status Checker::prepare() {
  ProcessGroup& processes = session_.processes();
  MW_RETURN_IF_ERROR(session_.checkStateIsWhole());
  MW_RETURN_IF_ERROR(withPrefix(
      processes.agree(processes.isFirst() ? loadReference() : absl::OkStatus(), kComparing),
      "cannot make the program for one rank: "));
  MW_ASSIGN_OR_RETURN(before_, readAllState(session_));
  return absl::OkStatus();
}

absl::StatusOr<StepResults> Checker::repeat(Variant& variant, StepKind kind) const {
  const program::Program& program = session_.program();
  const auto state = [&](int tensor) -> absl::StatusOr<HostTensor> {
    return before_.at(program.tensors(tensor).name());
  };
  return variant.step(kind, program, state, progress_);
}

// A difference is an AbortedError.
absl::Status Checker::compareWithReference(StepKind kind, const StepResults& found,
                                           const TensorSet& after) {
  const int64_t step = progress_.steps + 1;
  const absl::StatusOr<StepResults> expected = repeat(*reference_, kind);
  MW_RETURN_IF_ERROR(withPrefix(expected.status(), "in the program for one rank, "));
  MW_ASSIGN_OR_RETURN(const TensorSet state, readAllState(reference_->session()));
  const std::vector<Difference> differences =
      compareSteps(session_.program(), before_, {found.metrics, found.outputs, after},
                   {expected->metrics, expected->outputs, state}, tolerance_);
  if (!differences.empty()) return absl::AbortedError(describe(differences, step));
  const auto loss = expected->metrics.find("loss");
  if (loss == expected->metrics.end() || std::isfinite(loss->second)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the loss of step ", step, " is not finite on one rank either, which leaves ",
                   "nothing to compare; mend that first, or check fewer steps"));
}

// Empty if all agree. Only the first process gets an answer.
absl::StatusOr<std::string> Checker::findFirst(StepKind kind, Exposure exposure) const {
  StepResults found;
  {
    MW_ASSIGN_OR_RETURN(Variant planned, Variant::load(source_, {.exposure = exposure}));
    MW_ASSIGN_OR_RETURN(found, repeat(planned, kind));
  }
  if (!session_.processes().isFirst()) return "";
  MW_ASSIGN_OR_RETURN(Variant plain,
                      Variant::load(source_, {.oneRank = true, .exposure = exposure}));
  MW_ASSIGN_OR_RETURN(const StepResults expected, repeat(plain, kind));
  const std::optional<Difference> first =
      firstDifference(plain.probes(), exposure, found.outputs, expected.outputs, tolerance_);
  if (!first) return "";
  return absl::StrCat("the first value that differs is ", first->subject, "\n  ", first->detail);
}

std::string Checker::locate(StepKind kind) const {
  for (const Exposure exposure : {Exposure::kValues, Exposure::kGradients}) {
    if (exposure == Exposure::kGradients && (kind == StepKind::kEval || !session_.trains())) break;
    const absl::StatusOr<std::string> first = findFirst(kind, exposure);
    const std::string own = first.ok() ? *first
                                       : absl::StrCat("the values inside could not be compared: ",
                                                      first.status().message());
    const std::string answer = session_.processes().share(own, kComparing).value_or(own);
    if (!answer.empty()) return answer;
  }
  return "compiled afresh to show them, all values inside the model agree, so the first to differ "
         "is listed above; if a new compilation passes the check, this file was damaged or is "
         "another release's";
}

absl::Status Checker::step(StepKind kind, const Dataset& data, StepObserver observer) {
  ProcessGroup& processes = session_.processes();
  progress_ = session_.progress();
  MW_ASSIGN_OR_RETURN(const StepResults found, runOneStep(session_, kind, data, observer));
  MW_ASSIGN_OR_RETURN(TensorSet after, readAllState(session_));
  absl::Status verdict = processes.agree(
      processes.isFirst() ? compareWithReference(kind, found, after) : absl::OkStatus(),
      kComparing);
  if (absl::IsAborted(verdict)) {
    reference_.reset();
    return absl::AbortedError(absl::StrCat(verdict.message(), "\n", locate(kind)));
  }
  before_ = std::move(after);
  ++steps_;
  return verdict;
}

std::string Checker::summary() const {
  return absl::StrFormat(
      "%d step%s the program for one rank: the loss within %.2g, outputs within %.2g, and updates "
      "within %.2g%s",
      steps_, steps_ == 1 ? " matches" : "s match", tolerance_.losses, tolerance_.tensors,
      tolerance_.updates,
      hasLocalMap_ ? "; there, too, each local_map works on the pieces that this layout gives it"
                   : "");
}

}  // namespace meshwright
