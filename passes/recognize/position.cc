#include "passes/recognize/position.h"

#include "dialects/nn/lowering/evaluate.h"
#include "dialects/nn/ops.h"

namespace meshwright::nn {
namespace {

constexpr int kMostOpsRead = 256;

/// Whether every element fits an int32, so that neither the program nor this analysis overflows.
bool isModest(const Ramp& ramp, ArrayRef<int64_t> shape) {
  double reach = std::abs(static_cast<double>(ramp.constant));
  for (auto [step, size] : llvm::zip_equal(ramp.steps, shape)) {
    reach += std::abs(static_cast<double>(step)) * static_cast<double>(size);
  }
  return reach <= std::numeric_limits<int32_t>::max();
}

/// a * x + b * y.
Ramp combination(int64_t a, const Ramp& x, int64_t b, const Ramp& y) {
  Ramp sum{a * x.constant + b * y.constant, {}};
  for (auto [p, q] : llvm::zip_equal(x.steps, y.steps)) sum.steps.push_back(a * p + b * q);
  return sum;
}

bool isFlat(const Ramp& ramp) {
  return llvm::all_of(ramp.steps, [](int64_t step) { return step == 0; });
}

Shape longDims(Value tensor) {
  Shape dims = range(0, rankOf(tensor));
  llvm::erase_if(dims, [&](int64_t dim) { return shapeOf(tensor)[dim] == 1; });
  return dims;
}

/// The result of `view`, whose operand is `ramp`.
std::optional<Ramp> throughView(Operation* view, const Ramp& ramp) {
  const Value input = view->getOperand(0);
  const Value result = view->getResult(0);
  Ramp seen{ramp.constant, Shape(rankOf(result), 0)};
  if (auto op = dyn_cast<TransposeOp>(view)) {
    seen.steps = pick(ramp.steps, op.getPermutation());
  } else if (auto op = dyn_cast<BroadcastOp>(view)) {
    for (auto [dim, step] : llvm::zip_equal(op.getDims(), ramp.steps)) seen.steps[dim] = step;
  } else if (auto op = dyn_cast<SliceOp>(view); op && elementsIn(result) > 0) {
    for (auto [step, start] : llvm::zip_equal(ramp.steps, op.getStarts())) {
      seen.constant += step * start;
    }
    for (int64_t dim : longDims(result)) seen.steps[dim] = ramp.steps[dim] * op.getSteps()[dim];
  } else if (!isFlat(ramp)) {
    const Shape from = longDims(input);
    const Shape to = longDims(result);
    if (!isa<ReshapeOp>(view) || pick(shapeOf(input), from) != pick(shapeOf(result), to)) {
      return std::nullopt;
    }
    for (auto [source, target] : llvm::zip_equal(from, to)) seen.steps[target] = ramp.steps[source];
  }
  return seen;
}

/// The result of the elementwise `op` where its operands are `numbers`.
std::optional<double> resultFor(Operation* op, ArrayRef<double> numbers) {
  Block scratch;
  Builder builder(op->getLoc(), op->getContext());
  builder.setInsertionPointToEnd(&scratch);
  SmallVector<Value> fills;
  for (auto [operand, number] : llvm::zip_equal(op->getOperands(), numbers)) {
    fills.push_back(builder.fill(typeOf(operand), number));
  }
  Operation* copy = builder.clone(*op);
  copy->setOperands(fills);
  const TypedAttr value = evaluateFirstElement(copy->getResult(0));
  return value ? fillOf(builder.fill({}, value)) : std::nullopt;
}

class Reader {
 public:
  std::optional<Ramp> ramp(Value tensor) {
    const Type element = typeOf(tensor).getElementType();
    Operation* op = tensor.getDefiningOp();
    if (!op || !(element.isInteger(32) || element.isInteger(64)) || ++opsRead_ > kMostOpsRead) {
      return std::nullopt;
    }
    const std::optional<Ramp> found = uncheckedRamp(op, tensor);
    return found && isModest(*found, shapeOf(tensor)) ? found : std::nullopt;
  }

