#include "frontend/onnx/device_specs.h"

#include "dialects/dist/attrs.h"
#include "frontend/onnx/metadata.h"
#include "llvm/Support/MathExtras.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

constexpr int64_t kMostDevices = dist::kMaxRanks;
constexpr std::string_view kRemedy = "; correct the model's device annotations, or remove them";

absl::Status readCuts(const onnx::ShardingSpecProto& spec, Placement& placement) {
  int64_t total = 1;
  for (const onnx::ShardedDimProto& dim : spec.sharded_dim()) {
    for (const onnx::SimpleShardedDimProto& factor : dim.simple_sharding()) {
      if (factor.num_shards() < 1 || factor.num_shards() > kMostDevices / total) {
        return invalidInput("has ", factor.num_shards(), " shards along axis ", dim.axis());
      }
      total *= factor.num_shards();
      placement.cuts.push_back({dim.axis(), factor.dim_value(), factor.num_shards()});
    }
  }
  if (total == spec.device_size() || total == 1) return absl::OkStatus();
  return invalidInput("has ", total, " shards, but lists devices for ", spec.device_size());
}

absl::StatusOr<Placement> readPlacement(const onnx::NodeProto& node,
                                        const onnx::ShardingSpecProto& spec, int64_t devices) {
  Placement placement{spec.tensor_name()};
  if (placement.tensor.empty() || (!llvm::is_contained(node.input(), placement.tensor) &&
                                   !llvm::is_contained(node.output(), placement.tensor))) {
    return invalidInput("is for no input or output of that node");
  }
  MW_RETURN_IF_ERROR(readCuts(spec, placement));
  const bool isWhole = llvm::all_of(placement.cuts, [](auto cut) { return cut.shards == 1; });
  int64_t listed = 0;
  for (const int64_t entry : spec.device()) {
    const auto& groups = spec.index_to_device_group_map();
    const auto group = llvm::find_if(groups, [&](auto& each) { return each.key() == entry; });
    const Shape holders =
        group == groups.end() ? Shape{entry} : Shape(group->value().begin(), group->value().end());
    if (holders.empty()) return invalidInput("has the empty device group ", entry);
    listed += std::ssize(holders);
    if (listed > kMostDevices) {
      return invalidInput("lists more than the limit of ", kMostDevices, " devices");
    }
    for (const int64_t device : holders) {
      if (device >= 0 && device < devices) continue;
      return invalidInput("names device ", device, ", but the configuration has ", devices);
    }
    if (!isWhole || placement.holders.empty()) placement.holders.emplace_back();
    placement.holders.back().append(holders);
  }
  return placement;
}

absl::StatusOr<const onnx::DeviceConfigurationProto*> chooseConfiguration(
    const onnx::ModelProto& model, int64_t wantedDevices) {
  const onnx::DeviceConfigurationProto* chosen = nullptr;
  for (const onnx::NodeProto& node : model.graph().node()) {
    for (const onnx::NodeDeviceConfigurationProto& use : node.device_configurations()) {
      const auto named = llvm::find_if(
          model.configuration(), [&](auto& each) { return each.name() == use.configuration_id(); });
      if (named == model.configuration().end()) {
        return invalidInput(Origin(node).describe(), " uses the device configuration '",
                            use.configuration_id(), "', which the model lacks", kRemedy);
      }
      const auto rank = [&](const onnx::DeviceConfigurationProto* each) {
        return std::pair(each->num_devices() != wantedDevices,
                         llvm::find_if(model.configuration(), [&](auto& c) { return &c == each; }) -
                             model.configuration().begin());
      };
      if (!chosen || rank(&*named) < rank(chosen)) chosen = &*named;
    }
  }
  if (!chosen || (chosen->num_devices() >= 1 && chosen->num_devices() <= kMostDevices))
    return chosen;
  return invalidInput("the device configuration '", chosen->name(), "' has ", chosen->num_devices(),
                      " devices, not 1 to ", kMostDevices, kRemedy);
}

}  // namespace

Shape Placement::devices() const {
  Shape all;
  for (const Shape& some : holders) all.append(some);
  llvm::sort(all);
  all.erase(llvm::unique(all), all.end());
  return all;
}

absl::StatusOr<DeviceConfiguration> readDeviceConfiguration(const onnx::ModelProto& model,
                                                            int64_t wantedDevices) {
  MW_ASSIGN_OR_RETURN(const auto* chosen, chooseConfiguration(model, wantedDevices));
  if (!chosen) return DeviceConfiguration();
  DeviceConfiguration configuration{chosen->name(), chosen->num_devices()};
  for (const onnx::NodeProto& node : model.graph().node()) {
    for (const onnx::NodeDeviceConfigurationProto& use : node.device_configurations()) {
      if (use.configuration_id() != configuration.name) continue;
      NodeDevices& placed = configuration.nodes.emplace_back(&node);
      if (use.has_pipeline_stage()) placed.stage = use.pipeline_stage();
      for (const onnx::ShardingSpecProto& spec : use.sharding_spec()) {
        absl::StatusOr<Placement> placement = readPlacement(node, spec, configuration.devices);
        if (!placement.ok()) {
          return invalidInput(Origin(node).describe(), ": its sharding of '", spec.tensor_name(),
                              "' ", placement.status().message(), kRemedy);
        }
        if (!placement->holders.empty()) placed.placements.push_back(std::move(*placement));
      }
    }
  }
  return configuration;
}

}  // namespace meshwright::onnx_import
