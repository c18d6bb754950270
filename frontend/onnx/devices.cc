#include "frontend/onnx/devices.h"

#include "frontend/onnx/metadata.h"
#include "mlir/AsmParser/AsmParser.h"
#include "passes/locations.h"
#include "passes/pipeline/options.h"
#include "runtime/support/errors.h"

namespace meshwright::onnx_import {
namespace {

/// Null, and `fault` says why, if `text` is no such attribute.
template <typename Attr>
Attr parseQuietly(const std::string& text, MLIRContext* context, std::string& fault) {
  const ScopedDiagnosticHandler capture(context, [&](Diagnostic& error) { fault = error.str(); });
  return dyn_cast_if_present<Attr>(parseAttribute(text, context));
}

DeviceMesh plannedDevices(dist::MeshAttr mesh, const PlannedMesh& planned,
                          const DeviceConfiguration& configuration) {
  const auto* named = llvm::find(mesh.getNames(), planned.stageAxis);
  if (named != mesh.getNames().end())
    return {mesh, static_cast<int>(named - mesh.getNames().begin())};
  const DeviceMesh staged = withStageAxis(mesh, configuration);
  SmallVector<StringRef> words;
  for (const std::string& spec : planned.specs) llvm::SplitString(spec, words, " \t,*(){}:");
  const bool isTaken =
      staged.stageAxis && llvm::is_contained(words, mesh.getNames()[*staged.stageAxis].getValue());
  return isTaken ? DeviceMesh{mesh} : staged;
}

}  // namespace

FailureOr<Devices> Devices::read(const ModelFile& file, const PlannedMesh& planned,
                                 ModuleOp module) {
  MLIRContext* context = module.getContext();
  const bool isPlanned = !StringRef(planned.mesh).trim().empty();
  std::string fault;
  const auto mesh =
      isPlanned ? parseQuietly<dist::MeshAttr>("#dist.mesh<" + planned.mesh + ">", context, fault)
                : nullptr;
  absl::StatusOr<DeviceConfiguration> found =
      readDeviceConfiguration(*file.model, mesh ? mesh.getRankCount() : 0);
  if (!found.ok()) return emitError(module.getLoc(), file.path + ": ") << found.status().message();
  Devices devices;
  // A faulty mesh is reported with the rest of the plan.
  if (found->nodes.empty() || (isPlanned && !mesh)) return devices;

  inferStages(*found);
  devices.mesh_ = mesh ? plannedDevices(mesh, planned, *found) : meshFor(*found, context);
  std::vector<std::string> ignored;
  for (NodeDevices& node : found->nodes) {
    std::erase_if(node.placements, [&](const Placement& placement) {
      const bool fits = devices.mesh_.axesOf(placement).has_value();
      if (!fits && !llvm::is_contained(ignored, placement.tensor))
        ignored.push_back(placement.tensor);
      return !fits;
    });
    devices.nodes_[node.node] = std::move(node);
  }
  if (!ignored.empty()) {
    emitWarning(module.getLoc(), file.path + ": ")
        << "the device configuration '" << found->name << "' deals " << someOf(ignored, "'")
        << " to its " << found->devices << " devices in a way that follows no axes of the mesh \""
        << devices.mesh_.mesh.getText() << "\", so that is ignored; results are the same. Split "
        << "them with `shard` in the plan";
  }
  module->setAttr(dist::kMeshAttr, devices.mesh_.mesh);
  if (const std::optional<int> axis = devices.mesh_.stageAxis) {
    plan::Pipeline pipeline;
    pipeline.set_axis(devices.mesh_.mesh.getNames()[*axis].str());
    setPipeline(module, pipeline);
  }
  return devices;
}

Location Devices::staged(const onnx::NodeProto& node, Location location) const {
  const auto found = nodes_.find(&node);
  if (found == nodes_.end() || !found->second.stage) return location;
  return withFact(location, kStageFact,
                  mlir::Builder(location.getContext()).getI64IntegerAttr(*found->second.stage));
}

ArrayRef<Placement> Devices::placementsOf(const onnx::NodeProto& node) const {
  const auto found = nodes_.find(&node);
  if (found == nodes_.end()) return {};
  return found->second.placements;
}

absl::StatusOr<dist::ShardingAttr> Devices::shardingOf(const Placement& placement,
                                                       ArrayRef<int64_t> shape) const {
  const dist::MeshAttr mesh = mesh_.mesh;
  const int64_t rank = std::ssize(shape);
  const SmallVector<Shape> axes = *mesh_.axesOf(placement);
  std::vector<SmallVector<std::pair<int64_t, std::string>>> factors(rank);
  for (auto [cut, own] : llvm::zip_equal(placement.cuts, axes)) {
    if (cut.axis < -rank || cut.axis >= rank) {
      return invalidInput("splits axis ", cut.axis, " of the shape ", listText(shape));
    }
    const auto nameOf = [&](int64_t axis) { return mesh.getNames()[axis].getValue(); };
    factors[(cut.axis + rank) % rank].emplace_back(cut.size,
                                                   llvm::join(llvm::map_range(own, nameOf), "*"));
  }
  const auto entryOf = [](ArrayRef<std::pair<int64_t, std::string>> parts) -> std::string {
    if (parts.size() < 2) return parts.empty() || parts[0].second.empty() ? "_" : parts[0].second;
    const auto textOf = [](const auto& part) {
      return std::to_string(part.first) + (part.second.empty() ? "" : ":" + part.second);
    };
    return "(" + llvm::join(llvm::map_to_vector(parts, textOf), ", ") + ")";
  };
  std::string fault;
  MLIRContext* context = mesh.getContext();
  const std::string entries = llvm::join(llvm::map_to_vector(factors, entryOf), ", ");
  const auto sharding = parseQuietly<dist::ShardingAttr>(
      "#dist.sharding<#dist.mesh<" + mesh.getText() + ">, [" + entries + "]>", context, fault);
  const ScopedDiagnosticHandler capture(context, [&](Diagnostic& error) { fault = error.str(); });
  const auto error = [&] { return emitError(UnknownLoc::get(context)); };
  if (sharding && succeeded(sharding.verifyFor(shape, error))) return sharding;
  return invalidInput("does not fit the shape ", listText(shape), ": ", fault);
}

}  // namespace meshwright::onnx_import
