// Turns each convolution into a library's, or else into windows and an nn.dot.
#include <bit>
#include <numeric>

#include "dialects/exec/ops.h"
#include "dialects/nn/sliding.h"
#include "passes/codegen/target.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

using nn::Convolution;
using nn::joined;
using nn::Tensor;
using enum nn::Convolution::Role;

/// Up to this many multiplications, a generated loop beats a library call.
constexpr double kLargestGenerated = 4096;
/// cuDNN counts elements in an int.
constexpr double kLargestForLibrary = std::numeric_limits<int32_t>::max();
constexpr double kMostLibraryCalls = 64;
constexpr double kLargestPadded = 0x1p48;

double productOf(ArrayRef<int64_t> sizes) {
  double product = 1;
  for (const int64_t size : sizes) product *= static_cast<double>(size);
  return product;
}

/// The part of `tensor` with these spatial `starts` and `sizes`, which has zeros where it sticks
/// out.
Tensor region(Tensor tensor, ArrayRef<int64_t> starts, ArrayRef<int64_t> sizes) {
  const Shape shape = joined(tensor.shape().take_front(2), sizes);
  Shape kept = shape;
  Shape from(shape.size(), 0);
  Shape to = from;
  for (auto [dim, start, size] : llvm::zip_equal(range(2, tensor.rank()), starts, sizes)) {
    from[dim] = std::max<int64_t>(start, 0);
    to[dim] = from[dim] - start;
    kept[dim] = std::min(start + size, tensor.shape()[dim]) - from[dim];
    if (kept[dim] <= 0) return tensor.builder().fill(tensor.type().clone(shape), 0);
  }
  const Shape steps(shape.size(), 1);
  if (tensor.shape() != ArrayRef(kept)) tensor = slice(tensor, kept, from, steps);
  return kept == shape ? tensor : pad(tensor, shape, to, steps);
}

Shape negated(ArrayRef<int64_t> values) { return llvm::map_to_vector(values, std::negate()); }

class Lowering {
 public:
  Lowering(Operation* op, Convolution form)
      : builder_(op), form_(std::move(form)), sliding_(form_.sliding) {}

  /// Null after an error.
  Value lower(bool forCuda) {
    const auto isEmpty = [](Value tensor) { return elementsIn(tensor) == 0; };
    if (llvm::any_of(form_.tensors, isEmpty)) return builder_.fill(typeOf(result()), 0);
    Shape bounds(shapeOf(form_.tensors[X]));
    for (const int64_t dim : dims()) {
      bounds[dim + 2] = std::max(sliding_.span(dim, sizesOf(Y)[dim]), sizesOf(X)[dim]);
    }
    if (productOf(bounds) > kLargestPadded) {
      builder_.emitError() << "the convolution's windows cover " << listText(bounds)
                           << " elements, which is too many; use smaller strides and dilations";
      return nullptr;
    }
    const ArrayRef<int64_t> w = shapeOf(form_.tensors[W]);
    const double outputs = productOf(shapeOf(form_.tensors[Y]));
    const int64_t samples = samplesPerCall(std::max(productOf(bounds), outputs));
    const bool suitsLibrary = typeOf(result()).getElementType().isF32() &&
                              outputs * productOf(w.drop_front()) > kLargestGenerated &&
                              samples > 0 && productOf(w) <= kLargestForLibrary &&
                              (!forCuda || repeatsInCudnn());
    if (suitsLibrary) return callLibrary(forCuda, samples);
    return form_.computed == X ? multiplyWindowsOfY() : multiplyWindowsOfX();
  }

 private:
  Shape dims() const { return range(0, sliding_.rank()); }
  Value result() const { return form_.tensors[form_.computed]; }
  ArrayRef<int64_t> sizesOf(Convolution::Role role) const {
    return shapeOf(form_.tensors[role]).drop_front(2);
  }

  int64_t batch() const { return shapeOf(form_.tensors[X])[0]; }

