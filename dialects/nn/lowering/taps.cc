#include "dialects/nn/lowering/taps.h"

namespace meshwright::nn {
namespace {

constexpr int64_t kMostUnrolled = 9;

}  // namespace

Taps::Taps(ElementEmitter& emitter, Sliding sliding, ArrayRef<Index> coordinates,
           ArrayRef<int64_t> shape, bool isTransposed)
    : emitter_(emitter),
      sliding_(std::move(sliding)),
      leading_(linearize(coordinates.drop_back(sliding_.rank()), shape.drop_back(sliding_.rank()))),
      coordinates_(coordinates.take_back(sliding_.rank())),
      sizes_(shape.take_back(sliding_.rank())),
      isTransposed_(isTransposed) {
  if (!isTransposed || sliding_.rank() == 0 || sliding_.strides.back() == 1) return;
  // Dividing a loop by the stride would have it split, which leaves too few lanes for a vector.
  Index& last = coordinates_.back();
  last = emitter.space().data(emitter.valueOf(last).value(),
                              emitter.space().boundsOf(last).second + 1);
}

Lanes Taps::isBelow(const Index& index, int64_t size) const {
  const auto [lowest, highest] = emitter_.space().boundsOf(index);
  if (lowest >= 0 && highest < size) return {};
  const Lanes value = emitter_.valueOf(index);
  return (lowest < 0 ? value >= 0 : Lanes()) &
         (highest >= size ? value < emitter_.integer(size) : Lanes());
}

int64_t Taps::countAlong(int64_t dim) const {
  if (!isTransposed_ || sliding_.dilations[dim] > 1) return sliding_.window[dim];
  return llvm::divideCeilSigned(sliding_.window[dim], sliding_.strides[dim]);
}

Tap Taps::extended(const Tap& outer, int64_t dim, const Index& candidate) const {
  const int64_t stride = sliding_.strides[dim];
  const int64_t dilation = sliding_.dilations[dim];
  const int64_t padding = sliding_.padding[dim];
  Index position = (coordinates_[dim] * stride) + (candidate * dilation) + -padding;
  Index number = candidate;
  Lanes present = outer.present;
  if (isTransposed_ && dilation == 1) {
    // Only every stride-th tap can fall on the element.
    const auto [last, first] = emitter_.space().divide(coordinates_[dim] + padding, stride);
    position = last + (candidate * -1);
    number = first + (candidate * stride);
    present = present & isBelow(number, sliding_.window[dim]);
  } else if (isTransposed_) {
    const auto [window, miss] =
        emitter_.space().divide(coordinates_[dim] + (candidate * -dilation) + padding, stride);
    position = window;
    present = present & isBelow(miss, 1);
  }
  return {(outer.flat * sizes_[dim]) + position, (outer.number * sliding_.window[dim]) + number,
          present & isBelow(position, sizes_[dim])};
}

Taps::Carried Taps::foldFrom(int64_t dim, const Tap& outer, Carried carried, Body body) const {
  if (dim == sliding_.rank()) return body(outer, std::move(carried));
  const auto step = [&](const Index& candidate, Carried values) {
    return foldFrom(dim + 1, extended(outer, dim, candidate), std::move(values), body);
  };
  int64_t left = 1;
  for (const int64_t inner : llvm::seq(dim, sliding_.rank())) left *= countAlong(inner);
  if (left > kMostUnrolled) return emitter_.repeat(countAlong(dim), std::move(carried), step);
  for (const int64_t each : llvm::seq(countAlong(dim))) carried = step({each}, std::move(carried));
  return carried;
}

Taps::Carried Taps::fold(Carried initial, Body body) const {
  return foldFrom(0, {leading_}, std::move(initial), body);
}

Lanes Taps::sum(Type type, function_ref<Lanes(const Tap&)> addend) const {
  const Type wide = isa<FloatType>(type) ? emitter_.builder().getF64Type() : type;
  const auto add = [&](const Tap& tap, const Carried& total) {
    return Carried{total[0] + convert(addend(tap), wide)};
  };
  return convert(fold({emitter_.constant(scalarAttr(wide, 0))}, add)[0], type);
}

Tap Taps::numbered(Lanes number) const {
  const auto count = static_cast<double>(elementsIn(sliding_.window));
  Tap tap{leading_, {}, (number >= 0) & (number < count)};
  // Vector units divide 32-bit integers by constants well, and 64-bit ones badly.
  Lanes rest = select(tap.present, number, 0);
  for (const int64_t dim : llvm::seq(sliding_.rank())) {
    const Lanes inner = number.filled(
        static_cast<double>(elementsIn(ArrayRef(sliding_.window).drop_front(dim + 1))));
    const Lanes along = convert(emit<arith::DivUIOp>(rest, inner), emitter_.builder().getI64Type());
    rest = emit<arith::RemUIOp>(rest, inner);
    tap = extended(tap, dim, emitter_.space().data(along.value(), sliding_.window[dim]));
  }
  return tap;
}

}  // namespace meshwright::nn
