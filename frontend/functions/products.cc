#include "frontend/functions/products.h"

#include "dialects/limits.h"
#include "frontend/functions/broadcasting.h"

namespace meshwright::fn {
namespace {

/// A tensor with a label per dimension. Letters label themselves, and the dimensions that
/// broadcast are -1, -2, ... from the innermost.
struct Term {
  Tensor tensor;
  Shape labels;
};

Shape batchLabels(int64_t count, StringRef letters = "") {
  Shape labels = range(-count, 0);
  llvm::append_range(labels, letters);
  return labels;
}

/// Sums over the labels that are not `wanted`.
Term keepOnly(const Term& term, ArrayRef<int64_t> wanted) {
  Shape dims = range(0, term.tensor.rank());
  llvm::erase_if(dims, [&](int64_t dim) { return llvm::is_contained(wanted, term.labels[dim]); });
  return {sum(term.tensor, dims), pick(term.labels, otherDims(term.tensor.rank(), dims))};
}

/// The size of `term` along `label`; 1 if it has no such dimension.
int64_t sizeAlong(const Term& term, int64_t label) {
  const auto* found = llvm::find(term.labels, label);
  return found == term.labels.end() ? 1 : term.tensor.shape()[found - term.labels.begin()];
}

/// Drops the dimensions of size 1 that broadcast against `other`.
Term withoutStretchedDims(const Term& term, const Term& other) {
  Shape dims = range(0, term.tensor.rank());
  llvm::erase_if(dims, [&](int64_t dim) {
    return term.tensor.shape()[dim] == 1 && sizeAlong(other, term.labels[dim]) != 1;
  });
  return {reshape(term.tensor, pick(term.tensor.shape(), dims)), pick(term.labels, dims)};
}

Shape unionOf(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  llvm::SmallSetVector<int64_t, 8> labels(a.begin(), a.end());
  labels.insert_range(b);
  return {labels.begin(), labels.end()};
}

/// The product with the labels `result`, each of which one of the terms has.
Result multiply(const Term& left, const Term& right, ArrayRef<int64_t> result) {
  Term a = withoutStretchedDims(left, right);
  Term b = withoutStretchedDims(right, left);
  a = keepOnly(a, unionOf(b.labels, result));
  b = keepOnly(b, unionOf(a.labels, result));
  for (auto [label, size] : llvm::zip_equal(a.labels, a.tensor.shape())) {
    if (llvm::is_contained(b.labels, label) && sizeAlong(b, label) != size) {
      return refuse(left.tensor, "cannot multiply {0} by {1}", listText(left.tensor.shape()),
                    listText(right.tensor.shape()));
    }
  }
  const Shape all = unionOf(a.labels, b.labels);
  const std::string alphabet = equationLetters(std::ssize(all));
  const auto letters = [&](ArrayRef<int64_t> labels) {
    std::string text;
    for (int64_t label : labels) text += alphabet[llvm::find(all, label) - all.begin()];
    return text;
  };
  const Tensor product =
      dot(letters(a.labels) + "," + letters(b.labels) + "->" + letters(result), a.tensor, b.tensor);
  if (failed(checkShape(product, product.shape()))) return failure();
  return product;
}

/// Like `multiply`, but the summed dimension `k` does not broadcast.
Result multiplyMatrices(const Term& a, const Term& b, ArrayRef<int64_t> result) {
  if (std::ssize(a.labels) == a.tensor.rank() && std::ssize(b.labels) == b.tensor.rank() &&
      sizeAlong(a, 'k') == sizeAlong(b, 'k')) {
    return multiply(a, b, result);
  }
  return refuse(a.tensor, "cannot multiply {0} by {1}", listText(a.tensor.shape()),
                listText(b.tensor.shape()));
}

/// Booleans are multiplied as int64.
Tensors asFactors(ArrayRef<Tensor> operands) {
  return llvm::map_to_vector(promoteTogether(operands), [](Tensor x) {
    return isBool(x) ? convert(x, x.builder().getI64Type()) : x;
  });
}

/// The labels of an einsum term in which "..." stands for `batchRank` dimensions.
std::optional<Shape> parseTerm(StringRef text, int64_t batchRank) {
  auto [before, after] = text.split("...");
  if (!llvm::all_of(before, llvm::isAlpha) || !llvm::all_of(after, llvm::isAlpha)) return {};
  Shape labels(before.begin(), before.end());
  llvm::append_range(labels, batchLabels(text.contains("...") ? batchRank : 0, after));
  return labels;
}

/// Keeps the diagonal wherever a label repeats.
FailureOr<Term> takeDiagonals(Term term) {
  for (int64_t dim = term.tensor.rank() - 1; dim > 0; --dim) {
    const int64_t first = llvm::find(term.labels, term.labels[dim]) - term.labels.begin();
    if (first == dim) continue;
    const ArrayRef<int64_t> shape = term.tensor.shape();
    if (shape[first] != shape[dim])
      return refuse(term.tensor, "{0} has no diagonal", listText(shape));
    const Tensor rows = term.tensor.builder().iota(shape, first);
    term.tensor =
        sum(select(equal(rows, term.tensor.builder().iota(shape, dim)), term.tensor, 0), dim);
    term.labels.erase(term.labels.begin() + dim);
  }
  return term;
}

/// Without an arrow, the result has the letters that stand once, in order.
std::string implicitResult(StringRef operands) {
  std::string letters;
  for (char letter : operands) {
    if (llvm::isAlpha(letter) && operands.count(letter) == 1) letters += letter;
  }
  llvm::sort(letters);
  return "..." + letters;
}

}  // namespace

Result matmul(Tensor a, Tensor b) {
  const auto termOf = [](Tensor x, StringRef letters) {
    return Term{x, x.rank() < 2 ? Shape{'k'} : batchLabels(x.rank() - 2, letters)};
  };
  Shape result = batchLabels(std::max<int64_t>({a.rank(), b.rank(), 2}) - 2);
  if (a.rank() > 1) result.push_back('i');
  if (b.rank() > 1) result.push_back('j');
  const Tensors factors = asFactors({a, b});
  return multiplyMatrices(termOf(factors[0], "ik"), termOf(factors[1], "kj"), result);
}

Result matrixProduct(Tensor a, bool transposeA, Tensor b, bool transposeB) {
  const Tensors factors = asFactors({a, b});
  return multiplyMatrices({factors[0], batchLabels(0, transposeA ? "ki" : "ik")},
                          {factors[1], batchLabels(0, transposeB ? "jk" : "kj")}, {'i', 'j'});
}

Result linear(Tensor x, Tensor weight, Tensor bias) {
  if (x.rank() == 0 || weight.rank() != 2 || x.shape().back() != weight.shape().back()) {
    return refuse(x, "an input of shape {0} does not fit a weight of shape {1}, which is [out, in]",
                  listText(x.shape()), listText(weight.shape()));
  }
  const Tensors factors = asFactors({x, weight});
  MW_TRY(const Tensor product,
         multiply({factors[0], batchLabels(x.rank() - 1, "k")}, {factors[1], batchLabels(0, "jk")},
                  batchLabels(x.rank() - 1, "j")));
  if (!bias) return product;
  MW_TRY(bias, stretch(convert(bias, product.elementType()), product.shape()));
  return product + bias;
}

Result einsum(StringRef equation, ArrayRef<Tensor> operands) {
  if (std::ssize(operands) > limits::kMostEinsumOperands) {
    return refuse(operands[0], "an einsum has {0} operands, and the limit is {1}; divide it",
                  operands.size(), limits::kMostEinsumOperands);
  }
  std::string compact = equation.str();
  std::erase(compact, ' ');
  const auto misfit = [&] {
    const auto shapes = llvm::map_to_vector(operands, [](Tensor x) { return listText(x.shape()); });
    return refuse(operands[0], "the equation '{0}' does not fit operands of {1}", equation,
                  llvm::join(shapes, " and "));
  };
  const auto [given, written] = StringRef(compact).split("->");
  const auto texts = llvm::to_vector(llvm::split(given, ','));
  if (texts.size() != operands.size()) return misfit();

  SmallVector<Term> terms;
  Shape all;
  for (auto [text, x] : llvm::zip_equal(texts, asFactors(operands))) {
    const int64_t unnamed = x.rank() - llvm::count_if(text, llvm::isAlpha);
    const std::optional<Shape> labels = parseTerm(text, std::max<int64_t>(unnamed, 0));
    if (!labels || std::ssize(*labels) != x.rank()) return misfit();
    MW_TRY(terms.emplace_back(), takeDiagonals({x, *labels}));
    all = unionOf(all, *labels);
  }
  const std::optional<Shape> result =
      parseTerm(given.size() < compact.size() ? written.str() : implicitResult(given),
                llvm::count_if(all, [](int64_t label) { return label < 0; }));
  if (!result || unionOf(*result, {}) != *result || unionOf(all, *result) != all) return misfit();

  Term product = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Shape needed = *result;
    for (const Term& later : llvm::drop_begin(terms, i + 1)) needed = unionOf(needed, later.labels);
    const Shape present = unionOf(product.labels, terms[i].labels);
    llvm::erase_if(needed, [&](int64_t label) { return !llvm::is_contained(present, label); });
    MW_TRY(const Tensor tensor, multiply(product, terms[i], needed));
    product = {tensor, needed};
  }
  product = keepOnly(product, *result);
  return transpose(product.tensor, llvm::map_to_vector(*result, [&](int64_t label) -> int64_t {
                     return llvm::find(product.labels, label) - product.labels.begin();
                   }));
}

}  // namespace meshwright::fn
