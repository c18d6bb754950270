#include "dialects/nn/ops.h"

namespace meshwright::nn {
namespace {

std::string lettersAt(StringRef term, ArrayRef<int64_t> dims) {
  std::string letters;
  for (const int64_t dim : dims) letters += term[dim];
  return letters;
}

Shape dimsAmong(StringRef term, StringRef letters) {
  Shape dims = range(0, std::ssize(term));
  llvm::erase_if(dims, [&](int64_t dim) { return !letters.contains(term[dim]); });
  return dims;
}

/// The product of `narrow`, which is operand `side` without the dimensions along which it repeats.
Tensor withoutRepeats(DotOp op, unsigned side, Tensor narrow, ArrayRef<int64_t> keptDims) {
  const std::array<StringRef, 3> terms = op.getTerms();
  const std::string own = lettersAt(terms[side], keptDims);
  const Shape otherKept = dimsAmong(terms[1 - side], own + terms[2].str());
  const std::string others = lettersAt(terms[1 - side], otherKept);
  const Tensor whole = narrow.builder()(op.getOperand(1 - side));
  const Tensor other = sum(whole, otherDims(whole.rank(), otherKept));
  const Shape resultKept = dimsAmong(terms[2], own + others);
  const std::string result = lettersAt(terms[2], resultKept);
  Tensor product;
  if (own.empty()) {
    const Shape order =
        llvm::map_to_vector(result, [&](char letter) -> int64_t { return others.find(letter); });
    product = transpose(other * broadcastTo(narrow, other.shape()), order);
  } else {
    product = side == 0 ? dot(own + "," + others + "->" + result, narrow, other)
                        : dot(others + "," + own + "->" + result, other, narrow);
  }
  return broadcast(product, op.getType().getShape(), resultKept);
}

}  // namespace

std::array<StringRef, 3> DotOp::getTerms() {
  auto [operands, result] = getEquation().split("->");
  auto [lhs, rhs] = operands.split(',');
  return {lhs, rhs, result};
}

LogicalResult DotOp::verify() {
  if (!getEquation().contains("->") || !getEquation().contains(',')) {
    return emitOpError() << "needs an equation like \"ij,jk->ik\", but has " << getEquationAttr();
  }
  const std::array<StringRef, 3> terms = getTerms();
  const std::array<Value, 3> tensors{getLhs(), getRhs(), getResult()};
  llvm::SmallDenseMap<char, int64_t> sizes;
  for (auto [term, tensor] : llvm::zip_equal(terms, tensors)) {
    if (std::ssize(term) != rankOf(tensor)) {
      return emitOpError() << "has the term \"" << term << "\" for a tensor of shape "
                           << listText(shapeOf(tensor)) << "; write a letter per dimension";
    }
    for (auto [letter, size] : llvm::zip_equal(term, shapeOf(tensor))) {
      if (!llvm::isAlpha(letter) || term.count(letter) > 1 || getEquation().count(letter) < 2) {
        return emitOpError() << "misuses '" << Twine(letter) << "' in " << getEquationAttr()
                             << ": a letter stands once in a term, and in two or three terms";
      }
      if (const int64_t first = sizes.try_emplace(letter, size).first->second; first != size) {
        return emitOpError() << "gives '" << Twine(letter) << "' the sizes " << first << " and "
                             << size;
      }
    }
  }
  return success();
}

FactorRule DotOp::getFactorRule() {
  SmallVector<Shape> labels;
  for (StringRef term : getTerms()) labels.emplace_back(term.begin(), term.end());
  return FactorRule::labelled(*this, labels).linearIn({{0}, {1}});
}

double DotOp::getFlops() {
  double flops = 2;
  for (const FactorRule rule = getFactorRule(); const FactorRule::Factor& factor : rule.factors)
    flops *= static_cast<double>(factor.size);
  return flops;
}

bool DotOp::sumsAnything() {
  return llvm::any_of(getFactorRule().factors, [](const FactorRule::Factor& factor) {
    return factor.kind == FactorRule::Kind::Reduced && factor.size > 1;
  });
}

bool DotOp::countsProducts(unsigned operand, int64_t dim) {
  return getEquation().count(getTerms()[operand][dim]) == 3;
}

Tensor DotOp::pullback(unsigned operand, Tensor g) {
  auto [lhs, rhs, result] = getTerms();
  Builder& builder = g.builder();
  if (operand == 0) return dot((result + "," + rhs + "->" + lhs).str(), g, builder(getRhs()));
  return dot((lhs + "," + result + "->" + rhs).str(), builder(getLhs()), g);
}

Tensor DotOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  std::string fresh = equationLetters(std::numeric_limits<int>::max());
  std::erase_if(fresh, [&](char letter) { return getEquation().contains(letter); });
  fresh.resize(lead);
  auto [lhs, rhs, result] = getTerms();
  return dot((fresh + lhs + "," + fresh + rhs + "->" + fresh + result).str(), operands[0],
             operands[1]);
}

Value DotOp::simplify(Builder& builder) {
  if (elementsIn(getLhs()) == 0 || elementsIn(getRhs()) == 0) return builder.fill(getType(), 0);
  for (const unsigned side : {0, 1}) {
    if (rankOf(getOperand(side)) == 0) {
      return withoutRepeats(*this, side, builder(getOperand(side)), {});
    }
    if (auto fill = getOperand(side).getDefiningOp<FillOp>()) {
      return withoutRepeats(*this, side, builder.fill({}, fill.getValue()), {});
    }
    if (auto repeat = getOperand(side).getDefiningOp<BroadcastOp>()) {
      return withoutRepeats(*this, side, builder(repeat.getInput()), repeat.getDims());
    }
  }
  const std::array<StringRef, 3> terms = getTerms();
  std::array<std::string, 2> letters{terms[0].str(), terms[1].str()};
  std::array<Value, 2> operands{getLhs(), getRhs()};
  for (int side : {0, 1}) {
    auto transposed = operands[side].getDefiningOp<TransposeOp>();
    if (!transposed) continue;
    operands[side] = transposed.getInput();
    for (auto [letter, dim] : llvm::zip_equal(terms[side], transposed.getPermutation())) {
      letters[side][dim] = letter;
    }
  }
  if (operands[0] == getLhs() && operands[1] == getRhs()) return nullptr;
  return dot(letters[0] + "," + letters[1] + "->" + terms[2].str(), builder(operands[0]),
             builder(operands[1]));
}

}  // namespace meshwright::nn
