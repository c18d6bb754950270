// GELU is written with its factors in many orders, so its two parts are compared as polynomials.
#include "dialects/nn/ops/gelu.h"

#include "passes/recognize/patterns.h"

namespace meshwright::nn {
namespace {

constexpr int kDeepestTerm = 6;

/// Coefficients by the powers of the input and of the gate, which is the erf or the tanh.
using Polynomial = std::map<std::pair<int, int>, double>;

bool isArithmetic(Operation* op) { return isa_and_present<AddOp, MulOp, DivOp>(op); }

/// `root` and the values from which it follows by a few sums and products.
SmallVector<Value> termsOf(Value root) {
  SmallVector<Value> terms{root};
  for (size_t next = 0, depth = 0; depth < kDeepestTerm; ++depth) {
    for (const size_t end = terms.size(); next < end; ++next) {
      Operation* op = terms[next].getDefiningOp();
      if (isArithmetic(op)) llvm::append_range(terms, op->getOperands());
    }
  }
  return terms;
}

std::optional<Polynomial> expand(Value value, Value input, Value gate, int depth = kDeepestTerm) {
  if (value == input) return Polynomial{{{1, 0}, 1}};
  if (value == gate) return Polynomial{{{0, 1}, 1}};
  if (const std::optional<double> number = fillOf(value)) return Polynomial{{{0, 0}, *number}};
  Operation* op = value.getDefiningOp();
  if (!isArithmetic(op) || depth == 0) return std::nullopt;
  std::optional<Polynomial> lhs = expand(op->getOperand(0), input, gate, depth - 1);
  std::optional<Polynomial> rhs = expand(op->getOperand(1), input, gate, depth - 1);
  if (!lhs || !rhs) return std::nullopt;
  if (isa<AddOp>(op)) {
    for (auto [powers, coefficient] : *rhs) (*lhs)[powers] += coefficient;
    return lhs;
  }
  if (isa<DivOp>(op)) {
    const std::optional<double> divisor = fillOf(op->getOperand(1));
    if (!divisor) return std::nullopt;
    rhs = Polynomial{{{0, 0}, 1 / *divisor}};
  }
  Polynomial product;
  for (auto [p, a] : *lhs) {
    for (auto [q, b] : *rhs) product[{p.first + q.first, p.second + q.second}] += a * b;
  }
  return product;
}

bool expandsTo(const Polynomial& expected, Value value, Value input, Value gate) {
  const std::optional<Polynomial> found = expand(value, input, gate);
  return found && std::ranges::equal(*found, expected, [&](const auto& a, const auto& b) {
           return a.first == b.first && isClose(a.second, b.second, value);
         });
}

}  // namespace

Value recognizeGelu(Operation* op, Builder& builder) {
  const Polynomial gated{{{1, 0}, 0.5}, {{1, 1}, 0.5}};
  const Polynomial ofErf{{{1, 0}, 1 / std::numbers::sqrt2}};
  const Polynomial ofTanh{{{1, 0}, gelu::kLinear}, {{3, 0}, gelu::kCubic}};
  const Value result = op->getResult(0);
  for (Value gate : termsOf(result)) {
    Operation* function = gate.getDefiningOp();
    if (!isa_and_present<ErfOp, TanhOp>(function)) continue;
    const bool exact = isa<ErfOp>(function);
    const Value argument = function->getOperand(0);
    for (Value x : termsOf(argument)) {
      if (expandsTo(exact ? ofErf : ofTanh, argument, x, gate) &&
          expandsTo(gated, result, x, gate)) {
        return exact ? apply<GeluOp>(builder(x)) : apply<GeluTanhOp>(builder(x));
      }
    }
  }
  return nullptr;
}

}  // namespace meshwright::nn
