#include "tools/run/earlier_saves.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/checkpoint/claim.h"
#include "runtime/checkpoint/other_runs.h"

namespace meshwright {

std::shared_ptr<RunInFolder> spareOtherRuns(const SaveRequest& request,
                                            const program::Program& program) {
  const Manifest resumed =
      request.resumed.empty() ? Manifest() : readManifest(request.resumed).value_or(Manifest());
  auto run = std::make_shared<RunInFolder>();
  run->seen = request.seen;
  run->generation = resumed.generation;
  run->step = resumed.steps;
  const auto [steps, hasOtherModel] =
      findOtherRuns(request.folder, *run, request.keep, request.lastStep, program);
  if (!steps.empty()) {
    absl::FPrintF(stderr,
                  "dist-run: note: '%s' holds step%s %s of another %s, which this run does not "
                  "carry on; it keeps them as checkpoint-STEP.json, and the folder's name will "
                  "mean its own last save\n",
                  request.folder, steps.size() > 1 ? "s" : "", absl::StrJoin(steps, ", "),
                  hasOtherModel ? "model" : "run");
  }
  return run;
}

}  // namespace meshwright
