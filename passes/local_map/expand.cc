// Replaces each dist.local_map by ordinary ops on stacks of the ranks' pieces.
#include "dialects/nn/batching.h"
#include "dialects/nn/random.h"
#include "passes/local_map/boundary.h"
#include "passes/local_map/placements.h"
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

using dist::Axes;
using dist::Sharding;
using nn::Tensor;

/// A partial result's own addends, as a tensor with a leading dimension for each partial axis.
/// The next local_map gets them back as they are.
struct Addends {
  Value stacked;
  Sharding sharding;
};
using KnownAddends = DenseMap<Value, Addends>;

Sharding withAddendDims(const Sharding& partial) {
  Sharding stacked = partial.reduced();
  for (const int axis : llvm::reverse(partial.partial)) {
    const int64_t members = partial.mesh.getSizes()[axis];
    stacked.shape.insert(stacked.shape.begin(), members);
    stacked.dims.insert(stacked.dims.begin(),
                        dist::defaultLayout(partial.mesh.getSizes(), members, {axis}));
  }
  return stacked;
}

/// Walks the bodies of all cells together, from one collective to the next.
class Expansion {
 public:
  Expansion(dist::LocalMapOp op, ArrayRef<Sharding> inputs, KnownAddends& addends)
      : op_(op), builder_(op), inputs_(inputs), grid_(op.getMesh(), inputs), addends_(addends) {}

  LogicalResult run() {
    for (const int64_t cell : llvm::seq(grid_.cellCount())) {
      Block* body = bodyFor(cell);
      if (!body) return failure();
      bodies_.push_back(body);
    }
    op_.walk([&](nn::Derivative request) {
      for (const Value variable : request.getVariables()) variables_.try_emplace(variable);
    });
    Operation* before = op_->getPrevNode();
    while (true) {
      if (failed(liftBodies())) return failure();
      if (!isStale_) return replaceResults();
      while (op_->getPrevNode() != before) op_->getPrevNode()->erase();
    }
  }

 private:
  Block* bodyFor(int64_t cell) {
    const Shape coordinates = grid_.coordinatesOf(cell);
    const auto shapes = llvm::map_to_vector(
        inputs_, [&](const Sharding& sharding) { return sharding.localShape(coordinates); });
    for (Region& body : op_.getBodies()) {
      if (llvm::equal(body.getArguments(), shapes, [](Value piece, ArrayRef<int64_t> shape) {
            return shapeOf(piece) == shape;
          })) {
        return &body.front();
      }
    }
    InFlightDiagnostic error = op_.emitOpError("has no body for the pieces of shapes ");
    llvm::interleaveComma(shapes, error, [&](const Shape& shape) { error << listText(shape); });
    error << ", which the ranks at " << listText(coordinates) << " hold; add one that takes those";
    for (auto [input, sharding] : llvm::zip_equal(op_.getInputs(), inputs_)) {
      error.attachNote(input.getLoc())
          << "this input comes as " << sharding.attr().describe(grid_.mesh());
    }
    return nullptr;
  }

  void define(int64_t cell, Value value, Stack stack) {
    if (const auto variable = variables_.find(value); variable != variables_.end()) {
      stack = grid_.widen(cell, stack, variable->second);
      // A value from outside may have shaped the inputs too, and then has to stay the variable.
      if (value.getParentRegion() == bodies_[cell]->getParent()) {
        stack.tensor = builder_.make<nn::WatchOp>(stack.tensor.value());
      }
    }
    stacks_[{cell, value}] = std::move(stack);
  }

  Stack stackOf(int64_t cell, Value value) {
    if (!stacks_.contains({cell, value})) define(cell, value, {builder_(value)});
    return stacks_.at({cell, value});
  }

  Stacks piecesOf(Value input, const Sharding& sharding) {
    const auto known = addends_.find(input);
    if (known == addends_.end() || known->second.sharding != sharding) {
      return takeApart(grid_, builder_(input), sharding);
    }
    Stacks stacks = takeApart(grid_, builder_(known->second.stacked), withAddendDims(sharding));
    for (Stack& stack : stacks) {
      stack = Grid::reshape(stack, stack.pieceShape().drop_front(sharding.partial.size()));
    }
    return stacks;
  }

