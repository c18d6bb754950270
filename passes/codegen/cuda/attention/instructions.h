// The PTX instructions of tensor-core kernels, and control flow around many values.
#pragma once

#include "passes/codegen/cuda/thread_block.h"

namespace meshwright::cuda {

using Values = SmallVector<nn::Lanes>;

/// `whenTrue()` where `condition` holds, and else `otherwise`. A null condition holds.
Values choose(nn::Lanes condition, function_ref<Values()> whenTrue, const Values& otherwise);
Values loop(nn::Lanes begin, nn::Lanes end, int64_t step, const Values& initial,
            function_ref<Values(nn::Lanes, Values)> body);

/// Pointers are Lanes too.
nn::Lanes advanced(nn::Lanes pointer, Type element, nn::Lanes count);
nn::Lanes loadAt(nn::Lanes pointer, Type type, int64_t alignment);
void storeAt(nn::Lanes pointer, nn::Lanes value, int64_t alignment);
/// Starts to copy 4 or 16 bytes from global to shared memory, or zeros unless `isValid`.
void startCopy(nn::Lanes destination, nn::Lanes source, int bytes, nn::Lanes isValid);
/// Waits for the thread's own copies.
void awaitCopies(ImplicitLocOpBuilder& builder);

nn::Lanes either(nn::Lanes a, nn::Lanes b);
nn::Lanes anyInWarp(nn::Lanes condition);
/// 2^x, within two units in the last place.
nn::Lanes powerOfTwo(nn::Lanes x);
/// Two float32, rounded to the type `half`, in one word; and back.
nn::Lanes packPair(nn::Lanes low, nn::Lanes high, Type half);
std::array<nn::Lanes, 2> unpackPair(nn::Lanes word, Type half);

/// Four 8 x 8 matrices of halves from shared memory. Lane i points at row i % 8 of matrix i / 8.
Values loadMatrices(nn::Lanes row, bool transposed);
/// Adds a warp's product of 16 x 16 and 16 x 8 halves, in four and two words, to four sums.
void multiplyAdd(ArrayRef<nn::Lanes> lhs, ArrayRef<nn::Lanes> rhs, MutableArrayRef<nn::Lanes> sums,
                 Type half);

}  // namespace meshwright::cuda
