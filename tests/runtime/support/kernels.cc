// The kernel image of the tests' hand-built programs.
#include <unistd.h>

#include <cstdint>

namespace {

template <typename T>
T* operand(void* const* operands, int index) {
  return static_cast<T*>(operands[index]);
}

}  // namespace

extern "C" {

void subtract(void* const* operands, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    operand<float>(operands, 2)[i] =
        operand<float>(operands, 0)[i] - operand<float>(operands, 1)[i];
  }
}

void increment(void* const* operands, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) operand<float>(operands, 0)[i] += 1;
}

// Operands: weights, velocity, gradient, and the learning rate and momentum.
void descend(void* const* operands, int64_t begin, int64_t end) {
  const float* settings = operand<float>(operands, 3);
  for (int64_t i = begin; i < end; ++i) {
    float& velocity = operand<float>(operands, 1)[i];
    velocity = settings[1] * velocity + operand<float>(operands, 2)[i];
    operand<float>(operands, 0)[i] -= settings[0] * velocity;
  }
}

// Operands: indices, and an index check with the bound 10.
void checkBelowTen(void* const* operands, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    const int64_t index = operand<int64_t>(operands, 0)[i];
    if (index >= 0 && index < 10) continue;
    operand<int64_t>(operands, 1)[0] = 1;
    operand<int64_t>(operands, 1)[1] = index;
  }
}

// Sleeps for a millisecond per item.
void dawdle(void* const*, int64_t begin, int64_t end) { usleep((end - begin) * 1000); }

}  // extern "C"
