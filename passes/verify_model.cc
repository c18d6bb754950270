// The checks on a model as a whole, which no op's own verifier can make.
#include "dialects/dist/bucket.h"
#include "dialects/exec/ops.h"
#include "dialects/limits.h"
#include "dialects/nn/precision.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

LogicalResult verifySize(Value tensor) {
  double count = 1;
  for (const int64_t size : shapeOf(tensor)) count *= std::max(static_cast<double>(size), 1.0);
  if (rankOf(tensor) <= limits::kMostDimensions && count <= limits::kMostElements) return success();
  return emitError(tensor.getLoc())
         << "a tensor of shape " << listText(shapeOf(tensor)) << " is past the limit of "
         << limits::kMostDimensions << " dimensions and 2^" << limits::kElementsLog2
         << " elements; give it a smaller shape";
}

LogicalResult verifyLimits(Operation* op, int64_t& opsBefore) {
  if (++opsBefore > limits::kMostOps) {
    return emitError(op->getLoc()) << "here the model passes the limit of " << limits::kMostOps
                                   << " ops; shorten its loops, which are unrolled";
  }
  return success(
      llvm::all_of(op->getResults(), [](Value result) { return succeeded(verifySize(result)); }));
}

LogicalResult verifyLabels(Block& body) {
  DenseMap<std::pair<exec::Role, StringAttr>, Operation*> seen;
  for (Operation& op : body) {
    std::optional<exec::Role> role = exec::roleOf(&op);
    if (!role) continue;
    // All state shares one namespace, that of a checkpoint.
    if (isa<nn::BufferOp, nn::OptimizerStateOp>(op)) role = exec::Role::Parameter;
    const StringAttr label = exec::labelOf(&op);
    if (label.empty()) return op.emitOpError("needs a name");
    if (isa<nn::MetricOp>(op) && (label == "step" || label == "step_ms")) {
      return op.emitOpError() << "has the name " << label
                              << ", which every step reports; rename it";
    }
    auto [first, isNew] = seen.try_emplace({*role, label}, &op);
    if (isNew) continue;
    InFlightDiagnostic error = op.emitOpError() << "repeats the name " << label << "; rename it";
    error.attachNote(first->second->getLoc()) << "first used here";
    return error;
  }
  return success();
}

/// An op's syntax takes any attribute between its braces, so a misspelt one would do nothing.
LogicalResult verifyExtraAttribute(Operation* op, StringRef name) {
  if (name.starts_with("exec.") ||
      llvm::is_contained({dist::kMembersAttr, dist::kPartAttr, nn::kStorageAttr}, name)) {
    return op->emitOpError() << "has the attribute " << name
                             << ", which only the compiler's passes write; remove it";
  }
  if (name.contains('.')) return success();
  SmallVector<StringRef> known;
  for (const StringAttr own : op->getName().getAttributeNames()) {
    if (own != "operandSegmentSizes") known.push_back(own);
  }
  known.append({nn::kNameAttr, dist::kShardingAttr});
  return op->emitOpError() << "has no attribute '" << name << "'; it can have "
                           << llvm::join(known, ", ");
}

LogicalResult verifyModelOp(Operation* op, int64_t& opsBefore) {
  if (!isa_and_present<nn::NnDialect, dist::DistDialect>(op->getDialect())) {
    return op->emitOpError("cannot be part of a model; use ops of the nn and dist dialects");
  }
  if (isa<nn::Internal>(op)) {
    return op->emitOpError(
        "is written only by the compiler's passes, and cannot be part of a model; compile the "
        "model from which this file was made, or carry on with dist-opt");
  }
  for (const NamedAttribute attribute : op->getDiscardableAttrs()) {
    if (failed(verifyExtraAttribute(op, attribute.getName()))) return failure();
  }
  if (failed(verifyLimits(op, opsBefore))) return failure();
  for (Region& region : op->getRegions()) {
    for (Operation& inner : region.getOps()) {
      if (failed(verifyModelOp(&inner, opsBefore))) return failure();
    }
  }
  return success();
}

}  // namespace

LogicalResult verifyModel(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body || failed(verifyLabels(*body))) return failure();
  for (Operation& op : *module.getBody()) {
    if (&op != body->getParentOp()) return op.emitOpError("cannot stand beside a model's @main");
  }
  int64_t ops = 0;
  for (Operation& op : body->without_terminator()) {
    if (failed(verifyModelOp(&op, ops))) return failure();
  }
  if (llvm::none_of(*body,
                    llvm::IsaPred<nn::OutputOp, nn::MetricOp, nn::AssignOp, nn::MinimizeOp>)) {
    return emitError(body->getParentOp()->getLoc(), "the model has no result; add an nn.output");
  }
  return success(meshOf(module) != nullptr);
}

LogicalResult verifyLabelsAndSizes(Block& body) {
  int64_t ops = 0;
  for (Operation& op : body.without_terminator()) {
    if (failed(verifyLimits(&op, ops))) return failure();
  }
  return verifyLabels(body);
}

}  // namespace meshwright
