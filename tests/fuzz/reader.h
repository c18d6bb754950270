// What each file of readers/ defines, for libFuzzer and for the replay without it.
#pragma once

#include <cstddef>
#include <span>

namespace meshwright::fuzz {

// Gives `bytes` to the product as a user's file, and returns whether it was accepted. A refusal is
// as good as a success; a broken promise aborts.
bool readInput(std::span<const std::byte> bytes);

}  // namespace meshwright::fuzz
