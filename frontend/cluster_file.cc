#include "frontend/cluster_file.h"

#include <filesystem>

#include "dialects/limits.h"
#include "frontend/calibration/calibrate.h"
#include "frontend/import/bounded_file.h"
#include "frontend/plan/typed_file.h"
#include "passes/planner/cluster/description.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> builtInNames() {
  std::vector<std::string> names = planner::presetNames();
  names.emplace_back(planner::kLocalCluster);
  return names;
}

bool isBuiltIn(StringRef name) { return llvm::is_contained(builtInNames(), name.lower()); }

FailureOr<plan::Cluster> builtInCluster(StringRef name, Location place) {
  if (auto preset = planner::presetCluster(name.lower())) return *preset;
  const absl::StatusOr<plan::Cluster> local = planner::localCluster();
  if (local.ok()) return *local;
  return emitError(place) << "cannot measure this machine: " << local.status().message()
                          << "; name a preset or a file as the cluster";
}

FailureOr<plan::Cluster> readCluster(const std::string& path, Location namedAt) {
  // A plan may name any path, and a pipe could hold the compiler up.
  if (std::error_code error; fs::is_other(path, error)) {
    return emitError(namedAt) << "the cluster '" << path << "' is a pipe or a device; name a file";
  }
  const auto contents = openBounded(path, limits::kMostSettingsBytes, "it is no cluster");
  if (!contents.ok()) {
    return emitError(namedAt) << "'" << fs::path(path).filename().string() << "' is not one of the "
                              << "clusters " << formatNames(builtInNames()) << ", and "
                              << contents.status().message() << "; name one of those or a file";
  }
  plan::Cluster given;
  TypedFile file(*namedAt.getContext(), path, {"cluster", "docs/predictions.md"});
  if (failed(file.parse(asText((*contents)->bytes()), given))) return failure();
  const auto placeOf = [&](StringRef field) { return file.locate(*given.GetDescriptor(), field); };
  if (given.has_version() && given.version() != planner::kClusterVersion) {
    return emitError(placeOf("version"))
           << "this cluster has version " << given.version()
           << ", and this Meshwright reads version " << planner::kClusterVersion
           << "; correct the number, or use a newer Meshwright";
  }
  FailureOr<plan::Cluster> base = plan::Cluster();
  if (given.has_base() && !isBuiltIn(given.base())) {
    return emitError(placeOf("base")) << "there is no preset '" << given.base() << "'"
                                      << suggestNames(given.base(), builtInNames());
  }
  if (given.has_base()) base = builtInCluster(given.base(), placeOf("base"));
  if (failed(base)) return failure();
  base->set_version(planner::kClusterVersion);
  base->set_name(fs::path(path).stem().string());
  plan::Cluster cluster = planner::derivedCluster(*base, given);
  if (const auto fault = planner::findFault(cluster)) {
    return emitError(placeOf(fault->field), fault->message);
  }
  constexpr double kMostPlausibleGib = 1 << 14;
  if (given.device().memory_gib() > kMostPlausibleGib) {
    emitWarning(placeOf("device"))
        << "memory_gib is " << llvm::formatv("{0:F0}", given.device().memory_gib())
        << ", which no device has; give it in GiB, such as 80";
  }
  return cluster;
}

/// Only CPUs are measured. A GPU is taken to be an H100, unless the driver says A100.
std::string presetOfLocalGpu() {
  std::error_code ignored;
  for (const auto& gpu : fs::directory_iterator("/proc/driver/nvidia/gpus", ignored)) {
    if (StringRef(readFile(gpu.path() / "information").value_or("")).contains("A100"))
      return "a100";
  }
  return "h100";
}

}  // namespace

std::string resolveCluster(const std::string& name, const std::string& folder) {
  if (name.empty() || isBuiltIn(name)) return StringRef(name).lower();
  std::error_code error;
  const fs::path path = fs::absolute(fs::path(folder) / name, error);
  return error ? name : path.string();
}

FailureOr<plan::Cluster> clusterOf(MLIRContext& context, const PlanFile& plan, bool forCuda) {
  std::string name = plan.message().cluster();
  const Location place = name.empty() ? UnknownLoc::get(&context) : plan.locate("cluster");
  if (const char* usual = std::getenv("MESHWRIGHT_CLUSTER"); usual != nullptr && name.empty()) {
    name = usual;
  }
  if (name.empty()) name = forCuda ? presetOfLocalGpu() : planner::kLocalCluster;
  return isBuiltIn(name) ? builtInCluster(name, place) : readCluster(name, place);
}

LogicalResult checkCluster(MLIRContext& context, const PlanFile& plan) {
  const std::string& name = plan.message().cluster();
  return success(name.empty() || isBuiltIn(name) || succeeded(clusterOf(context, plan, false)));
}

}  // namespace meshwright
