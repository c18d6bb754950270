// Runs lowerings only to see what they read.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

namespace detail {

/// A base class, so that these exist before the emitter that refers to them.
struct TracerScratch {
  explicit TracerScratch(MLIRContext* context);

  Block block;
  ImplicitLocOpBuilder scratchBuilder;
  nn::IndexSpace scratchSpace;
};

}  // namespace detail

class Tracer final : private detail::TracerScratch, public nn::ElementEmitter {
 public:
  struct Read {
    Value tensor;  // It is stored.
    nn::Index flat;
    bool indexed;  // By an Indexed op, which needs the tensor in memory.
  };

  explicit Tracer(MLIRContext* context)
      : TracerScratch(context), ElementEmitter(scratchBuilder, scratchSpace) {}

  ArrayRef<Read> reads() const { return reads_; }
  /// The ops that check an index, with their bounds.
  const llvm::MapVector<Operation*, int64_t>& checks() const { return checks_; }

  nn::Lanes load(Value tensor, const nn::Index& flat, nn::Lanes predicate) override;
  nn::Lanes valueOf(const nn::Index& index) override;
  nn::Lanes checkIndex(Operation* op, nn::Lanes index, int64_t bound) override;
  Value splat(Value scalar) override { return scalar; }
  Carried repeat(int64_t count, Carried initial, Body body) override;

 private:
  bool isStored(Value tensor) override;
  nn::Lanes opaqueElement(Value tensor, const nn::Index& flat) override;
  nn::Lanes unknown(Type type);

  SmallVector<Read> reads_;
  llvm::MapVector<Operation*, int64_t> checks_;
};

using LoopBody = function_ref<void(nn::ElementEmitter&, ArrayRef<nn::Index>)>;

/// Splits each loop of these extents into nested ones, outermost first, until the indices that
/// `body` computes are as linear as splitting can make them.
SmallVector<Shape> refineLoops(MLIRContext* context, ArrayRef<int64_t> extents, LoopBody body);

/// The ops in a stage that check an index, with their bounds.
llvm::MapVector<Operation*, int64_t> indexChecksOf(Value stage);

}  // namespace meshwright
