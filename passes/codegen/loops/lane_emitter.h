// Emits the loops and memory accesses of one thread, on any target. One loop of a nest runs in
// vector lanes.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

class LaneEmitter final : public nn::ElementEmitter {
 public:
  /// The part of a loop that one work item runs.
  struct Chunk {
    Value number;
    int64_t length;  // A multiple of the vector's width.
  };

  using ElementEmitter::ElementEmitter;

  /// Says that every tensor starts on a boundary of this many bytes, for wide accesses to rely on.
  void assumeAlignment(int64_t bytes) { baseAlignment_ = bytes; }
  void targetCuda() { isForCuda_ = true; }
  /// Says that a stored tensor lies at `pointer`.
  void place(Value tensor, Value pointer) { pointers_[tensor] = pointer; }
  Value placeOf(Value tensor) const { return pointers_.at(tensor); }
  bool isPlaced(Value tensor) const { return pointers_.contains(tensor); }
  /// Says that every read of `stage` from here on is of the element `value`; null undoes it.
  void hold(Value stage, nn::Lanes value) { held_[stage] = value; }
  /// Supplies one element, until the innermost loop or condition ends.
  using ElementEmitter::remember;
  /// The address of an element, in memory that holds tensors of `elementType`.
  Value address(Value pointer, Type elementType, Value index);
  /// `flat` counts up along the lanes.
  void store(Value tensor, const nn::Index& flat, nn::Lanes value) {
    storeTo(pointers_.at(tensor), typeOf(tensor).getElementType(), flat, value);
  }
  void storeTo(Value pointer, Type elementType, const nn::Index& flat, nn::Lanes value);
  /// A boolean comes as a byte.
  nn::Lanes loadFrom(Value pointer, Type elementType, const nn::Index& flat, nn::Lanes predicate);

  /// An index that has `value`, which lies in [0, extent).
  nn::Index bind(Value value, int64_t extent);
  /// An index that has the value `flat`, made of one atom for each of `extents`.
  nn::Index unflatten(Value flat, ArrayRef<int64_t> extents);
  Carried loop(Value begin, Value end, int64_t step, const Carried& initial,
               function_ref<Carried(Value, Carried)> body);
  void when(nn::Lanes condition, function_ref<void()> body);
  void forRange(Value begin, Value end, function_ref<void(Value)> body);
  /// Nested scalar loops. The body gets their flat index.
  Carried forEach(ArrayRef<int64_t> extents, Carried initial, Body body);
  /// Runs `body` once, on `width` indices from `first`, which is a multiple of `width`.
  Carried inLanes(Value first, int64_t extent, int64_t width, Carried carried, Body body,
                  nn::Lanes active = {});
  /// A loop that takes `width` indices at a time. Carried values have that many lanes, and lanes
  /// past the end keep theirs. With a chunk, nothing is carried.
  Carried forLanes(int64_t extent, int64_t width, Carried initial, Body body,
                   std::optional<Chunk> chunk = std::nullopt);

  nn::Lanes widen(nn::Lanes value, int64_t width);
  /// Combines the lanes into one, always in the same order.
  nn::Lanes combineLanes(nn::Reduction kind, nn::Lanes value);

  nn::Lanes load(Value tensor, const nn::Index& flat, nn::Lanes predicate) override;
  nn::Lanes valueOf(const nn::Index& index) override;
  nn::Lanes checkIndex(Operation* op, nn::Lanes index, int64_t bound) override;
  nn::Lanes round(nn::Lanes x, Type half) override;
  Value splat(Value scalar) override { return widen({*this, scalar}, lanes_.width).value(); }
  Carried repeat(int64_t count, Carried initial, Body body) override;

 private:
  /// The loop that runs in lanes, if one is open.
  struct LaneLoop {
    int atom = -1;
    int64_t width = 1;
    nn::Lanes active;  // Null: all are.
  };

  /// Each lane's value is its offset plus one multiple of `step`, which is the same for all.
  struct LanePattern {
    Shape offsets;
    int64_t step;
  };

  bool isStored(Value tensor) override;
  nn::Lanes opaqueElement(Value tensor, const nn::Index& flat) override {
    return load(tensor, flat, {});
  }

  nn::Lanes laneNumbers(int64_t width);
  nn::Lanes valueOfAtom(int id);
  bool varies(const nn::Index& index);
  /// The first lane's value, if the lanes' values are consecutive.
  Value firstIfConsecutive(const nn::Index& index);
  std::optional<LanePattern> patternOf(const nn::Index& index);
  std::optional<LanePattern> patternOfAtom(int id);
  /// One load and a shuffle; null unless the lanes' elements are known to lie close together.
  nn::Lanes loadNearby(Value pointer, Type stored, const nn::Index& flat, nn::Lanes mask);
  unsigned alignmentOf(const nn::Index& flat, Type stored) const;

  /// The 16 bits of the nearest number of the type `half`, and back.
  nn::Lanes bitsOf(nn::Lanes x, Type half);
  nn::Lanes fromBits(nn::Lanes bits, Type half);

  int64_t baseAlignment_ = 1;
  bool isForCuda_ = false;
  DenseMap<std::pair<Value, Type>, Value> bits_;  // Of the values that come from `fromBits`.
  DenseMap<Value, Value> pointers_;
  DenseMap<Value, nn::Lanes> held_;
  DenseMap<int, Value> atoms_;          // The lane loop's atom has the first lane's value.
  DenseMap<Value, nn::Index> sources_;  // Of values that come from the lane loop, and other loops.
  LaneLoop lanes_;
};

}  // namespace meshwright
