#include "runtime/io/inflate.h"

#include <zlib.h>

#include <algorithm>

#include "runtime/io/mapped_pages.h"

namespace meshwright {
namespace {

// Hands zlib the next stretch of `remaining` bytes. It counts in 32 bits, and pages of a mapped
// stream are let go between stretches.
void refill(uInt& available, uint64_t& remaining) {
  if (available > 0) return;
  available = static_cast<uInt>(std::min<uint64_t>(remaining, 1 << 20));
  remaining -= available;
}

}  // namespace

absl::StatusOr<Inflated> inflateInto(std::span<const std::byte> stream, Deflation kind,
                                     std::span<std::byte> destination) {
  z_stream state{};
  if (inflateInit2(&state, kind == Deflation::kRaw ? -MAX_WBITS : MAX_WBITS) != Z_OK) {
    return absl::ResourceExhaustedError("out of memory; raise the limit, or free some");
  }
  state.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(stream.data()));
  state.next_out = reinterpret_cast<Bytef*>(destination.data());
  uint64_t inputLeft = stream.size();
  uint64_t outputLeft = destination.size();
  int result = Z_OK;
  PageTrail trail;
  while (result == Z_OK) {
    const uint64_t readBefore = state.total_in;
    refill(state.avail_in, inputLeft);
    refill(state.avail_out, outputLeft);
    result = inflate(&state, Z_NO_FLUSH);
    trail.passed(stream.subspan(readBefore, state.total_in - readBefore));
  }
  const bool isFull = state.total_out == destination.size();
  inflateEnd(&state);
  if (isFull && result == Z_STREAM_END) return Inflated::kAll;
  return isFull && result == Z_BUF_ERROR ? Inflated::kStart : Inflated::kDamagedOrTooShort;
}

}  // namespace meshwright