  LogicalResult liftBodies() {
    isStale_ = false;
    stacks_.clear();
    builder_.setLoc(op_.getLoc());
    for (auto [position, input, sharding] : llvm::enumerate(op_.getInputs(), inputs_)) {
      const Stacks pieces = piecesOf(input, sharding);
      for (const int64_t cell : llvm::seq(grid_.cellCount())) {
        define(cell, bodies_[cell]->getArgument(position), pieces[cell]);
      }
    }
    auto next = llvm::map_to_vector(bodies_, [](Block* body) { return &body->front(); });
    while (true) {
      for (const int64_t cell : llvm::seq(grid_.cellCount())) {
        Operation*& op = next[cell];
        for (; !isGroupOp(op) && !isa<dist::YieldOp>(op); op = op->getNextNode()) {
          if (failed(lift(cell, op))) return failure();
        }
        if (op->getName() == next[0]->getName() &&
            op->getPropertiesAsAttribute() == next[0]->getPropertiesAsAttribute()) {
          continue;
        }
        InFlightDiagnostic error = op->emitOpError(
            "is not what the ranks with other pieces do at this point; every rank must call the "
            "same collectives in the same order");
        error.attachNote(next[0]->getLoc()) << "they reach this";
        return error;
      }
      if (isa<dist::YieldOp>(next[0])) return success();
      if (failed(liftCollective(next))) return failure();
      for (Operation*& op : next) op = op->getNextNode();
    }
  }

  LogicalResult liftCollective(ArrayRef<Operation*> ops) {
    builder_.setLoc(ops[0]->getLoc());
    Stacks stacks;
    for (const int64_t cell : llvm::seq(grid_.cellCount())) {
      stacks.push_back(stackOf(cell, ops[cell]->getOperand(0)));
    }
    if (failed(communicate(grid_, ops[0], stacks))) return failure();
    for (const int64_t cell : llvm::seq(grid_.cellCount())) {
      if (failed(nn::verifyResultShape(ops[cell], stacks[cell].pieceShape()))) return failure();
      define(cell, ops[cell]->getResult(0), stacks[cell]);
    }
    return success();
  }

  LogicalResult lift(int64_t cell, Operation* op) {
    builder_.setLoc(op->getLoc());
    if (auto coordinate = dyn_cast<dist::CoordinateOp>(op)) {
      define(cell, coordinate, coordinatesAlong(grid_, builder_, coordinate.getAxisAttr())[cell]);
      return success();
    }
    if (op->getNumResults() == 0 || isa<nn::Source>(op) || op->hasAttr(dist::kShardingAttr) ||
        isa<dist::DistDialect>(op->getDialect())) {
      return op->emitOpError("speaks of whole tensors; move it out of the local_map");
    }
    const Stacks operands =
        llvm::map_to_vector(op->getOperands(), [&](Value value) { return stackOf(cell, value); });
    Axes varies = isa<nn::RandomOp>(op) ? grid_.allAxes() : Axes();
    for (const Stack& operand : operands) llvm::append_range(varies, operand.varies);
    llvm::sort(varies);
    varies.erase(llvm::unique(varies), varies.end());
    if (auto request = dyn_cast<nn::Derivative>(op)) separateVariables(cell, request, varies);

    const auto tensors = llvm::map_to_vector(
        operands, [&](const Stack& operand) { return grid_.widen(cell, operand, varies).tensor; });
    const FailureOr<SmallVector<Tensor>> results = build(op, tensors, grid_.leadOf(cell, varies));
    if (failed(results)) return failure();
    if (isa<nn::RandomOp, nn::DropoutOp>(op)) {
      results->front().value().getDefiningOp()->setAttr(nn::kPerRankAttr, builder_.getUnitAttr());
    }
    for (auto [result, tensor] : llvm::zip_equal(op->getResults(), *results)) {
      define(cell, result, {tensor, varies});
    }
    return success();
  }

  FailureOr<SmallVector<Tensor>> build(Operation* op, ArrayRef<Tensor> operands,
                                       const Shape& lead) {
    if (auto random = dyn_cast<nn::RandomOp>(op)) {
      return SmallVector<Tensor>{nn::batchedRandom(builder_, random, lead)};
    }
    if (!lead.empty()) return nn::batchOp(op, operands, std::ssize(lead));
    Operation* copy = builder_.clone(*op);
    copy->setOperands(llvm::to_vector_of<Value>(operands));
    return llvm::map_to_vector(copy->getResults(), [&](Value result) { return builder_(result); });
  }

