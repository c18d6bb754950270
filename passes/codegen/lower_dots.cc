// Turns each nn.dot into a library's matmul, with views folded into strides, or else into a product
// and a sum for the kernel generator.
#include "dialects/exec/ops.h"
#include "dialects/nn/precision.h"
#include "passes/codegen/target.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// Up to this many multiplications per matrix, a generated loop beats a library call.
constexpr int64_t kLargestGeneratedProduct = 1024;
constexpr size_t kMaxBatchDims = 8;

/// A way to read or write one of the product's tensors.
struct Reading {
  Value base;  // Null: a copy that has its dimensions in the order of `letters`.
  std::string letters;
  nn::Strides view;

  int64_t strideOf(char letter) const { return view.strides[letters.find(letter)]; }
};

Shape positionsIn(StringRef term, StringRef letters) {
  return llvm::map_to_vector(letters, [&](char letter) -> int64_t { return term.find(letter); });
}

/// `tensor` as strides over each of the values of which it is a view, the furthest first.
SmallVector<Reading> readingsOf(Value tensor, StringRef term) {
  nn::IndexSpace space;
  const auto coordinates =
      llvm::map_to_vector(shapeOf(tensor), [&](int64_t size) { return space.loop(size); });
  nn::Index flat = nn::linearize(coordinates, shapeOf(tensor));
  SmallVector<Reading> readings;
  while (llvm::all_of(flat.terms, [&](auto term) { return term.atom < std::ssize(coordinates); })) {
    Reading reading{tensor, term.str(), {flat.constant}};
    for (const int dim : llvm::seq<int>(term.size())) {
      reading.view.strides.push_back(flat.coefficientOf(dim));
    }
    readings.insert(readings.begin(), reading);
    auto view = tensor.getDefiningOp<nn::View>();
    if (!view) break;
    flat = space.throughView(flat, shapeOf(tensor), view.getStrides());
    tensor = view->getOperand(0);
  }
  return readings;
}

class Product {
 public:
  explicit Product(nn::DotOp op) : builder_(op), terms_(op.getTerms()) {
    tensors_ = {op.getLhs(), op.getRhs(), op.getResult()};
    for (auto [term, tensor] : llvm::zip_equal(terms_, tensors_)) {
      for (auto [letter, size] : llvm::zip_equal(term, shapeOf(tensor))) sizes_[letter] = size;
    }
    // A library writes rows, so the result's last dimension has to be the right operand's.
    const std::string written = withoutUnits(terms_[2]);
    if (!written.empty() && !terms_[1].contains(written.back())) {
      std::swap(terms_[0], terms_[1]);
      std::swap(tensors_[0], tensors_[1]);
    }
    for (const char letter : terms_[2]) {
      if (!terms_[0].contains(letter)) {
        columns_ += letter;
      } else {
        (terms_[1].contains(letter) ? batch_ : rows_) += letter;
      }
    }
    for (const char letter : terms_[0]) {
      if (!terms_[2].contains(letter)) summed_ += letter;
    }
  }

  Value lower(bool libraryHasF64) {
    const int64_t m = sizeOf(rows_);
    const int64_t n = sizeOf(columns_);
    const int64_t k = sizeOf(summed_);
    const Type element = typeOf(tensors_[2]).getElementType();
    if (element.isF64() && !libraryHasF64 && takeSingles()) return callLibrary();
    const bool suitsLibrary = (element.isF32() || (element.isF64() && libraryHasF64)) && k > 1 &&
                              m * n > 1 && m * n * k > kLargestGeneratedProduct &&
                              sizeOf(batch_) > 0 && withoutUnits(batch_).size() <= kMaxBatchDims;
    return suitsLibrary ? callLibrary() : multiplyAndSum();
  }

 private:
  /// The CPU has one float64 product: few long sums of narrower numbers, which it reads as float32.
  bool takeSingles() {
    constexpr int64_t kMostLines = 1024;
    constexpr int64_t kLeastDepth = 64;
    const auto isWidened = [](Value operand) {
      auto op = operand.getDefiningOp<nn::ConvertOp>();
      return op && (nn::isHalf(op.getInput()) || typeOf(op.getInput()).getElementType().isF32());
    };
    const auto [fewer, more] = std::minmax({sizeOf(rows_), sizeOf(columns_)});
    if (!isWidened(tensors_[0]) || !isWidened(tensors_[1]) || sizeOf(batch_) != 1 || fewer < 2 ||
        more > kMostLines || sizeOf(summed_) < kLeastDepth) {
      return false;
    }
    const auto single = [&](Value operand) -> Value {
      return convert(builder_(operand.getDefiningOp()->getOperand(0)), builder_.getF32Type());
    };
    tensors_ = {single(tensors_[0]), single(tensors_[1]), tensors_[2]};
    return true;
  }

  Shape sizesOf(StringRef letters) const {
    return llvm::map_to_vector(letters, [&](char letter) { return sizes_.lookup(letter); });
  }
  int64_t sizeOf(StringRef letters) const { return elementsIn(sizesOf(letters)); }

