// People write a differential operator as gradients of columns of gradients. In reverse mode each
// gradient is a pass through the model, and each second one is two. In forward mode each coordinate
// is a pass, which all outputs share, and each sum of second derivatives is one more.
#include "passes/autodiff/forward_mode.h"

#include "dialects/limits.h"
#include "dialects/nn/derivatives.h"
#include "passes/autodiff/partials.h"
#include "passes/autodiff/samples.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// A gradient of the sum of `target`, or of its derivative by a coordinate.
struct Gradient {
  Value target;
  std::optional<Coordinate> inner;
  Value variable;
  bool passesGradients = true;
  SmallVector<Operation*> products;  // On the way from the variable to the target.
};

/// A column of a gradient. One of the second order may take in others that it is added to.
struct Column {
  Value value;  // Null if the gradient is used whole.
  const Gradient* gradient;
  int64_t index;
  SmallVector<SecondPartial> terms;
  bool isAddedElsewhere = false;
};

/// A value with the same sum as `value`. Only with `reshapes` may its dimensions move.
Value beforeSums(Value value, bool reshapes) {
  while (Operation* op = value.getDefiningOp()) {
    auto reduction = dyn_cast<nn::ReduceOp>(op);
    const bool isSum = reduction && reduction.getKind() == nn::Reduction::Sum;
    if (!isSum && !(reshapes && isa<nn::ReshapeOp>(op))) break;
    value = op->getOperand(0);
  }
  return value;
}

/// Which column of its operand `op` takes, if it takes one.
std::optional<int64_t> columnTakenBy(Operation* op) {
  auto slice = dyn_cast<nn::SliceOp>(op);
  if (!slice || rankOf(slice) < 2 || shapeOf(slice).back() != 1 ||
      shapeOf(slice).drop_back() != shapeOf(slice.getInput()).drop_back() ||
      llvm::any_of(slice.getSteps().drop_back(), [](int64_t step) { return step != 1; })) {
    return std::nullopt;
  }
  return slice.getStarts().back();
}

/// The value into which `use` is added element by element, and with what weight.
std::optional<std::pair<Value, double>> addedInto(OpOperand& use) {
  Operation* op = use.getOwner();
  const bool isFirst = use.getOperandNumber() == 0;
  if (isa<nn::AddOp, nn::SubOp, nn::NegOp, nn::ReshapeOp>(op)) {
    return {{op->getResult(0), isa<nn::NegOp>(op) || (isa<nn::SubOp>(op) && !isFirst) ? -1 : 1}};
  }
  if (isa<nn::MulOp>(op) || (isa<nn::DivOp>(op) && isFirst)) {
    const std::optional<double> factor = nn::repeatedFillOf(op->getOperand(isFirst ? 1 : 0));
    if (!factor || !std::isnormal(*factor)) return std::nullopt;
    return {{op->getResult(0), isa<nn::MulOp>(op) ? *factor : 1 / *factor}};
  }
  auto stack = dyn_cast<nn::ConcatOp>(op);
  if (!stack || !op->hasOneUse()) return std::nullopt;
  auto total = dyn_cast<nn::ReduceOp>(*op->user_begin());
  const auto dim = static_cast<int64_t>(stack.getDim());
  if (!total || total.getKind() != nn::Reduction::Sum || total.getDims() != ArrayRef(dim) ||
      shapeOf(use.get())[dim] != 1) {
    return std::nullopt;
  }
  return {{total, 1}};
}

class ForwardMode {
 public:
  explicit ForwardMode(Block& body) : body_(body) {}

  bool run() {
    for (Operation& op : body_) {
      if (isa<nn::Derivative>(op) && !describe(&op)) return false;
      const auto isDerived = [&](Value operand) { return derived_.contains(operand); };
      if (isa<nn::Derivative>(op) || llvm::any_of(op.getOperands(), isDerived)) {
        derived_.insert_range(op.getResults());
      }
    }
    for (const auto& [result, gradient] : gradients_) findColumns(result, gradient);
    mergeSums();
    if (forwardPasses() >= reversePasses()) return false;
    for (const auto& [result, gradient] : gradients_) replace(result, gradient);
    for (auto request : llvm::to_vector(body_.getOps<nn::GradOp>())) request.erase();
    return true;
  }

 private:
  /// The first-order gradient of which `value` is a column, and which column.
  std::optional<std::pair<const Gradient*, int64_t>> asColumn(Value value) const {
    const std::optional<int64_t> taken = columnTakenBy(value.getDefiningOp());
    const auto* found = gradients_.find(taken ? value.getDefiningOp()->getOperand(0) : value);
    if (found == gradients_.end() || (!taken && coordinatesOf(found->first) != 1) ||
        found->second.inner || !found->second.passesGradients) {
      return std::nullopt;
    }
    return {{&found->second, taken.value_or(0)}};
  }

  /// False unless forward mode can give the request's results.
  bool describe(Operation* op) {
    auto request = dyn_cast<nn::GradOp>(op);
    if (!request || (request.getSeed() && nn::repeatedFillOf(request.getSeed()) != 1.0))
      return false;
    Gradient common{beforeSums(request.getOutput(), /*reshapes=*/false)};
    if (const auto column = asColumn(beforeSums(request.getOutput(), /*reshapes=*/true))) {
      common = {column->first->target, Coordinate(column->first->variable, column->second)};
    }
    nn::Builder builder(op);
    for (auto [variable, result] : llvm::zip_equal(request.getInputs(), request.getGradients())) {
      if (derived_.contains(common.target) || rankOf(variable) == 0 || elementsIn(variable) == 0 ||
          typeOf(variable).getElementType() != typeOf(common.target).getElementType() ||
          (common.inner && sampleDimsOf(common.inner->first) != sampleDimsOf(variable))) {
        return false;
      }
      const Sweep sweep(builder, opsSince(&body_.front(), builder), variable, common.target);
      if (!suitsBothModes(sweep, variable) ||
          !keepsSamplesApart(sweep, variable, common.target, sampleDimsOf(variable))) {
        return false;
      }
      // Reverse mode, which reports the limits, takes over from what could pass them.
      sweptOps_ += std::ssize(sweep.ops());
      if (coordinatesOf(variable) > limits::kMostDerivatives || sweptOps_ > limits::kMostOps) {
        return false;
      }
      Gradient& gradient = gradients_[result] = common;
      gradient.variable = variable;
      gradient.passesGradients = nn::passesGradients(op);
      llvm::copy_if(sweep.ops(), std::back_inserter(gradient.products), llvm::IsaPred<nn::DotOp>);
    }
    return true;
  }

