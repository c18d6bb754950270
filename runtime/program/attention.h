// What validation, devices and estimates need to know about an Attention.
#pragma once

#include <cstdint>
#include <utility>

#include "runtime/program/program.pb.h"

namespace meshwright {

// The position of that role's matrix, which is also that of its operand; or -1.
int positionOf(const program::Attention& attention, program::Attention::Role role);
inline bool isBackward(const program::Attention& attention) {
  return positionOf(attention, program::Attention::OUTPUT_GRADIENT) >= 0;
}
inline bool isWritten(const program::Attention& attention, program::Attention::Role role) {
  if (role == program::Attention::OUTPUT) return !isBackward(attention);
  return role > program::Attention::OUTPUT_GRADIENT;
}
// The rows and the columns.
std::pair<int64_t, int64_t> shapeOf(const program::Attention& attention,
                                    program::Attention::Role role);

// Of the products, without the scores that `causal` hides.
double flopsOf(const program::Attention& attention);
// With each element read or written once.
double bytesMovedBy(const program::Attention& attention);

}  // namespace meshwright
