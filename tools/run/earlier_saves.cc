#include "tools/run/earlier_saves.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/other_runs.h"

namespace meshwright {

std::set<int64_t> spareOtherRuns(const SaveRequest& request, const program::Program& program) {
  const Manifest resumed =
      request.resumed.empty() ? Manifest() : readManifest(request.resumed).value_or(Manifest());
  const OtherRuns others = findOtherRuns(
      request.folder, {resumed.generation, resumed.steps, request.keep, request.lastStep}, program);
  std::set<int64_t> generations;
  std::set<int64_t> steps;
  for (const auto& [generation, step] : others.stepsByGeneration) {
    generations.insert(generation);
    steps.insert(step);
  }
  if (!steps.empty()) {
    absl::FPrintF(stderr,
                  "dist-run: note: '%s' holds step%s %s of another %s, which this run does not "
                  "carry on; it keeps them as checkpoint-STEP.json, and the folder's name will "
                  "mean its own last save\n",
                  request.folder, steps.size() > 1 ? "s" : "", absl::StrJoin(steps, ", "),
                  others.hasOtherModel ? "model" : "run");
  }
  return generations;
}

}  // namespace meshwright
