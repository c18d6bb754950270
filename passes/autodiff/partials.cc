#include "passes/autodiff/partials.h"

namespace meshwright {
namespace {

using nn::Tensor;

Tensor unitVectors(nn::Builder& builder, Coordinate coordinate) {
  const auto [variable, index] = coordinate;
  if (coordinatesOf(variable) == 1) return builder.fill(typeOf(variable), 1);
  const Tensor position = builder.iota(shapeOf(variable), rankOf(variable) - 1);
  return convert(equal(position, static_cast<double>(index)), typeOf(variable).getElementType());
}

Sweep sweepTo(nn::Builder& builder, Value target, ValueRange variables) {
  return {builder, opsSince(&target.getParentBlock()->front(), builder), variables, target};
}

}  // namespace

int64_t sampleDimsOf(Value variable) { return std::max<int64_t>(rankOf(variable) - 1, 1); }

int64_t coordinatesOf(Value variable) {
  return rankOf(variable) > 1 ? shapeOf(variable).back() : 1;
}

Tensor buildPartial(nn::Builder& builder, Value target, Coordinate by) {
  Derivatives tangents;
  tangents.add(by.first, unitVectors(builder, by));
  sweepTo(builder, target, by.first).pushForward(tangents);
  return tangents.of(target);
}

Tensor buildSecondPartials(nn::Builder& builder, Value target, ArrayRef<SecondPartial> terms) {
  llvm::MapVector<Coordinate, Derivatives> tangents;
  for (const SecondPartial& term : terms) {
    tangents.try_emplace(term.first);
    tangents.try_emplace(term.second);
  }
  SmallVector<Value> variables;
  for (auto& [coordinate, along] : tangents) {
    along.add(coordinate.first, unitVectors(builder, coordinate));
    variables.push_back(coordinate.first);
  }
  const Location before = builder.getLoc();
  const Sweep sweep = sweepTo(builder, target, variables);
  Derivatives sums;
  for (Operation* op : sweep.ops()) {
    const Value result = op->getResult(0);
    sums.add(result, tangentOf(builder, op, sums));
    Operation* last = &*std::prev(builder.getInsertionPoint());
    DenseMap<Coordinate, Tensor> built;
    for (auto& [coordinate, along] : tangents) {
      along.add(result, built[coordinate] = tangentOf(builder, op, along));
    }
    Derivatives curvatures;
    for (const SecondPartial& term : terms) {
      const Tensor tangent = built.lookup(term.first);
      if (!tangent) continue;
      const Tensor curvature =
          curvatureOf(builder, op, tangent, last->getNextNode(), tangents[term.second]);
      if (curvature) curvatures.add(result, curvature * term.weight);
    }
    sums.add(result, curvatures.of(result));
  }
  builder.setLoc(before);
  return sums.of(target);
}

Tensor curvatureOf(nn::Builder& builder, Operation* op, Tensor tangent, Operation* first,
                   const Derivatives& tangents) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  values.insert(op->getResult(0));
  SmallVector<Value> moving;
  Derivatives second;
  for (const Value value : values) {
    if (!tangents.of(value)) continue;
    moving.push_back(value);
    second.add(value, tangents.of(value));
  }
  Sweep(builder, opsSince(first, builder), moving, tangent.value()).pushForward(second);
  return second.of(tangent);
}

}  // namespace meshwright
