#include "passes/pipeline/stages.h"

#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/sharding/annotations.h"

namespace meshwright::pipeline {
namespace {

void forEachAxis(dist::Spec& spec, function_ref<void(int& axis)> visit) {
  llvm::for_each(spec.partial, visit);
  for (std::optional<dist::DimLayout>& dim : spec.dims) {
    if (!dim) continue;
    for (dist::Factor& factor : *dim) llvm::for_each(factor.axes, visit);
  }
}

}  // namespace

Stages::Stages(dist::MeshAttr main, int axis) : main_(main), axis_(axis) {
  SmallVector<StringAttr> names(main.getNames());
  Shape sizes(main.getSizes());
  dist::Axes others;
  for (const int other : llvm::seq(static_cast<int>(sizes.size()))) {
    if (other != axis) others.push_back(other);
  }
  names.erase(names.begin() + axis);
  sizes.erase(sizes.begin() + axis);
  for (Shape& ranks : main.getGroups(others)) {
    if (ranks == range(0, std::ssize(ranks))) ranks.clear();
    meshes_.push_back(dist::MeshAttr::get(main.getContext(), names, sizes, ranks));
  }
}

FailureOr<Stages> Stages::along(ModuleOp module, StringRef axis) {
  const dist::MeshAttr main = meshOf(module);
  if (!main) return failure();
  if (const std::optional<int> found = main.findAxis(axis)) return Stages(main, *found);
  return emitError(placeOfPipeline(module))
         << "the pipeline's axis is '" << axis << "', which the mesh \"" << main.getText()
         << "\" lacks; add it, as in mesh: \"" << axis << "=2\", or leave `axis` out";
}

LogicalResult Stages::verifyAnnotation(Operation* op) const {
  const dist::ShardingAttr sharding =
      op->getNumResults() == 1 ? dist::shardingAttrOf(op->getResult(0)) : nullptr;
  if (!sharding) return success();
  const StringRef name = main_.getNames()[axis_];
  if (sharding.getMesh() != main_) {
    return emitError(annotationOf(op))
           << "this value is placed on the mesh \"" << sharding.getMesh().getText()
           << "\", but a pipeline along '" << name << "' makes the stages itself; mark it on \""
           << main_.getText() << "\", or leave the pipeline's `axis` out";
  }
  dist::Spec spec = sharding.getSpec();
  bool usesAxis = false;
  forEachAxis(spec, [&](const int& axis) { usesAxis |= axis == axis_; });
  if (!usesAxis) return success();
  return emitError(annotationOf(op))
         << "this value is spread over '" << name << "', which is the pipeline's axis, so the "
         << "value lies at only one place along it; use another axis";
}

void Stages::place(Operation* op, dist::MeshAttr mesh) const {
  setStage(op, mesh);
  const Value result = op->getResult(0);
  const dist::ShardingAttr own = dist::shardingAttrOf(result);
  if (!own && !isa<nn::Source>(op)) return;
  dist::Spec spec{std::vector<std::optional<dist::DimLayout>>(rankOf(result))};
  if (own) spec = own.getSpec();
  if (own && (own.getMesh() == main_) != (mesh == main_)) {
    forEachAxis(spec, [&](int& axis) { axis += axis < axis_ ? 0 : (mesh == main_ ? 1 : -1); });
  }
  dist::setSharding(result, dist::ShardingAttr::get(op->getContext(), mesh, spec));
}

}  // namespace meshwright::pipeline
