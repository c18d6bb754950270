// Gives each forward op the mesh of its stage, which the ops that are derived from it inherit.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/layers.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/stages.h"
#include "passes/sharding/annotations.h"

namespace meshwright {
namespace {

using pipeline::Layers;
using Positions = DenseMap<Operation*, int64_t>;

/// About as many multiply-adds of a product take as long as one element of any other op.
constexpr double kProductsPerElement = 16;

double sizeOf(Value tensor) { return static_cast<double>(elementsIn(tensor)); }

double costOf(Operation* op) {
  if (isa<nn::View, nn::Source, nn::Repeat, nn::WatchOp, dist::ShardOp>(op)) return 0;
  double elements = sizeOf(op->getResult(0));
  for (const Value operand : op->getOperands()) {
    if (!comesFromState(operand)) elements = std::max(elements, sizeOf(operand));
  }
  auto product = dyn_cast<nn::Contraction>(op);
  return elements + (product ? product.getFlops() / 2 / kProductsPerElement : 0);
}

/// The ops that are `origins`, or follow from one.
DenseSet<Operation*> downstreamOf(Block& body, function_ref<bool(Operation&)> origins) {
  DenseSet<Operation*> found;
  const auto isFound = [&](Value value) { return found.contains(value.getDefiningOp()); };
  for (Operation& op : body) {
    if (origins(op) || llvm::any_of(op.getOperands(), isFound)) found.insert(&op);
  }
  return found;
}

/// -1 if none has a position.
int64_t lastOperandOf(Operation& op, const Positions& positions) {
  int64_t last = -1;
  for (const Value operand : op.getOperands()) {
    last = std::max(last, positions.lookup_or(operand.getDefiningOp(), -1));
  }
  return last;
}

/// Each op's layer, such that none comes before that of an operand. Left out are inputs, and what
/// follows from a derivative: where that emerges is known only once it has been expanded.
Positions spreadLayers(Block& body, const Layers& layers) {
  const DenseSet<Operation*> derived = downstreamOf(body, llvm::IsaPred<nn::Derivative>);
  const DenseSet<Operation*> fed = downstreamOf(body, llvm::IsaPred<nn::InputOp>);
  const DenseSet<Operation*> weighted =
      downstreamOf(body, llvm::IsaPred<nn::ParameterOp, nn::BufferOp>);
  DenseSet<int64_t> holdState;
  for (auto [op, position] : layers.positions) {
    if (pipeline::readsState(op)) holdState.insert(position);
  }
  Positions positions;
  for (Operation& op : body) {
    const int64_t own = layers.positions.lookup_or(&op, -1);
    if (op.getNumResults() != 1 || (derived.contains(&op) && !holdState.contains(own))) continue;
    const int64_t position = std::max(own, lastOperandOf(op, positions));
    if (position >= 0) positions[&op] = position;
  }
  // What comes before every layer goes to its first user.
  SmallVector<Operation*> stateOnly;
  for (Operation& op : llvm::reverse(body)) {
    if (positions.contains(&op) || derived.contains(&op) ||
        isa<nn::InputOp, nn::OptimizerStateOp>(op)) {
      continue;
    }
    for (Operation* user : op.getUsers()) {
      const int64_t wanted = positions.lookup_or(user, -1);
      if (wanted >= 0) positions[&op] = std::min(wanted, positions.lookup_or(&op, wanted));
    }
    if (positions.contains(&op) && weighted.contains(&op) && !fed.contains(&op)) {
      stateOnly.push_back(&op);
    }
  }
  // A penalty on the weights is computed where they lie.
  for (Operation* op : llvm::reverse(stateOnly)) {
    int64_t last = -1;
    for (const Value operand : op->getOperands()) {
      Operation* maker = operand.getDefiningOp();
      if (weighted.contains(maker)) last = std::max(last, positions.at(maker));
    }
    if (last >= 0) positions[op] = last;
  }
  return positions;
}

struct Segmentation {
  Positions positions;
  absl::StatusOr<pipeline::Cuts> cuts;
};

Segmentation segment(Block& body, Layers layers, const std::string& method, int64_t chunks) {
  Positions positions = spreadLayers(body, layers);
  for (Operation& op : body) {
    if (positions.contains(&op)) layers.list[positions.at(&op)].cost += costOf(&op);
  }
  return {std::move(positions), pipeline::cutLayers(layers.list, method, chunks)};
}

LogicalResult cutAlongAxis(ModuleOp module, Block& body, plan::Pipeline options) {
  const FailureOr<pipeline::Stages> stages = pipeline::Stages::along(module, options.axis());
  if (failed(stages)) return failure();
  for (Operation& op : body) {
    if (failed(stages->verifyAnnotation(&op))) return failure();
  }
  module->setAttr(dist::kMeshAttr, stages->main());

  const int64_t count = std::ssize(stages->meshes());
  const int64_t chunks = count * options.virtual_stages();
  const std::string method = options.segment();
  Segmentation found = segment(body, pipeline::findLayers(body, chunks), method, chunks);
  if (found.cuts.ok()) {
    options.set_segment(llvm::formatv("{0:$[,]}", llvm::iterator_range(*found.cuts)).str());
    setPipeline(module, options);
  } else {
    // A list of these cuts would count other layers, so the pattern stays in the options.
    const auto wanted = [&](StringRef name) { return pipeline::selectsClass(method, name.str()); };
    found = segment(body, pipeline::findLayers(body, chunks, wanted), method, chunks);
  }
  if (!found.cuts.ok()) return emitError(placeOfPipeline(module), found.cuts.status().message());

  for (auto [op, position] : found.positions) {
    const int64_t chunk = llvm::upper_bound(*found.cuts, position) - found.cuts->begin() - 1;
    const int64_t stage = pipeline::stageOfChunk(chunk, count, options.schedule() == "zb-v");
    stages->place(op, stages->meshes()[stage]);
  }
  return success();
}

/// For a model that places its values on meshes of its own.
void recordMeshes(Block& body, ArrayRef<dist::MeshAttr> meshes) {
  const DenseMap<Value, dist::MeshAttr> assigned = assignMeshes(body, meshes);
  const DenseSet<Operation*> derived = downstreamOf(body, llvm::IsaPred<nn::Derivative>);
  for (Operation& op : body) {
    if (op.getNumResults() != 1 || derived.contains(&op) || isa<nn::Source>(op)) continue;
    // A reshard says where it runs. The sum that its derivative joins belongs with its operand.
    setStage(&op, assigned.at(isa<dist::ReshardOp>(op) ? op.getOperand(0) : op.getResult(0)));
  }
}

}  // namespace

LogicalResult assignStages(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<plan::Pipeline> options = pipelineOf(module);
  if (!body || failed(options)) return failure();
  if (options->has_axis()) return cutAlongAxis(module, *body, *options);
  const SmallVector<dist::MeshAttr> meshes = meshesOf(module);
  if (meshes.size() > 1) recordMeshes(*body, meshes);
  return success(!meshes.empty());
}

}  // namespace meshwright
