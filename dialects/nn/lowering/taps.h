// Where one element of a window op reads.
#pragma once

#include "dialects/nn/lowering/element_emitter.h"
#include "dialects/nn/sliding.h"

namespace meshwright::nn {

struct Tap {
  Index flat;     // In the tensor that is read.
  Index number;   // Within its window.
  Lanes present;  // Null: always.
};

class Taps {
 public:
  using Carried = ElementEmitter::Carried;
  using Body = function_ref<Carried(const Tap&, Carried)>;

  /// The taps of the window at `coordinates`, in a wide tensor of `shape`.
  static Taps ofWindow(ElementEmitter& emitter, Sliding sliding, ArrayRef<Index> coordinates,
                       ArrayRef<int64_t> shape) {
    return {emitter, std::move(sliding), coordinates, shape, false};
  }
  /// The taps that fall on the wide element at `coordinates`, in a narrow tensor of `shape`.
  static Taps onElement(ElementEmitter& emitter, Sliding sliding, ArrayRef<Index> coordinates,
                        ArrayRef<int64_t> shape) {
    return {emitter, std::move(sliding), coordinates, shape, true};
  }

  /// Visits them in order: a few unrolled, and more in loops.
  Carried fold(Carried initial, Body body) const;
  /// Floats add up in float64.
  Lanes sum(Type type, function_ref<Lanes(const Tap&)> addend) const;
  /// The tap of a window that has this number, which may be any.
  Tap numbered(Lanes number) const;

 private:
  Taps(ElementEmitter& emitter, Sliding sliding, ArrayRef<Index> coordinates,
       ArrayRef<int64_t> shape, bool isTransposed);

  /// How many candidates there are along a dimension of the window.
  int64_t countAlong(int64_t dim) const;
  /// Adds the coordinates of a candidate along `dim` to `outer`, which has those before it.
  Tap extended(const Tap& outer, int64_t dim, const Index& candidate) const;
  Carried foldFrom(int64_t dim, const Tap& outer, Carried carried, Body body) const;
  /// Whether `index` lies in [0, size); null if it always does.
  Lanes isBelow(const Index& index, int64_t size) const;

  ElementEmitter& emitter_;
  Sliding sliding_;
  Index leading_;                   // The position in the dimensions that windows leave alone.
  SmallVector<Index> coordinates_;  // Along the others.
  ArrayRef<int64_t> sizes_;
  bool isTransposed_;
};

}  // namespace meshwright::nn
