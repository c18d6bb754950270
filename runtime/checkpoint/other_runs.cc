#include "runtime/checkpoint/other_runs.h"

#include <algorithm>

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

OtherRuns findOtherRuns(const std::string& folder, const SavingRun& run,
                        const program::Program& program) {
  std::vector<KeptCheckpoint> found = olderCheckpoints(folder);
  if (absl::StatusOr<Manifest> newest = readManifest(folder); newest.ok()) {
    found.push_back({manifestPath(folder), *std::move(newest)});
  }
  OtherRuns others;
  for (const auto& [path, manifest] : found) {
    others.newestGeneration = std::max(others.newestGeneration, manifest.generation);
    const bool isSameModel = isOfModel(manifest, program);
    const bool ledToThisRun =
        manifest.generation <= run.fromGeneration && manifest.steps <= run.fromStep;
    // A plain save replaces the newest, unless that is more than this run will have.
    const bool isSuperseded = run.keep == 0 && manifest.steps <= run.lastStep;
    if (isSameModel && (ledToThisRun || isSuperseded)) continue;
    others.hasOtherModel |= !isSameModel;
    others.stepsByGeneration[manifest.generation] = manifest.steps;
  }
  return others;
}

}  // namespace meshwright
