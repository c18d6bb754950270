#include "tools/run/earlier_saves.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/checkpoint/folder.h"

namespace meshwright {
namespace {

bool isOfModel(const Manifest& manifest, const program::Program& program) {
  std::map<std::string_view, const program::Tensor*> byName;
  for (const program::Tensor& tensor : program.tensors()) {
    byName[tensor.name()] = &tensor;
    for (const std::string& alias : tensor.aliases()) byName[alias] = &tensor;
  }
  return std::ranges::all_of(manifest.tensors, [&](const Manifest::Tensor& saved) {
    const auto own = byName.find(saved.name);
    return saved.role != program::Tensor::PARAMETER ||
           (own != byName.end() && std::ranges::equal(saved.shape, own->second->shape()));
  });
}

}  // namespace

std::set<int64_t> spareOtherRuns(const SaveRequest& request, const program::Program& program) {
  std::vector<KeptCheckpoint> found = olderCheckpoints(request.folder);
  if (absl::StatusOr<Manifest> newest = readManifest(request.folder); newest.ok()) {
    found.push_back({manifestPath(request.folder), *std::move(newest)});
  }
  const absl::StatusOr<Manifest> resumed =
      request.resumed.empty() ? Manifest() : readManifest(request.resumed);
  std::set<int64_t> generations;
  std::set<int64_t> steps;
  bool hasOtherModel = false;
  for (const auto& [path, manifest] : found) {
    const bool isSameModel = isOfModel(manifest, program);
    const bool ledToThisRun = resumed.ok() && manifest.generation <= resumed->generation &&
                              manifest.steps <= resumed->steps;
    // A plain save replaces the newest, unless that is more than this run will have.
    const bool isSuperseded = request.keep == 0 && manifest.steps <= request.lastStep;
    if (isSameModel && (ledToThisRun || isSuperseded)) continue;
    hasOtherModel |= !isSameModel;
    generations.insert(manifest.generation);
    steps.insert(manifest.steps);
  }
  if (!steps.empty()) {
    absl::FPrintF(stderr,
                  "dist-run: note: '%s' holds step%s %s of another %s, which this run does not "
                  "carry on; it keeps them as checkpoint-STEP.json, and the folder's name will "
                  "mean its own last save\n",
                  request.folder, steps.size() > 1 ? "s" : "", absl::StrJoin(steps, ", "),
                  hasOtherModel ? "model" : "run");
  }
  return generations;
}

}  // namespace meshwright