  std::optional<TwoSided> twoSided(Value tensor) {
    Operation* op = tensor.getDefiningOp();
    if (!op || ++opsRead_ > kMostOpsRead) return std::nullopt;
    if (isa<View>(op)) {
      const std::optional<TwoSided> input = twoSided(op->getOperand(0));
      const std::optional<Ramp> test = input ? throughView(op, input->test) : std::nullopt;
      if (!test) return std::nullopt;
      return TwoSided{*test, input->inside, input->outside};
    }
    if (auto comparison = dyn_cast<CompareOp>(op)) {
      if (std::optional<Ramp> test = inequality(comparison)) return TwoSided{*test, 1, 0};
    }
    return isa<Elementwise>(op) ? mapSides(op) : std::nullopt;
  }

 private:
  std::optional<Ramp> uncheckedRamp(Operation* op, Value tensor) {
    if (isa<IotaOp>(op)) return Ramp{0, {elementsIn(tensor) == 1 ? 0 : 1}};
    if (auto fill = dyn_cast<FillOp>(op)) {
      return Ramp{cast<IntegerAttr>(fill.getValue()).getInt(), Shape(rankOf(tensor), 0)};
    }
    if (!isa<View, ConvertOp, AddOp, SubOp, MulOp>(op)) return std::nullopt;
    std::optional<Ramp> a = ramp(op->getOperand(0));
    if (!a || isa<ConvertOp>(op)) return a;
    if (isa<View>(op)) return throughView(op, *a);
    const std::optional<Ramp> b = ramp(op->getOperand(1));
    if (!b) return std::nullopt;
    if (!isa<MulOp>(op)) return combination(1, *a, isa<AddOp>(op) ? 1 : -1, *b);
    if (isFlat(*b)) return combination(b->constant, *a, 0, *b);
    if (isFlat(*a)) return combination(0, *a, a->constant, *b);
    return std::nullopt;
  }

  /// What is at least 0 exactly where `op` holds.
  std::optional<Ramp> inequality(CompareOp op) {
    using enum Comparison;
    const Comparison kind = op.getKind();
    if (kind == Eq || kind == Ne) return std::nullopt;
    const std::optional<Ramp> lhs = ramp(op.getLhs());
    const std::optional<Ramp> rhs = ramp(op.getRhs());
    if (!lhs || !rhs) return std::nullopt;
    const int64_t sign = kind == Ge || kind == Gt ? 1 : -1;
    Ramp test = combination(sign, *lhs, -sign, *rhs);
    if (kind == Gt || kind == Lt) --test.constant;
    return test;
  }

  /// An elementwise op on fills and on tensors that change at the same boundary.
  std::optional<TwoSided> mapSides(Operation* op) {
    constexpr double kLargestExactInteger = 0x1p52;
    std::optional<Ramp> test;
    SmallVector<double> insides;
    SmallVector<double> outsides;
    for (Value operand : op->getOperands()) {
      const std::optional<double> number = fillOf(operand);
      const std::optional<TwoSided> sides = number ? std::nullopt : twoSided(operand);
      if (!number && (!sides || (test && *test != sides->test))) return std::nullopt;
      if (sides) test = sides->test;
      insides.push_back(number ? *number : sides->inside);
      outsides.push_back(number ? *number : sides->outside);
      if (typeOf(operand).getElementType().isInteger() &&
          std::max(std::abs(insides.back()), std::abs(outsides.back())) > kLargestExactInteger) {
        return std::nullopt;
      }
    }
    const std::optional<double> inside = resultFor(op, insides);
    const std::optional<double> outside = resultFor(op, outsides);
    if (!test || !inside || !outside) return std::nullopt;
    return TwoSided{*test, *inside, *outside};
  }

  int opsRead_ = 0;
};

}  // namespace

std::optional<Ramp> rampOf(Value tensor) { return Reader().ramp(tensor); }

std::optional<TwoSided> twoSidedOf(Value tensor) { return Reader().twoSided(tensor); }

}  // namespace meshwright::nn
