#include "passes/autodiff/directions.h"

#include "dialects/nn/batching.h"
#include "passes/autodiff/partials.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// Each unit vector of one sample of `like`, for all samples: [coordinates, like...].
class Directions {
 public:
  Directions(nn::Builder& builder, Value like, int64_t batchDims)
      : builder_(builder),
        batchDims_(batchDims),
        count_(elementsIn(shapeOf(like).drop_front(batchDims))),
        standIn_(builder.fill(typeOf(like), 1)) {}

  Tensor standIn() const { return standIn_; }

  /// Stands for the sum of `x` over the directions.
  Tensor summed(Tensor x) {
    const Tensor sum = builder_.make<nn::WatchOp>(x.value());
    sums_.insert(sum.value().getDefiningOp());
    return sum;
  }

  /// Rebuilds what has been made from the stand-in for all directions, and fills in the sums.
  LogicalResult batch() {
    const SmallVector<Operation*> ops = opsSince(standIn_.value().getDefiningOp(), builder_);
    const OpBuilder::InsertionGuard guard(builder_);
    const Location before = builder_.getLoc();
    builder_.setInsertionPoint(ops[0]);
    batched_[standIn_] = basis();
    for (Operation* op : ops) {
      if (llvm::none_of(op->getOperands(), [&](Value each) { return batched_.contains(each); })) {
        continue;
      }
      builder_.setInsertionPoint(op);
      builder_.setLoc(op->getLoc());
      const auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value each) { return forAll(each); });
      if (sums_.contains(op)) {
        op->setOperand(0, sum(operands[0], 0));
        continue;
      }
      const FailureOr<SmallVector<Tensor>> results = nn::batchOp(op, operands, 1);
      if (failed(results)) return failure();
      batched_[op->getResult(0)] = results->front();
    }
    builder_.setLoc(before);
    return success();
  }

  /// `value` for each direction, once they are batched.
  Tensor forAll(Value value) {
    const Tensor known = batched_.lookup(value);
    return known ? known : nn::repeated(builder_(value), count_);
  }

 private:
  Tensor basis() {
    const Shape square{count_, count_};
    const Tensor rows = builder_.iota(square, 0);
    const Tensor identity = convert(equal(rows, builder_.iota(square, 1)), standIn_.elementType());
    const Shape sample = nn::joined(count_, standIn_.shape().drop_front(batchDims_));
    return broadcast(reshape(identity, sample), nn::joined(count_, standIn_.shape()),
                     nn::joined(int64_t{0}, range(batchDims_ + 1, standIn_.rank() + 1)));
  }

  nn::Builder& builder_;
  int64_t batchDims_;
  int64_t count_;
  Tensor standIn_;
  DenseSet<Operation*> sums_;
  DenseMap<Value, Tensor> batched_;
};

/// Moves the first dimension so that `position` others stand before it.
Tensor moveFirstDim(Tensor x, int64_t position) {
  Shape order = range(1, x.rank());
  order.insert(order.begin() + position, 0);
  return transpose(x, order);
}

}  // namespace

FailureOr<Tensor> buildJacobian(nn::Builder& builder, nn::JacobianOp op, const Sweep& sweep) {
  if (elementsIn(op.getResult()) == 0) return Tensor();
  const auto batchDims = static_cast<int64_t>(op.getBatchDims());
  const bool isForward = elementsIn(op.getInput()) <= elementsIn(op.getOutput());
  const Value start = isForward ? op.getInput() : op.getOutput();
  const Value end = isForward ? op.getOutput() : op.getInput();
  Directions directions(builder, start, batchDims);
  Derivatives derivatives;
  derivatives.add(start, directions.standIn());
  if (isForward) {
    sweep.pushForward(derivatives);
  } else {
    sweep.pullBack(derivatives);
  }
  if (!derivatives.of(end)) return Tensor();
  if (failed(directions.batch())) return failure();
  const Tensor all =
      moveFirstDim(directions.forAll(derivatives.of(end)), isForward ? rankOf(end) : batchDims);
  return convert(reshape(all, op.getType().getShape()), op.getType().getElementType());
}

// Each value carries its tangents and one sum of second derivatives, which linear ops pass on as
// they do a tangent. So d coordinates cost d + 2 passes, not 2d + 1.
FailureOr<Tensor> buildLaplacian(nn::Builder& builder, nn::LaplacianOp op, const Sweep& sweep) {
  const Value input = op.getInput();
  if (elementsIn(input) == 0) return Tensor();
  // With all values of one shape, each layer's elementwise work fuses into one kernel.
  constexpr int64_t kMostSeparateDirections = 3;
  if (rankOf(input) > 1 && std::cmp_equal(op.getBatchDims(), sampleDimsOf(input)) &&
      coordinatesOf(input) <= kMostSeparateDirections) {
    SmallVector<SecondPartial> terms;
    for (const int64_t index : llvm::seq(coordinatesOf(input))) {
      terms.push_back({{input, index}, {input, index}});
    }
    return buildSecondPartials(builder, op.getOutput(), terms);
  }
  Directions directions(builder, op.getInput(), static_cast<int64_t>(op.getBatchDims()));
  Derivatives tangents;
  Derivatives laplacians;
  tangents.add(op.getInput(), directions.standIn());
  for (Operation* each : sweep.ops()) {
    const Value result = each->getResult(0);
    laplacians.add(result, tangentOf(builder, each, laplacians));
    Operation* last = &*std::prev(builder.getInsertionPoint());
    const Tensor tangent = tangentOf(builder, each, tangents);
    if (!tangent) continue;
    tangents.add(result, tangent);
    const Tensor curvature = curvatureOf(builder, each, tangent, last->getNextNode(), tangents);
    if (curvature) laplacians.add(result, directions.summed(curvature));
  }
  if (failed(directions.batch())) return failure();
  return laplacians.of(op.getOutput());
}

}  // namespace meshwright
