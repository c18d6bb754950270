#include "runtime/program/random.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

namespace meshwright {

uint64_t threefry(uint64_t key, uint64_t counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t kParity = 0x1BD11BDA;
  constexpr uint32_t kInjections = 5;
  std::array<uint32_t, 3> keys{static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32)};
  keys[2] = keys[0] ^ keys[1] ^ kParity;
  uint32_t first = static_cast<uint32_t>(counter) + keys[0];
  uint32_t second = static_cast<uint32_t>(counter >> 32) + keys[1];
  for (uint32_t injection = 1; injection <= kInjections; ++injection) {
    for (size_t round = 0; round < 4; ++round) {
      first += second;
      second = std::rotl(second, kRotations[(injection % 2 == 0 ? 4 : 0) + round]) ^ first;
    }
    first += keys[injection % 3];
    second += keys[(injection + 1) % 3] + injection;
  }
  return first | (uint64_t{second} << 32);
}

uint64_t streamKey(int64_t seed, std::string_view stream) {
  auto key = static_cast<uint64_t>(seed);
  key = threefry(key, stream.size());
  for (const char byte : stream) key = threefry(key, static_cast<unsigned char>(byte));
  return key;
}

double uniformNumber(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

double normalNumber(uint64_t bits) {
  const double inside = (static_cast<double>(bits >> 33) + 0.5) * 0x1p-31;
  const double turn = static_cast<double>(static_cast<uint32_t>(bits) >> 1) * 0x1p-31;
  return std::sqrt(-2 * std::log(inside)) * std::cos(turn * (2 * std::numbers::pi));
}

}  // namespace meshwright
