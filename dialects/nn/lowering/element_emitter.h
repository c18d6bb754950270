// Computes elements of tensors by following their ops' lowerings back to values in memory.
#pragma once

#include <map>

#include "dialects/nn/lowering/index.h"
#include "dialects/nn/lowering/lanes.h"

namespace meshwright::nn {

/// What ops' lowerings see of a back end. The constant evaluator is one too.
class ElementEmitter {
 public:
  ElementEmitter(ImplicitLocOpBuilder& builder, IndexSpace& space)
      : builder_(builder), space_(space) {}
  virtual ~ElementEmitter() = default;

  ImplicitLocOpBuilder& builder() { return builder_; }
  IndexSpace& space() { return space_; }
  Lanes constant(TypedAttr value);
  Lanes integer(int64_t value) { return constant(builder_.getI64IntegerAttr(value)); }

  /// Element `flat` of `tensor`, counted row-major.
  Lanes element(Value tensor, const Index& flat);
  /// Likewise, by the lowering of the tensor's op even if the tensor is stored.
  Lanes lower(Value tensor, const Index& flat);

  /// Reads an operand of an Indexed op. Lanes where a given `predicate` is false read nothing,
  /// may be out of bounds, and give zero.
  virtual Lanes load(Value tensor, const Index& flat, Lanes predicate) = 0;
  /// The value of `index`, as i64.
  virtual Lanes valueOf(const Index& index) = 0;
  /// Fails the step, in `op`'s name, if an index is outside [0, bound); such a lane gives 0.
  virtual Lanes checkIndex(Operation* op, Lanes index, int64_t bound) = 0;
  /// The nearest number of the type `half`, or the even one of two. Lanes never have a 16-bit float
  /// type: they hold its numbers in float32. By default only a constant is rounded.
  virtual Lanes round(Lanes x, Type half);
  /// A vector with `scalar` in every lane.
  virtual Value splat(Value scalar) = 0;

  /// Values that pass from one iteration of a loop to the next.
  using Carried = SmallVector<Lanes>;
  using Body = function_ref<Carried(const Index&, Carried)>;
  /// A loop over [0, count) inside one element, for work that is too long to unroll.
  virtual Carried repeat(int64_t count, Carried initial, Body body) = 0;

 protected:
  /// Whether `tensor` is read with `opaqueElement` rather than computed where it is used.
  virtual bool isStored(Value tensor) { return false; }
  /// An element of a tensor that no lowering produces: one in memory, or a reduction.
  virtual Lanes opaqueElement(Value tensor, const Index& flat) = 0;

  /// Elements that are already emitted. A back end restores it when it leaves a loop.
  using Memo = std::map<std::pair<void*, Index>, Lanes>;
  Memo& memo() { return memo_; }
  void remember(Value tensor, const Index& flat, Lanes value) {
    memo_[{tensor.getAsOpaquePointer(), flat}] = value;
  }

 private:
  ImplicitLocOpBuilder& builder_;
  IndexSpace& space_;
  Memo memo_;
};

}  // namespace meshwright::nn