  std::string withoutUnits(StringRef letters) const {
    std::string kept = letters.str();
    std::erase_if(kept, [&](char letter) { return sizes_.lookup(letter) == 1; });
    return kept;
  }

  Reading copyIn(const std::string& letters) const {
    return {nullptr, letters, nn::Strides::rowMajor(sizesOf(letters))};
  }

  /// The stride of the one dimension that `letters` make together, if they do.
  std::optional<int64_t> jointStride(const Reading& reading, StringRef letters) const {
    const std::string kept = withoutUnits(letters);
    if (kept.empty()) return 1;
    for (auto [outer, inner] : llvm::zip(kept, StringRef(kept).drop_front())) {
      if (reading.strideOf(outer) != reading.strideOf(inner) * sizes_.lookup(inner)) return {};
    }
    return reading.strideOf(kept.back());
  }

  /// As `exec.matmul` lists it; nothing if a library cannot take the matrix this way.
  std::optional<Shape> accessOf(const Reading& reading, StringRef rows, StringRef columns) const {
    std::optional<int64_t> rowStride = jointStride(reading, rows);
    const std::optional<int64_t> columnStride = jointStride(reading, columns);
    if (!rowStride || !columnStride) return std::nullopt;
    if (sizeOf(rows) == 1 && columnStride == 1) rowStride = sizeOf(columns);
    if (!(columnStride == 1 && *rowStride >= sizeOf(columns)) &&
        !(rowStride == 1 && *columnStride >= sizeOf(rows))) {
      return std::nullopt;
    }
    Shape access{reading.view.offset};
    for (const char letter : withoutUnits(batch_)) access.push_back(reading.strideOf(letter));
    access.append({*rowStride, *columnStride});
    return *llvm::min_element(access) >= 0 ? std::optional(access) : std::nullopt;
  }

  std::pair<Value, Shape> read(size_t side, const std::string& rows, const std::string& columns) {
    for (const Reading& reading : readingsOf(tensors_[side], terms_[side])) {
      if (auto access = accessOf(reading, rows, columns)) return {reading.base, *access};
    }
    const Reading copy = copyIn(batch_ + rows + columns);
    return {transpose(builder_(tensors_[side]), positionsIn(terms_[side], copy.letters)),
            accessOf(copy, rows, columns).value()};
  }

  Value callLibrary() {
    if (typeOf(tensors_[2]).getElementType().isF32()) {
      if (const auto halves = halvesOf(tensors_[0], tensors_[1])) {
        llvm::copy(*halves, tensors_.begin());
      }
    }
    const auto [lhs, lhsAccess] = read(0, rows_, summed_);
    const auto [rhs, rhsAccess] = read(1, summed_, columns_);
    Reading written = copyIn(terms_[2].str());
    std::optional<Shape> access = accessOf(written, rows_, columns_);
    if (!access || access->back() != 1) {
      written = copyIn(batch_ + rows_ + columns_);
      access = accessOf(written, rows_, columns_);
    }
    Shape sizes = sizesOf(withoutUnits(batch_));
    sizes.append({sizeOf(rows_), sizeOf(columns_), sizeOf(summed_)});
    const Tensor product = builder_.make<exec::MatmulOp>(
        typeOf(tensors_[2]).clone(sizesOf(written.letters)), lhs, rhs, /*bias=*/Value(), sizes,
        lhsAccess, rhsAccess, access.value(), exec::Activation::Identity, /*fallback=*/nullptr);
    return transpose(product, positionsIn(written.letters, terms_[2]));
  }

  Value multiplyAndSum() {
    // The last dimension is the one that is vectorized, so it should be contiguous.
    const std::string right = withoutUnits(terms_[1]);
    const bool sumsLast = right.empty() || StringRef(summed_).contains(right.back());
    const std::string domain = sumsLast ? terms_[2].str() + summed_ : summed_ + terms_[2].str();
    const auto stretched = [&](size_t side) {
      std::string own = domain;
      std::erase_if(own, [&](char letter) { return !terms_[side].contains(letter); });
      return broadcast(transpose(builder_(tensors_[side]), positionsIn(terms_[side], own)),
                       sizesOf(domain), positionsIn(domain, own));
    };
    const Tensor lhs = stretched(0);
    return sum(lhs * stretched(1), positionsIn(domain, summed_));
  }

  nn::Builder builder_;
  std::array<StringRef, 3> terms_;
  std::array<Value, 3> tensors_;
  llvm::SmallDenseMap<char, int64_t> sizes_;
  std::string batch_;
  std::string rows_;
  std::string columns_;
  std::string summed_;
};

}  // namespace

LogicalResult lowerDots(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (nn::DotOp op : llvm::to_vector(task.getOps<nn::DotOp>())) {
      op.replaceAllUsesWith(Product(op).lower(/*libraryHasF64=*/isForCuda(module)));
      op.erase();
    }
    eraseDeadOps(*task.getBody());
  }
  return success();
}

}  // namespace meshwright