  /// A derivative in the body is the rank's own, so each rank needs its own copy of the variables.
  /// What has been built from a shared one is stale.
  void separateVariables(int64_t cell, nn::Derivative request, const Axes& varies) {
    for (const Value variable : request.getVariables()) {
      if (stackOf(cell, variable).varies == varies) continue;
      Axes wider;
      std::ranges::set_union(variables_[variable], varies, std::back_inserter(wider));
      variables_[variable] = wider;
      isStale_ = true;
    }
  }

  FailureOr<Sharding> shardingOfResult(unsigned position) {
    const dist::MeshAttr mesh = grid_.mesh();
    const auto shapes = llvm::map_to_vector(llvm::seq(mesh.getRankCount()), [&](int64_t rank) {
      Block* body = bodies_[grid_.cellAt(mesh.getCoordinatesAt(rank))];
      return Shape(shapeOf(body->back().getOperand(position)));
    });
    FailureOr<Sharding> sharding = assemblePieces(
        op_.getLoc(), cast<dist::ShardingAttr>(op_.getOutShardings()[position]), shapes);
    const ArrayRef<int64_t> declared = shapeOf(op_.getResult(position));
    if (failed(sharding) || declared == ArrayRef(sharding->shape)) return sharding;
    InFlightDiagnostic error = op_.emitOpError()
                               << "has a result of shape " << listText(declared)
                               << ", but its pieces make up " << listText(sharding->shape);
    error.attachNote(bodies_[0]->back().getLoc()) << "they are yielded here";
    return error;
  }

  LogicalResult replaceResults() {
    builder_.setLoc(op_.getLoc());
    Operation* yield = &bodies_[0]->back();
    for (const unsigned position : llvm::seq(op_.getNumResults())) {
      const FailureOr<Sharding> sharding = shardingOfResult(position);
      if (failed(sharding)) return failure();
      Stacks stacks;
      for (const int64_t cell : llvm::seq(grid_.cellCount())) {
        stacks.push_back(stackOf(cell, bodies_[cell]->back().getOperand(position)));
      }
      const FailureOr<Tensor> whole = putTogether(grid_, stacks, *sharding, yield, position);
      if (failed(whole)) return failure();
      Value result = op_.getResult(position);
      const bool feedsAnother = llvm::any_of(result.getUsers(), llvm::IsaPred<dist::LocalMapOp>);
      // A gradient with respect to the result has to pass through the result.
      if (!sharding->partial.empty() && feedsAnother &&
          llvm::none_of(result.getUsers(), llvm::IsaPred<nn::Derivative>)) {
        const Shape ones(sharding->partial.size(), 1);
        for (Stack& each : stacks) each = Grid::reshape(each, nn::joined(ones, each.pieceShape()));
        addends_[*whole] = {*putTogether(grid_, stacks, withAddendDims(*sharding), yield, position),
                            *sharding};
      }
      result.replaceAllUsesWith(*whole);
    }
    op_.erase();
    return success();
  }

  dist::LocalMapOp op_;
  nn::Builder builder_;
  ArrayRef<Sharding> inputs_;
  Grid grid_;
  KnownAddends& addends_;
  SmallVector<Block*> bodies_;  // By cell.
  DenseMap<std::pair<int64_t, Value>, Stack> stacks_;
  DenseMap<Value, Axes> variables_;  // The axes over which each has to vary.
  bool isStale_ = false;
};

}  // namespace

LogicalResult expandLocalMaps(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  KnownAddends addends;
  for (dist::LocalMapOp op : llvm::to_vector(body->getOps<dist::LocalMapOp>())) {
    SmallVector<dist::ShardingAttr> declared;
    if (op.getInShardings()) {
      llvm::append_range(declared, op.getInShardings()->getAsRange<dist::ShardingAttr>());
    }
    const auto inputs = resolveInputShardings(op.getLoc(), op.getMesh(), op.getInputs(), declared,
                                              op.getReshardInputs(), *body, op->getIterator());
    if (failed(inputs) || failed(Expansion(op, *inputs, addends).run())) return failure();
  }
  return success();
}

}  // namespace meshwright
