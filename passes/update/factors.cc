#include "passes/update/factors.h"

#include "passes/locations.h"
#include "passes/sharding/factor_split.h"

namespace meshwright::update {
namespace {

using dist::Sharding;

/// The letters that both operands have.
std::string sharedLetters(nn::DotOp product) {
  const auto terms = product.getTerms();
  std::string shared = terms[0].str();
  std::erase_if(shared, [&](char letter) { return !terms[1].contains(letter); });
  return shared;
}

std::string unusedLetters(StringRef equation) {
  std::string unused;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    if (!equation.contains(letter)) unused += letter;
  }
  return unused;
}

}  // namespace

std::optional<Factors> Factors::of(Value gradient) {
  auto product = gradient.getDefiningOp<nn::DotOp>();
  if (!product || !gradient.hasOneUse() || elementsIn(gradient) == 0) return std::nullopt;
  const dist::MeshAttr mesh = dist::shardingAttrOf(gradient).getMesh();
  const auto isWholeSum = [&](Value factor) {
    const Sharding sharding = dist::shardingOf(factor);
    return sharding.mesh == mesh && sharding.partial.empty() && elementsIn(factor) > 0;
  };
  const std::string shared = sharedLetters(product);
  const bool isBatched = product.getTerms()[2].find_first_of(shared) != StringRef::npos;
  if (isBatched || !llvm::all_of(product->getOperands(), isWholeSum) ||
      unusedLetters(product.getEquation()).size() < shared.size()) {
    return std::nullopt;
  }
  return Factors(product);
}

int64_t Factors::depth() const {
  const auto terms = product_.getTerms();
  int64_t depth = 1;
  for (auto [letter, size] : llvm::zip_equal(terms[0], shapeOf(product_.getLhs()))) {
    if (terms[1].contains(letter)) depth *= size;
  }
  return depth;
}

std::array<Sharding, 2> Factors::neededFor(const Sharding& result) const {
  const nn::FactorRule rule = product_.getFactorRule();
  FactorSplit split(rule, result.mesh);
  split.adopt(2, result);
  return {split.shardingOf(0, shapeOf(product_.getLhs())),
          split.shardingOf(1, shapeOf(product_.getRhs()))};
}

void Factors::gatherFor(const Sharding& result) const {
  OpBuilder builder(product_);
  const Location place =
      withFact(product_.getLoc(), kReasonFact,
               builder.getStringAttr(
                   "a gradient's factors are smaller than it is, and travel in its place"));
  for (auto [factor, needed] : llvm::zip_equal(product_->getOpOperands(), neededFor(result))) {
    factor.set(builder.create<dist::ReshardOp>(place, factor.get(), needed.attr()));
  }
  dist::setSharding(product_, result.attr());
}

nn::Tensor Factors::squaredNorm(nn::Builder& builder) const {
  const std::string rows = sharedLetters(product_);
  const std::string otherRows = unusedLetters(product_.getEquation()).substr(0, rows.size());
  const auto innerProducts = [&](unsigned side) {
    const StringRef term = product_.getTerms()[side];
    std::string other = term.str();
    for (auto [row, otherRow] : llvm::zip_equal(rows, otherRows)) other[term.find(row)] = otherRow;
    const nn::Tensor factor = convert(builder(product_->getOperand(side)), builder.getF64Type());
    return dot((term + "," + other + "->" + rows + otherRows).str(), factor, factor);
  };
  const nn::Tensor lhs = innerProducts(0);
  return sum(lhs * innerProducts(1), range(0, lhs.rank()));
}

}  // namespace meshwright::update
