// How much an instruction computes and moves.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/program/program.pb.h"

namespace meshwright {

struct Work {
  // Two for each multiply-add of a product as it is defined, or for each instruction of a kernel.
  double flops = 0;
  program::DataType type = program::F32;  // Of the products' operands.
  double bytes = 0;                       // With each element that is read or written counted once.
};

// The instruction is valid, and no Wait.
Work workOf(const program::Program& program, const program::Instruction& instruction);

// "kernel", "matmul", "copy" and so on.
std::string kindOf(const program::Instruction& instruction);

}  // namespace meshwright
