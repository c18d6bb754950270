// Writes nn ops as formulas. Callers pass operands that fit: result types are derived, unchecked.
#pragma once

#include <array>

#include "dialects/nn/arithmetic.h"

namespace meshwright::nn {

class Builder;

/// A tensor value, with the builder that operations on it use.
class Tensor : public Arithmetic<Tensor> {
 public:
  Tensor() = default;
  Tensor(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  operator Value() const { return value_; }  // NOLINT(google-explicit-constructor)
  explicit operator bool() const { return value_ != nullptr; }
  Value value() const { return value_; }
  Builder& builder() const { return *builder_; }

  RankedTensorType type() const { return typeOf(value_); }
  Type elementType() const { return type().getElementType(); }
  ArrayRef<int64_t> shape() const { return type().getShape(); }
  int64_t rank() const { return type().getRank(); }

  /// A tensor of this type that holds `number` everywhere.
  Tensor filled(double number) const;

 private:
  Builder* builder_ = nullptr;
  Value value_;
};

/// An OpBuilder whose ops all get one location.
class Builder : public ImplicitLocOpBuilder {
 public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, with its location.
  explicit Builder(Operation* op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Tensor operator()(Value value) { return {*this, value}; }
  /// The first three operands; missing ones are null.
  std::array<Tensor, 3> operandsOf(Operation* op);

  template <typename Op, typename... Args>
  Tensor make(Args&&... args) {
    return {*this, create<Op>(std::forward<Args>(args)...)->getResult(0)};
  }

  Tensor fill(ArrayRef<int64_t> shape, TypedAttr value);
  Tensor fill(RankedTensorType type, double number);
  Tensor constant(DenseElementsAttr value);
  /// int64 of `shape` in which each element is its own index along `dim`.
  Tensor iota(ArrayRef<int64_t> shape, int64_t dim);
};

/// An elementwise op whose result has its operands' type: `apply<TanhOp>(x)`.
template <typename Op, typename... Rest>
Tensor apply(Tensor first, Rest... rest) {
  return first.builder().make<Op>(first.type(), first.value(), rest.value()...);
}

Tensor operator+(Tensor a, Tensor b);
Tensor operator-(Tensor a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor operator/(Tensor a, Tensor b);
Tensor operator&(Tensor a, Tensor b);
Tensor operator-(Tensor a);
Tensor compare(Comparison kind, Tensor a, Tensor b);
Tensor select(Tensor condition, Tensor a, Tensor b);
Tensor convert(Tensor x, Type elementType);

Tensor reshape(Tensor x, ArrayRef<int64_t> shape);
Tensor transpose(Tensor x, ArrayRef<int64_t> permutation);
/// Dimension i of `x` becomes dimension `dims[i]` of `shape`.
Tensor broadcast(Tensor x, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
/// Broadcasts as NumPy does: aligned at the end, with sizes of 1 stretched.
Tensor broadcastTo(Tensor x, ArrayRef<int64_t> shape);
Tensor slice(Tensor x, ArrayRef<int64_t> shape, ArrayRef<int64_t> starts, ArrayRef<int64_t> steps);
Tensor sliceDim(Tensor x, int64_t dim, int64_t start, int64_t size, int64_t step = 1);
Tensor reverse(Tensor x, int64_t dim);
Tensor pad(Tensor x, ArrayRef<int64_t> shape, ArrayRef<int64_t> starts, ArrayRef<int64_t> steps);
Tensor concat(ArrayRef<Tensor> parts, int64_t dim);
Tensor roll(Tensor x, int64_t shift, int64_t dim);

/// `equation` is as for `nn.dot`.
Tensor dot(StringRef equation, Tensor lhs, Tensor rhs);
/// `count` distinct letters for an equation, none of them from w to z.
std::string equationLetters(int64_t count);

/// `dims` increase.
Tensor reduce(Reduction kind, Tensor x, ArrayRef<int64_t> dims);
Tensor sum(Tensor x, ArrayRef<int64_t> dims);
Tensor mean(Tensor x, ArrayRef<int64_t> dims);
/// Repeats the result of reducing `dims` of a tensor of `shape` back to that shape.
Tensor spread(Tensor reduced, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
Tensor cumsum(Tensor x, int64_t dim);

Tensor gather(Tensor table, Tensor indices, int64_t dim, int64_t batchDims = 0);
Tensor scatterAdd(Tensor updates, Tensor indices, ArrayRef<int64_t> shape, int64_t dim,
                  int64_t batchDims = 0);

/// The number in `tensor`, if it is an `nn.fill`.
std::optional<double> fillOf(Value tensor);
inline bool isFilledWith(Value tensor, double number) { return fillOf(tensor) == number; }

/// Likewise, or if it repeats one.
std::optional<double> repeatedFillOf(Value tensor);

/// The dimensions below `rank` that are not in `dims`.
Shape otherDims(int64_t rank, ArrayRef<int64_t> dims);
/// `values[i]` for each i in `positions`.
Shape pick(ArrayRef<int64_t> values, ArrayRef<int64_t> positions);
/// `front`, then `back`.
Shape joined(ArrayRef<int64_t> front, ArrayRef<int64_t> back);
/// `dims`, as they are numbered once `lead` dimensions stand before them.
Shape shifted(ArrayRef<int64_t> dims, int64_t lead);

}  // namespace meshwright::nn
