// A CUDA kernel being built: its entry, and what the threads of a block do together.
#pragma once

#include "passes/codegen/loops/lane_emitter.h"

namespace meshwright {

/// An array in the block's shared memory.
class SharedArray {
 public:
  SharedArray(Value pointer, Type type) : pointer_(pointer), type_(type) {}

  Value pointer() const { return pointer_; }
  nn::Lanes read(nn::Lanes index) const;
  void write(nn::Lanes index, nn::Lanes value) const;

 private:
  Value at(nn::Lanes index) const;

  Value pointer_;
  Type type_;
};

class ThreadBlock {
 public:
  static constexpr int64_t kWarp = 32;
  static constexpr int64_t kThreads = 256;  // Unless a kernel has a reason for fewer.
  static constexpr int64_t kSharedAlignment = 32;

  /// Starts an entry with that many pointer parameters, and builds in it until `finish`.
  ThreadBlock(LaneEmitter& emitter, StringRef name, size_t operands);
  Value operand(size_t position) const;
  LogicalResult finish();

  /// Asks for blocks of `kThreads` whatever the work, so that the kernel can share a launch.
  void preferFullBlocks() { prefersFullBlocks_ = true; }
  bool prefersFullBlocks() const { return prefersFullBlocks_; }

  /// `cost` is about how many elements a block touches.
  void setGrid(int64_t blocks, int64_t threads, int64_t cost);
  nn::Lanes block() const { return block_; }
  nn::Lanes thread() const { return thread_; }

  /// Every thread of the block must reach these.
  void barrier();
  /// Combines the scalars of each `members` consecutive threads, a power of two or whole warps.
  /// All get the result.
  nn::Lanes combineThreads(nn::Reduction kind, nn::Lanes value, int64_t members);

  SharedArray share(Type type, int64_t count);

  /// Sets a grid with a thread for each of `count` numbers, and runs `body` on the thread's.
  void forEachThread(int64_t count, int64_t depth, function_ref<void(nn::Lanes)> body);
  /// Runs `body` on the vector with that number, of `width` indices of `nest`.
  LaneEmitter::Carried onVector(nn::Lanes number, ArrayRef<int64_t> nest, int64_t width,
                                LaneEmitter::Carried carried, LaneEmitter::Body body);

 private:
  nn::Lanes exchange(nn::Lanes value, int64_t distance);

  LaneEmitter& emitter_;
  Operation* entry_;
  nn::Lanes block_;
  nn::Lanes thread_;
  int64_t blocks_ = 0;
  int64_t threads_ = 0;
  int arrays_ = 0;
  bool prefersFullBlocks_ = false;
};

/// The lanes that make a thread's access to such elements 128 bits, or as many as leave no tail.
int64_t vectorWidth(int64_t extent, int64_t elementBytes = 4);

/// The quotient and remainder of a number that is not negative.
std::pair<nn::Lanes, nn::Lanes> divide(nn::Lanes number, int64_t divisor);

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t powerOfTwoFrom(int64_t count) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(count, 1)));
}

}  // namespace meshwright
