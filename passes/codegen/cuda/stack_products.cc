// Makes one product of those that multiply the same value by several weights, such as q, k and v,
// and likewise for their gradients. It fills a GPU better, and no partial result is written. The
// weights are not copied: the memory plan puts them one after another.
#include "dialects/nn/ops/attention.h"
#include "dialects/nn/precision.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/codegen/in_place.h"
#include "passes/model.h"

namespace meshwright {
namespace {

using nn::Tensor;
using Products = SmallVector<nn::DotOp>;

constexpr int64_t kStackedBytes = 16;

Operation* onlyUserOf(Value value) { return value.hasOneUse() ? *value.user_begin() : nullptr; }

/// The parameter that `tensor` is, perhaps widened, if another can lie right behind it; or null.
nn::ParameterOp parameterBehind(Value tensor) {
  const Value half = nn::widenedFrom(tensor);
  auto parameter = (half ? half : tensor).getDefiningOp<nn::ParameterOp>();
  return parameter && bytesIn(parameter) % kStackedBytes == 0 ? parameter : nullptr;
}

bool canStack(ArrayRef<Value> tensors) {
  auto parameters = llvm::map_to_vector(tensors, parameterBehind);
  return tensors.size() > 1 && llvm::all_of(parameters, [&](nn::ParameterOp each) {
           return each && llvm::count(parameters, each) == 1 &&
                  typeOf(each).getElementType() == typeOf(parameters[0]).getElementType();
         });
}

Tensor stacked(nn::Builder& builder, ArrayRef<Value> tensors) {
  SmallVector<Value> parameters;
  Shape shape(shapeOf(tensors[0]));
  shape[0] = 0;
  for (const Value tensor : tensors) {
    nn::ParameterOp parameter = parameterBehind(tensor);
    parameter->moveBefore(parameter->getBlock(), parameter->getBlock()->begin());
    parameters.push_back(parameter);
    shape[0] += shapeOf(tensor)[0];
  }
  const Tensor all = builder.make<exec::JoinOp>(typeOf(parameters[0]).clone(shape), parameters);
  all.value().getDefiningOp()->setAttr(kStackAttr, builder.getUnitAttr());
  return convert(all, typeOf(tensors[0]).getElementType());
}

/// In the order of their names, which is the same in every task.
SmallVector<Value> sortByWeight(Products& products) {
  std::ranges::sort(products, {},
                    [](nn::DotOp op) { return parameterBehind(op.getRhs()).getLabel(); });
  return llvm::map_to_vector(products, [](nn::DotOp op) -> Value { return op.getRhs(); });
}

Operation* firstOf(ArrayRef<Operation*> ops) {
  return *std::ranges::min_element(ops, &Operation::isBeforeInBlock);
}

void replaceBySlices(ArrayRef<Value> parts, Tensor whole, int64_t dim) {
  for (int64_t start = 0; Value part : parts) {
    const Value own = sliceDim(whole, dim, start, shapeOf(part)[dim]);
    part.replaceUsesWithIf(
        own, [&](OpOperand& use) { return use.getOwner() != whole.value().getDefiningOp(); });
    start += shapeOf(part)[dim];
  }
}

/// Whether all that read `value` can do so where it lies within a larger tensor.
bool mayBeSlice(Value value) {
  return llvm::all_of(value.getUsers(), [](Operation* user) {
    if (isa<nn::View>(user) || (isa<nn::ConvertOp>(user) && nn::widenedFrom(user->getResult(0)))) {
      return mayBeSlice(user->getResult(0));
    }
    return isa<nn::Elementwise, nn::ReduceOp, nn::DotOp, nn::TiledAttentionOp,
               nn::TiledAttentionGradOp>(user);
  });
}

/// The vector that the only user of `product` adds to each of its rows; or null.
Value biasOf(Value product) {
  auto add = dyn_cast_if_present<nn::AddOp>(onlyUserOf(product));
  if (!add) return nullptr;
  auto repeat =
      add->getOperand(add->getOperand(0) == product ? 1 : 0).getDefiningOp<nn::BroadcastOp>();
  return repeat && repeat.getDims() == ArrayRef<int64_t>(rankOf(product) - 1) ? repeat.getInput()
                                                                              : Value();
}

void stackForward(Products products) {
  const SmallVector<Value> weights = sortByWeight(products);
  auto parts = llvm::map_to_vector(products, [](nn::DotOp op) -> Value { return op.getResult(); });
  nn::Builder builder(firstOf(llvm::to_vector_of<Operation*>(products)));
  const auto advance = [&] {
    for (Value& part : parts) part = onlyUserOf(part)->getResult(0);
  };
  // The library adds the bias and rounds, if it can for all.
  const auto biases = llvm::map_to_vector(parts, biasOf);
  const bool hasBias = llvm::any_of(biases, [](Value bias) { return bias != nullptr; });
  if (!canStack(weights) ||
      (hasBias && (llvm::is_contained(biases, Value()) || !canStack(biases)))) {
    return;
  }
  if (hasBias) advance();
  const auto roundings = llvm::map_to_vector(parts, [](Value part) {
    Operation* user = onlyUserOf(part);
    return user && nn::isNarrowing(user) ? typeOf(user->getResult(0)).getElementType() : Type();
  });
  const bool isRounded = roundings[0] && llvm::all_equal(roundings);
  if (isRounded) advance();
  if (!llvm::all_of(parts, mayBeSlice)) return;

  Tensor all =
      dot(products[0].getEquation(), builder(products[0].getLhs()), stacked(builder, weights));
  if (hasBias) all = all + broadcastTo(stacked(builder, biases), all.shape());
  replaceBySlices(parts, isRounded ? convert(all, roundings[0]) : all, all.rank() - 1);
}

/// The ops from attention's gradient to the 16-bit value that `widened` comes from, the last first.
/// Empty if there is more to it, in which case joining such values would take a copy.
SmallVector<Operation*> pathFromAttention(Value widened) {
  const Value half = nn::widenedFrom(widened);
  if (!half) return {};
  SmallVector<Operation*> path{half.getDefiningOp()};
  while (isa<nn::ReshapeOp, nn::TransposeOp>(path.back()) || nn::isNarrowing(path.back())) {
    if (!path.back()->getOperand(0).hasOneUse()) return {};
    path.push_back(path.back()->getOperand(0).getDefiningOp());
  }
  if (!isa<nn::TiledAttentionGradOp>(path.back())) path.clear();
  return path;
}

/// `gradients` are slices of `all`, and each is multiplied by the layers' input.
void stackWeightGradients(ArrayRef<Value> gradients, Tensor all) {
  Products products;
  for (const Value gradient : gradients) {
    for (Operation* user : gradient.getUsers()) {
      auto op = dyn_cast<nn::DotOp>(user);
      if (op && op.getRhs() == gradient && op.getTerms()[2].starts_with(op.getTerms()[1].back()) &&
          !op.getTerms()[0].contains(op.getTerms()[1].back()) && mayBeSlice(op) &&
          (products.empty() || (op.getLhs() == products[0].getLhs() &&
                                op.getEquation() == products[0].getEquation()))) {
        products.push_back(op);
        break;
      }
    }
  }
  if (products.size() != gradients.size()) return;
  nn::Builder builder(firstOf(llvm::to_vector_of<Operation*>(products)));
  replaceBySlices(llvm::to_vector_of<Value>(products),
                  dot(products[0].getEquation(), builder(products[0].getLhs()), builder(all)), 0);
}

/// `terms` are added up, into the gradient of the layers' input.
void stackBackward(Products terms) {
  const SmallVector<Value> weights = sortByWeight(terms);
  const auto gradients =
      llvm::map_to_vector(terms, [](nn::DotOp op) -> Value { return op.getLhs(); });
  const auto paths = llvm::map_to_vector(gradients, pathFromAttention);
  if (llvm::any_of(paths, [](const auto& path) { return path.empty(); })) return;
  const auto sources = llvm::map_to_vector(paths, [](const auto& path) { return path.back(); });
  if (!canStack(weights) || !llvm::all_of(sources, [&](Operation* each) {
        return llvm::count(sources, each) == 1 && each->getOperands() == sources[0]->getOperands();
      })) {
    return;
  }
  // All three come from one instruction, which can write them side by side.
  Operation* last = firstOf(sources);
  nn::Builder builder(terms[0]);
  SmallVector<Tensor> halves;
  for (const auto& path : paths) {
    for (Operation* op : llvm::reverse(path)) {
      if (op != last) op->moveAfter(last);
      last = op;
    }
    halves.push_back(builder(last->getResult(0)));
  }
  builder.setInsertionPointAfter(last);
  const int64_t dim = halves[0].rank() - 1;
  const Tensor joined = nn::concat(halves, dim);
  replaceBySlices(llvm::to_vector_of<Value>(halves), joined, dim);
  const Tensor all = convert(joined, builder.getF32Type());
  terms[0].replaceAllUsesWith(dot(terms[0].getEquation(), all, stacked(builder, weights)).value());
  for (nn::DotOp term : llvm::drop_begin(terms)) {
    OpOperand& use = *term->use_begin();
    Operation* add = use.getOwner();
    add->getResult(0).replaceAllUsesWith(add->getOperand(1 - use.getOperandNumber()));
    add->erase();
  }
  stackWeightGradients(gradients, all);
}

/// The last of the additions into which `term` goes.
Value sumHolding(Value term) {
  while (isa_and_present<nn::AddOp>(onlyUserOf(term))) term = onlyUserOf(term)->getResult(0);
  return term;
}

void stackIn(Block& task) {
  llvm::MapVector<std::pair<Value, Attribute>, Products> forward;
  llvm::MapVector<std::pair<Value, Attribute>, Products> backward;
  for (nn::DotOp op : task.getOps<nn::DotOp>()) {
    const auto [left, right, result] = op.getTerms();
    if (right.size() != 2 || left.empty() || result.empty() || !parameterBehind(op.getRhs()))
      continue;
    if (right[0] == result.back() && !left.contains(right[0]) && !result.contains(right[1])) {
      forward[{op.getLhs(), op.getEquationAttr()}].push_back(op);
    } else if (right[0] == left.back() && !result.contains(right[0]) &&
               !pathFromAttention(op.getLhs()).empty()) {
      backward[{sumHolding(op), op.getEquationAttr()}].push_back(op);
    }
  }
  for (const Products& products : llvm::make_second_range(forward)) stackForward(products);
  for (const Products& terms : llvm::make_second_range(backward)) stackBackward(terms);
  eraseDeadOps(task);
}

}  // namespace

LogicalResult stackProducts(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) stackIn(*task.getBody());
  return success();
}

}  // namespace meshwright
