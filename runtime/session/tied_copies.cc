#include "runtime/session/tied_copies.h"

#include <algorithm>
#include <vector>

#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

bool agree(const TiedCopy& first, const TiedCopy& second) {
  constexpr int64_t kChunkElements = 1 << 18;
  if (!std::ranges::equal(first.shape, second.shape)) return false;
  if (first.pieces.empty() || second.pieces.empty()) return true;
  const program::DataType one = first.pieces.front().values.type;
  const program::DataType other = second.pieces.front().values.type;
  program::DataType type = one;
  if (one != other) type = isFloatingPoint(one) ? program::F64 : program::I64;
  if (!setsState(one, type) || !setsState(other, type)) return false;
  const auto read = [&](const TiedCopy& copy, const Portion& chunk) {
    std::vector<std::byte> bytes(chunk.elements() * byteWidth(type));
    for (const TensorPiece& piece : copy.pieces) copyShared(piece, chunk, type, bytes);
    return bytes;
  };
  const Portion whole = allOf(wholePart(first.shape));
  for (int64_t start = 0; start < whole.elements(); start += kChunkElements) {
    const Portion chunk = whole.slice(start, kChunkElements);
    if (read(first, chunk) != read(second, chunk)) return false;
  }
  return true;
}

}  // namespace

absl::Status checkCopiesAgree(const TiedCopy& first, const TiedCopy& second) {
  if (agree(first, second)) return absl::OkStatus();
  return invalidInput("'", first.name, "' and '", second.name, "' differ, and the model ties them ",
                      "into one weight; untie them there, or load a file with only one of the two");
}

}  // namespace meshwright
