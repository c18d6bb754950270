// Matrix products and Einsum. Each product of two tensors is one nn.dot.
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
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

Shape joined(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  llvm::SmallSetVector<int64_t, 8> labels(a.begin(), a.end());
  labels.insert_range(b);
  return {labels.begin(), labels.end()};
}

/// The product with the labels `result`, each of which one of the terms has.
Result multiply(Node& node, const Term& left, const Term& right, ArrayRef<int64_t> result) {
  Term a = withoutStretchedDims(left, right);
  Term b = withoutStretchedDims(right, left);
  a = keepOnly(a, joined(b.labels, result));
  b = keepOnly(b, joined(a.labels, result));
  for (auto [label, size] : llvm::zip_equal(a.labels, a.tensor.shape())) {
    if (llvm::is_contained(b.labels, label) && sizeAlong(b, label) != size) {
      return node.invalid("it cannot multiply {0} by {1}", listText(left.tensor.shape()),
                          listText(right.tensor.shape()));
    }
  }
  const Shape all = joined(a.labels, b.labels);
  const std::string alphabet = equationLetters(std::ssize(all));
  const auto letters = [&](ArrayRef<int64_t> labels) {
    std::string text;
    for (int64_t label : labels) text += alphabet[llvm::find(all, label) - all.begin()];
    return text;
  };
  const Tensor product =
      dot(letters(a.labels) + "," + letters(b.labels) + "->" + letters(result), a.tensor, b.tensor);
  if (failed(node.checkShape(product.shape()))) return failure();
  return product;
}

/// Like `multiply`, but the summed dimension `k` does not broadcast.
Result multiplyMatrices(Node& node, const Term& a, const Term& b, ArrayRef<int64_t> result) {
  if (std::ssize(a.labels) == a.tensor.rank() && std::ssize(b.labels) == b.tensor.rank() &&
      sizeAlong(a, 'k') == sizeAlong(b, 'k')) {
    return multiply(node, a, b, result);
  }
  return node.invalid("it cannot multiply {0} by {1}", listText(a.tensor.shape()),
                      listText(b.tensor.shape()));
}

Result convertMatMul(Node& node) {
  const auto termOf = [](Tensor x, StringRef letters) {
    return Term{x, x.rank() < 2 ? Shape{'k'} : batchLabels(x.rank() - 2, letters)};
  };
  const Tensor a = node.input(0);
  const Tensor b = node.input(1);
  Shape result = batchLabels(std::max<int64_t>({a.rank(), b.rank(), 2}) - 2);
  if (a.rank() > 1) result.push_back('i');
  if (b.rank() > 1) result.push_back('j');
  return multiplyMatrices(node, termOf(a, "ik"), termOf(b, "kj"), result);
}

Result convertGemm(Node& node) {
  const Term a{node.input(0), batchLabels(0, node.flag("transA") ? "ki" : "ik")};
  const Term b{node.input(1), batchLabels(0, node.flag("transB") ? "jk" : "kj")};
  MW_TRY(const Tensor product, multiplyMatrices(node, a, b, {'i', 'j'}));
  const double alpha = node.number("alpha", 1);
  const Tensor scaled = alpha == 1 ? product : product * alpha;
  if (!node.input(2) || node.number("beta", 1) == 0) return scaled;
  MW_TRY(const Tensor bias, node.stretch(node.input(2) * node.number("beta", 1), scaled.shape()));
  return scaled + bias;
}

/// The labels of an Einsum term in which "..." stands for `batchRank` dimensions.
std::optional<Shape> parseTerm(StringRef text, int64_t batchRank) {
  auto [before, after] = text.split("...");
  if (!llvm::all_of(before, llvm::isAlpha) || !llvm::all_of(after, llvm::isAlpha)) return {};
  Shape labels(before.begin(), before.end());
  llvm::append_range(labels, batchLabels(text.contains("...") ? batchRank : 0, after));
  return labels;
}

/// Keeps the diagonal wherever a label repeats.
FailureOr<Term> takeDiagonals(Node& node, Term term) {
  for (int64_t dim = term.tensor.rank() - 1; dim > 0; --dim) {
    const int64_t first = llvm::find(term.labels, term.labels[dim]) - term.labels.begin();
    if (first == dim) continue;
    const ArrayRef<int64_t> shape = term.tensor.shape();
    if (shape[first] != shape[dim]) return node.invalid("{0} has no diagonal", listText(shape));
    const Tensor rows = node.builder().iota(shape, first);
    term.tensor = sum(select(equal(rows, node.builder().iota(shape, dim)), term.tensor, 0), dim);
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

Result convertEinsum(Node& node) {
  std::string equation = node.text("equation").str();
  std::erase(equation, ' ');
  const auto misfit = [&] {
    const auto shapes =
        llvm::map_to_vector(node.inputs(), [](Tensor x) { return listText(x.shape()); });
    return node.invalid("its equation '{0}' does not fit inputs of {1}", equation,
                        llvm::join(shapes, " and "));
  };
  const auto [operands, written] = StringRef(equation).split("->");
  const auto texts = llvm::to_vector(llvm::split(operands, ','));
  if (texts.size() != node.inputs().size()) return misfit();

  SmallVector<Term> terms;
  Shape all;
  for (auto [text, x] : llvm::zip_equal(texts, node.inputs())) {
    const int64_t unnamed = x.rank() - llvm::count_if(text, llvm::isAlpha);
    const std::optional<Shape> labels = parseTerm(text, std::max<int64_t>(unnamed, 0));
    if (!labels || std::ssize(*labels) != x.rank()) return misfit();
    MW_TRY(terms.emplace_back(), takeDiagonals(node, {x, *labels}));
    all = joined(all, *labels);
  }
  const std::optional<Shape> result =
      parseTerm(operands.size() < equation.size() ? written.str() : implicitResult(operands),
                llvm::count_if(all, [](int64_t label) { return label < 0; }));
  if (!result || joined(*result, {}) != *result || joined(all, *result) != all) return misfit();

  Term product = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Shape needed = *result;
    for (const Term& later : llvm::drop_begin(terms, i + 1)) needed = joined(needed, later.labels);
    const Shape present = joined(product.labels, terms[i].labels);
    llvm::erase_if(needed, [&](int64_t label) { return !llvm::is_contained(present, label); });
    MW_TRY(const Tensor tensor, multiply(node, product, terms[i], needed));
    product = {tensor, needed};
  }
  product = keepOnly(product, *result);
  return transpose(product.tensor, llvm::map_to_vector(*result, [&](int64_t label) -> int64_t {
                     return llvm::find(product.labels, label) - product.labels.begin();
                   }));
}

}  // namespace

Converters productConverters() {
  return {{"Einsum", convertEinsum}, {"Gemm", convertGemm}, {"MatMul", convertMatMul}};
}

}  // namespace meshwright::onnx_import
