// What validation, the executor and devices all need to know about instructions.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/program.pb.h"

namespace meshwright {

// A Launch's operands; lhs, rhs, result and any bias; x, w and y; or source and destination.
std::vector<const program::Operand*> operandsOf(const program::Instruction& instruction);

// From the start of the arena.
inline uint64_t arenaOffset(const program::Operand& operand, const program::TaskCall& call) {
  if (operand.slot() == 0) return operand.offset();
  return call.slots(static_cast<int>(operand.slot() - 1)) + operand.offset();
}

// What the class's rank at position `member` adds to that.
inline uint64_t shiftOf(const program::Operand& operand, const program::RankClass& rankClass,
                        int member) {
  if (operand.shift() == 0) return 0;
  return rankClass.shifts(static_cast<int>(operand.shift() - 1)).bytes(member);
}

// Whether a matrix with that many columns is stored row by row, and not column by column.
inline bool isRowMajor(const program::Matmul::Matrix& matrix, int64_t columns) {
  return matrix.column_stride() == 1 && matrix.row_stride() >= columns;
}

// Whether it uses a field that only CUDA has.
inline bool needsCuda(const program::Matmul& matmul) {
  return matmul.has_bias() || matmul.activation() != program::Matmul::IDENTITY ||
         matmul.has_fallback_kernel();
}

// Of a Matmul or a Convolution.
program::DataType resultTypeOf(const auto& product) {
  return product.result_type() == program::DATA_TYPE_UNSPECIFIED ? product.type()
                                                                 : product.result_type();
}

// The position, among x, w and y, of the one that is written.
inline size_t writtenBy(const program::Convolution& convolution) {
  if (convolution.kind() == program::Convolution::FORWARD) return 2;
  return convolution.kind() == program::Convolution::INPUT_GRADIENT ? 0 : 1;
}

// Of x, w and y.
std::array<std::vector<int64_t>, 3> shapesOf(const program::Convolution& convolution);

// The program must be valid, and have such a rank.
const program::RankClass& classOf(const program::Program& program, int rank);

// The group that holds `rank`, or null.
const program::GroupSet::Group* findGroup(const program::GroupSet& groups, int rank);

// A kernel's symbol, "matmul NT 512x384x384" or "all-reduce". The instruction must be valid.
std::string instructionName(const program::Program& program,
                            const program::Instruction& instruction);

// " to rank 1 and from ranks 2, 3" for a member of a send/receive, and otherwise nothing.
std::string describePeers(const program::Program& program, const program::Start& start, int rank);

// "model.mlir:7:3" and " at model.mlir:7:3"; empty if the program has no such location.
std::string_view locationText(const program::Program& program, int location);
std::string atLocation(const program::Program& program, int location);

}  // namespace meshwright