  /// How much of the batch the library takes at once, if the larger of x and y has that many
  /// `elements`. 0 if it takes none.
  int64_t samplesPerCall(double elements) const {
    if (elements <= kLargestForLibrary) return batch();
    if (elements > kMostLibraryCalls * kLargestForLibrary) return 0;
    const double fitting = static_cast<double>(batch()) * kLargestForLibrary / elements;
    return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(fitting)));
  }

  /// For dilated windows of three dimensions, cuDNN's gradients may all add in no fixed order.
  bool repeatsInCudnn() const {
    return form_.computed == Y || sliding_.rank() < 3 ||
           *llvm::max_element(sliding_.dilations) == 1;
  }

  /// The whole result, from `call` on each slice of the batch.
  Tensor bySlices(int64_t samples, std::array<Value, 2> given, RankedTensorType type,
                  function_ref<Tensor(Value, Value, RankedTensorType)> call) {
    if (samples == batch()) return call(given[0], given[1], type);
    const bool sums = form_.computed == W;
    SmallVector<Tensor> parts;
    for (int64_t first = 0; first < batch(); first += samples) {
      const int64_t count = std::min(samples, batch() - first);
      const auto own = [&](Value all) -> Value { return sliceDim(builder_(all), 0, first, count); };
      const Value lhs = own(given[0]);
      parts.push_back(
          sums ? call(lhs, own(given[1]), type)
               : call(lhs, given[1], type.clone(joined({count}, type.getShape().drop_front()))));
    }
    return sums ? std::accumulate(parts.begin() + 1, parts.end(), parts[0]) : concat(parts, 0);
  }

  /// The library sees a region of x. That is x itself if it can do all of the padding.
  Tensor callLibrary(bool forCuda, int64_t samples) {
    Shape before;
    Shape after;
    Shape starts;
    Shape sizes;
    for (const int64_t dim : dims()) {
      const int64_t span = sliding_.span(dim, sizesOf(Y)[dim]);
      const int64_t leading = sliding_.padding[dim];
      const int64_t trailing = span - leading - sizesOf(X)[dim];
      // Elements past the last window do no harm, while they are too few for another.
      const int64_t slack = sliding_.strides[dim] - 1;
      const int64_t most = sliding_.reach(dim) - 1;
      int64_t first = std::clamp<int64_t>(leading, 0, most);
      int64_t last = std::clamp<int64_t>(trailing, 0, most);
      // cuDNN pads both ends alike.
      if (forCuda) first = last = std::clamp<int64_t>(trailing + slack, 0, first);
      if (first + last >= span) first = last = 0;
      before.push_back(first);
      after.push_back(last);
      starts.push_back(first - leading);
      sizes.push_back(span - first - last + std::clamp<int64_t>(last - trailing, 0, slack));
    }
    std::array given{form_.tensors[form_.given()[0]], form_.tensors[form_.given()[1]]};
    const std::optional<std::array<Value, 2>> halves = halvesOf(given[0], given[1]);
    // cuDNN gives the type that it takes, so a sum that must stay float32 needs wide operands.
    const bool isWhole = form_.computed != W || samples == batch();
    const bool takesHalves = halves && (!forCuda || (isWhole && isRoundedLike((*halves)[0])));
    if (takesHalves) given = *halves;
    if (form_.given()[0] == X) given[0] = region(builder_(given[0]), starts, sizes);
    using Kind = exec::ConvolutionKind;
    constexpr std::array kKinds{Kind::InputGradient, Kind::WeightGradient, Kind::Forward};
    RankedTensorType type = typeOf(result());
    if (takesHalves && forCuda) type = type.clone(typeOf(given[0]).getElementType());
    if (form_.computed == X) type = type.clone(joined(type.getShape().take_front(2), sizes));
    Tensor computed = bySlices(samples, given, type, [&](Value lhs, Value rhs, Type own) {
      return builder_.make<exec::ConvolutionOp>(own, kKinds[form_.computed], lhs, rhs,
                                                sliding_.strides, sliding_.dilations, before, after,
                                                /*widened=*/halves && !takesHalves);
    });
    if (form_.computed == X) computed = region(computed, negated(starts), sizesOf(X));
    return convert(computed, typeOf(result()).getElementType());
  }

  bool isRoundedLike(Value half) const {
    return llvm::all_of(result().getUsers(), [&](Operation* user) {
      return nn::isNarrowing(user) &&
             typeOf(user->getResult(0)).getElementType() == typeOf(half).getElementType();
    });
  }

  /// With its channels, which are in `dim`, as groups and channels per group.
  Tensor grouped(Tensor tensor, int64_t dim) const {
    Shape shape(tensor.shape());
    shape[dim] /= form_.groups();
    shape.insert(shape.begin() + dim, form_.groups());
    return reshape(tensor, shape);
  }

  /// [batch, groups, channels, taps..., counts...]: windows that start at `starts` of `tensor`.
  Tensor windowsOf(Tensor tensor, ArrayRef<int64_t> starts, ArrayRef<int64_t> counts,
                   const nn::Sliding& sliding) {
    const Shape spans =
        llvm::map_to_vector(dims(), [&](int64_t dim) { return sliding.span(dim, counts[dim]); });
    const Tensor padded = grouped(region(tensor, starts, spans), 1);
    Shape steps = nn::Strides::rowMajor(padded.shape()).strides;
    for (const int64_t dim : dims()) {
      const int64_t step = steps[dim + 3];
      steps.push_back(counts[dim] == 1 ? 0 : step * sliding.strides[dim]);
      steps[dim + 3] = sliding.window[dim] == 1 ? 0 : step * sliding.dilations[dim];
    }
    const Shape shape = joined(padded.shape().take_front(3), joined(sliding.window, counts));
    return builder_.make<exec::StridedOp>(padded.type().clone(shape), padded.value(), steps);
  }

  /// `equation` has {0} for the letters of a window's taps, and {1} for those of the windows.
  Tensor product(const char* equation, Tensor lhs, Tensor windows) const {
    const std::string text = llvm::formatv(equation, StringRef("uvw").take_front(sliding_.rank()),
                                           StringRef("ijk").take_front(sliding_.rank()));
    return reshape(dot(text, lhs, windows), shapeOf(result()));
  }

  Tensor multiplyWindowsOfX() {
    const Tensor windows =
        windowsOf(builder_(form_.tensors[X]), negated(sliding_.padding), sizesOf(Y), sliding_);
    if (form_.computed == Y) {
      return product("goc{0},ngc{0}{1}->ngo{1}", grouped(builder_(form_.tensors[W]), 0), windows);
    }
    return product("ngo{1},ngc{0}{1}->goc{0}", grouped(builder_(form_.tensors[Y]), 1), windows);
  }

  /// With zeros between the elements of y, x is a plain convolution with the reversed kernel.
  Tensor multiplyWindowsOfY() {
    const Tensor y = builder_(form_.tensors[Y]);
    Tensor w = builder_(form_.tensors[W]);
    Shape spaced(y.shape());
    Shape starts;
    nn::Sliding dense = sliding_;
    for (const int64_t dim : dims()) {
      spaced[dim + 2] = ((spaced[dim + 2] - 1) * sliding_.strides[dim]) + 1;
      starts.push_back(sliding_.padding[dim] - sliding_.reach(dim) + 1);
      dense.strides[dim] = 1;
      w = reverse(w, dim + 2);
    }
    const Tensor spread = pad(y, spaced, Shape(y.rank(), 0), joined({1, 1}, sliding_.strides));
    const Tensor windows = windowsOf(spread, starts, sizesOf(X), dense);
    return product("goc{0},ngo{0}{1}->ngc{1}", grouped(w, 0), windows);
  }

  nn::Builder builder_;
  const Convolution form_;
  const nn::Sliding& sliding_;
};

}  // namespace

LogicalResult lowerConvolutions(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (Operation* op : opsOf(*task.getBody())) {
      const std::optional<Convolution> form = Convolution::of(op);
      if (!form) continue;
      const Value lowered = Lowering(op, *form).lower(isForCuda(module));
      if (!lowered) return failure();
      op->getResult(0).replaceAllUsesWith(lowered);
      op->erase();
    }
  }
  return success();
}

}  // namespace meshwright