  void findColumns(Value result, const Gradient& gradient) {
    const auto add = [&](Value value, int64_t index) {
      Column& column = columns_.emplace_back(Column{value, &gradient, index});
      if (gradient.inner) column.terms.push_back({*gradient.inner, {gradient.variable, index}});
    };
    if (result.use_empty()) return;
    if (coordinatesOf(result) == 1) return add(result, 0);
    const auto takesColumn = [](Operation* user) { return columnTakenBy(user).has_value(); };
    if (!llvm::all_of(result.getUsers(), takesColumn)) {
      for (const int64_t index : llvm::seq(coordinatesOf(result))) add(nullptr, index);
      return;
    }
    for (Operation* user : result.getUsers()) add(user->getResult(0), columnTakenBy(user).value());
  }

  void mergeSums() {
    // By the whole sum, the target, and whether gradients pass: a column, and its weight.
    DenseMap<std::tuple<Value, Value, int>, std::pair<Column*, double>> leads;
    for (Column& column : columns_) {
      if (!column.value || !column.gradient->inner) continue;
      Value total = column.value;
      double weight = 1;
      while (const auto next = total.hasOneUse() ? addedInto(*total.use_begin()) : std::nullopt) {
        total = next->first;
        weight *= next->second;
      }
      const auto [entry, isNew] = leads.try_emplace(
          {total, column.gradient->target, column.gradient->passesGradients}, &column, weight);
      const auto [lead, leadWeight] = entry->second;
      const double ratio = weight / leadWeight;
      if (isNew || !std::isnormal(static_cast<float>(ratio))) continue;
      lead->terms.push_back({column.terms[0].first, column.terms[0].second, ratio});
      column.isAddedElsewhere = true;
    }
  }

  // Passes are counted in products. Those that come out equal are merged later.

  int64_t reversePasses() const {
    DenseSet<std::tuple<Operation*, Value, Coordinate>> passes;
    int64_t count = 0;
    for (const auto& [result, gradient] : gradients_) {
      for (Operation* product : gradient.products) {
        const Coordinate inner = gradient.inner.value_or(Coordinate());
        if (passes.insert({product, gradient.target, inner}).second)
          count += gradient.inner ? 2 : 1;
      }
    }
    return count;
  }

  int64_t forwardPasses() const {
    using Pair = std::pair<Coordinate, Coordinate>;
    DenseSet<std::pair<Operation*, Coordinate>> tangents;
    DenseMap<Operation*, SmallVector<SmallVector<std::pair<Pair, double>>>> sums;
    int64_t count = 0;
    for (const Column& column : columns_) {
      const auto key = llvm::map_to_vector(column.terms, [](const SecondPartial& term) {
        return std::pair(Pair(term.first, term.second), term.weight);
      });
      for (Operation* product : column.gradient->products) {
        tangents.insert({product, {column.gradient->variable, column.index}});
        if (key.empty() || column.isAddedElsewhere || llvm::is_contained(sums[product], key))
          continue;
        sums[product].push_back(key);
        ++count;
      }
    }
    return count + tangents.size();
  }

  static Tensor build(nn::Builder& builder, const Column& column) {
    const Gradient& gradient = *column.gradient;
    const int64_t samples = sampleDimsOf(gradient.variable);
    Shape shape(shapeOf(gradient.variable));
    if (shape.size() > 1) shape.back() = 1;
    Tensor partial;
    if (!gradient.inner) {
      partial = buildPartial(builder, gradient.target, {gradient.variable, column.index});
    } else if (!column.isAddedElsewhere) {
      partial = buildSecondPartials(builder, gradient.target, column.terms);
    }
    if (!partial) return builder.fill(typeOf(gradient.variable).clone(shape), 0);
    if (partial.rank() > samples) partial = sum(partial, range(samples, partial.rank()));
    partial = reshape(partial, shape);
    return gradient.passesGradients ? partial : nn::apply<nn::StopGradientOp>(partial);
  }

  void replace(Value result, const Gradient& gradient) {
    nn::Builder builder(result.getDefiningOp());
    SmallVector<Tensor> whole;
    for (Column& column : columns_) {
      if (column.gradient != &gradient) continue;
      const Tensor built = build(builder, column);
      if (!column.value) {
        whole.push_back(built);
        continue;
      }
      column.value.replaceAllUsesWith(built);
      if (column.value != result) column.value.getDefiningOp()->erase();
    }
    if (!whole.empty()) result.replaceAllUsesWith(nn::concat(whole, rankOf(result) - 1));
  }

  Block& body_;
  llvm::MapVector<Value, Gradient> gradients_;  // By the request's result.
  SmallVector<Column> columns_;
  DenseSet<Value> derived_;  // What depends on a request.
  int64_t sweptOps_ = 0;
};

}  // namespace

bool expandInForwardMode(Block& body) { return ForwardMode(body).run(); }

}  // namespace meshwright
