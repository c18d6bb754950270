#include "runtime/checkpoint/other_runs.h"

#include <algorithm>
#include <map>
#include <utility>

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

OtherRuns findOtherRuns(const std::string& folder, RunInFolder& run, int64_t keep, int64_t lastStep,
                        const program::Program& program) {
  if (!run.seen) run.seen = FolderMark::of(folder);
  const std::set<int64_t> known = std::exchange(run.spared, {});
  run.unrelated.clear();
  OtherRuns others;
  for (const auto& [path, manifest] : allCheckpoints(folder)) {
    const bool isSameModel = isOfModel(manifest, program);
    const bool ledToThisRun = manifest.generation <= run.generation && manifest.steps <= run.step &&
                              !isNotedAsUnrelated(folder, run.generation, manifest.generation);
    if (!ledToThisRun) run.unrelated.insert(manifest.generation);
    // A plain save replaces the newest, unless that is more than this run will have.
    const bool isSuperseded = keep == 0 && manifest.steps <= lastStep;
    if (isSameModel && (ledToThisRun || isSuperseded)) continue;
    run.spared.insert(manifest.generation);
    if (known.contains(manifest.generation)) continue;
    others.hasOtherModel |= !isSameModel;
    others.steps.insert(manifest.steps);
  }
  return others;
}

}  // namespace meshwright
