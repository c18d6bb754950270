// Element arithmetic as formulas. It emits `arith` and `math` ops, for any back end.
#pragma once

#include <array>

#include "dialects/nn/arithmetic.h"

namespace meshwright::nn {

class ElementEmitter;

/// One element in each lane: a vector, or a scalar if all lanes are known to agree.
class Lanes : public Arithmetic<Lanes> {
 public:
  Lanes() = default;
  Lanes(ElementEmitter& emitter, Value value) : emitter_(&emitter), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  Value value() const { return value_; }
  ElementEmitter& emitter() const { return *emitter_; }
  ImplicitLocOpBuilder& builder() const;

  Type elementType() const { return getElementTypeOrSelf(value_); }
  bool isFloat() const { return isa<FloatType>(elementType()); }
  bool isUniform() const { return !isa<VectorType>(value_.getType()); }

  /// `number`, with this element type.
  Lanes filled(double number) const;
  /// This value, as a vector if any of `others` is one.
  Value widenedFor(ArrayRef<Lanes> others) const;

 private:
  ElementEmitter* emitter_ = nullptr;
  Value value_;
};

/// An op that infers its type from its operands: `emit<math::ExpOp>(x)`.
template <typename Op, typename... Rest>
Lanes emit(Lanes first, Rest... rest) {
  const std::array<Lanes, 1 + sizeof...(Rest)> all{first, rest...};
  return {first.emitter(),
          first.builder().createOrFold<Op>(first.widenedFor(all), rest.widenedFor(all)...)};
}

Lanes operator+(Lanes a, Lanes b);
Lanes operator-(Lanes a, Lanes b);
Lanes operator*(Lanes a, Lanes b);
Lanes operator/(Lanes a, Lanes b);
/// A null operand counts as true.
Lanes operator&(Lanes a, Lanes b);
Lanes operator-(Lanes a);
Lanes compare(Comparison kind, Lanes a, Lanes b);
Lanes select(Lanes condition, Lanes a, Lanes b);
Lanes convert(Lanes x, Type elementType);
Lanes combine(Reduction kind, Lanes a, Lanes b);

/// Missing ones are null.
std::array<Lanes, 3> firstThree(ArrayRef<Lanes> operands);

}  // namespace meshwright::nn
