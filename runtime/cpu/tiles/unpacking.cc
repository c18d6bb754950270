#include "runtime/cpu/tiles/unpacking.h"

namespace meshwright::cpu::MW_TILES {
namespace {

Vector narrowed(Vector x, const float* /*type*/) { return x; }

HalfBits narrowed(Vector x, const Bf16* /*type*/) {
  constexpr uint32_t kQuietNan = 0x7FC0;
  const Bits bits = bitsAs<Bits>(x);
  const Bits nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return __builtin_convertvector(x == x ? nearest : Bits{} + kQuietNan,
                                 HalfBits);  // NOLINT(misc-redundant-expression)
}

HalfBits narrowed(Vector x, const F16* /*type*/) {
#if defined(__AVX512F__)
  return bitsAs<HalfBits>(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return bitsAs<HalfBits>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  HalfBits halves{};
  for (int lane = 0; lane < kLanes; ++lane) {
    halves[lane] = bitsAs<uint16_t>(static_cast<_Float16>(x[lane]));
  }
  return halves;
#endif
}

}  // namespace

void unpackRow(const float* source, float factor, int64_t columns, const MatrixView& destination) {
  withNumbers(destination, [&]<typename Number>(const Number* numbers) {
    auto* row = const_cast<Number*>(numbers);
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      const auto some = narrowed(load(source + column) * factor, numbers);
      std::memcpy(row + column, &some, sizeof(some));
    }
    if (column == columns) return;
    const auto last = narrowed(load(source + column) * factor, numbers);
    std::memcpy(row + column, &last, (columns - column) * sizeof(Number));
  });
}

}  // namespace meshwright::cpu::MW_TILES
