#include "dialects/nn/ops.h"

namespace meshwright::nn {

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

Tensor DotOp::pullback(unsigned operand, Tensor g) {
  auto [lhs, rhs, result] = getTerms();
  Builder& builder = g.builder();
  if (operand == 0) return dot((result + "," + rhs + "->" + lhs).str(), g, builder(getRhs()));
  return dot((lhs + "," + result + "->" + rhs).str(), builder(getLhs()), g);
}

Value DotOp::simplify(Builder& builder) {
  if (elementsIn(getLhs()) == 0 || elementsIn(getRhs()) == 0) return builder.fill(getType(), 0);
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
