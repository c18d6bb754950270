#include "tools/run/held_out.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/same_inputs.h"

namespace meshwright {
namespace {

bool evaluatesAMetric(const Session& session) {
  const program::Program& program = session.program();
  for (const program::RankClass& rankClass : program.rank_classes()) {
    for (const program::RankClass::Placement& placement : rankClass.placements()) {
      if (program.tensors(placement.tensor()).role() == program::Tensor::METRIC &&
          (placement.written_by_eval() || !session.trains())) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<HeldOutRequest> HeldOutRequest::parse(const CommandLine& line) {
  constexpr int64_t kMost = 1'000'000'000'000;
  HeldOutRequest request{.paths = line.texts("--eval-data")};
  MW_ASSIGN_OR_RETURN(request.every, line.integer("--eval-every", 0, 1, kMost));
  MW_ASSIGN_OR_RETURN(request.batches, line.integer("--eval-steps", 0, 1, kMost));
  for (const char* flag : {"--eval-every", "--eval-steps"}) {
    if (line.has(flag) && request.paths.empty()) {
      return invalidInput(flag, " needs held-out data; add --eval-data FILE");
    }
  }
  return request;
}

absl::StatusOr<HeldOut> HeldOut::bind(const HeldOutRequest& request, Session& session) {
  if (!evaluatesAMetric(session)) {
    return invalidInput("the program has no loss to evaluate on --eval-data; add ",
                        R"(loss { output: "NAME" } to its plan)");
  }
  const absl::StatusOr<std::vector<TensorFile>> files = readDataFiles(request.paths);
  MW_RETURN_IF_ERROR(withPrefix(files.status(), "--eval-data: "));
  MW_RETURN_IF_ERROR(checkSameData("--eval-data", *files, session.program(), session.processes()));
  // Wrapping around would count some rows twice.
  absl::StatusOr<Dataset> data =
      Dataset::bind(session.program(), *files, {.lastBatch = DataOptions::LastBatch::kDrop});
  MW_RETURN_IF_ERROR(withPrefix(data.status(), "--eval-data: "));
  HeldOut heldOut;
  heldOut.data_ = *std::move(data);
  const int64_t all = heldOut.data_.wholeBatches();
  heldOut.batches_ = request.batches > 0 ? std::min(request.batches, all) : all;
  if (heldOut.batches_ == all && heldOut.data_.leftoverRows() > 0 &&
      session.processes().isFirst()) {
    absl::FPrintF(
        stderr, "dist-run: note: the last %d rows of --eval-data fill no batch, and are left out\n",
        heldOut.data_.leftoverRows());
  }
  return heldOut;
}

absl::StatusOr<std::map<std::string, double>> HeldOut::evaluate(Session& session,
                                                                StepObserver observer) const {
  const Progress progress = session.progress();
  std::map<std::string, double> means;
  session.setProgress({});
  const absl::Status status =
      session.run(StepKind::kEval, batches_, data_, [&](const StepReport& report) {
        for (const Metric& metric : report.metrics) {
          means[absl::StrCat("eval_", metric.name)] += metric.value;
        }
        return observer(report);
      });
  session.setProgress(progress);
  MW_RETURN_IF_ERROR(withPrefix(
      status, absl::StrCat("while evaluating --eval-data after step ", progress.steps, ": ")));
  for (auto& [name, mean] : means) mean /= static_cast<double>(batches_);
  return means;
}

}  // namespace meshwright
