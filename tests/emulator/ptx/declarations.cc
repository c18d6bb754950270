#include "tests/emulator/ptx/declarations.h"

#include <algorithm>
#include <bit>

namespace meshwright::ptx {

Type parseType(std::string_view name) {
  if (name == "pred") return {Type::kPredicate, 1};
  if (name == "bf16") return {Type::kBrainFloat, 16};
  if (name.size() < 2) return {};
  const uint64_t bits = parseNumber(name.substr(1)).value_or(0);
  if (bits < 8 || bits > 64 || !std::has_single_bit(bits)) return {};
  constexpr std::array kKinds = {Type::kBits, Type::kUnsigned, Type::kSigned, Type::kFloat};
  const size_t kind = std::string_view("busf").find(name[0]);
  if (kind >= kKinds.size() || name == "f8") return {};
  return {kKinds[kind], static_cast<uint8_t>(bits)};
}

Variable parseVariable(Tokens& tokens) {
  uint64_t alignment = 0;
  uint64_t bytes = 0;
  bool isPointer = false;  // Then the alignment is that of what it points at.
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.take().substr(1);
    if (word == "align") {
      alignment = tokens.takeNumber();
    } else if (word == "ptr") {
      isPointer = true;
    } else if (!isPointer) {
      bytes = parseType(word).bits / 8;
    }
  }
  Variable variable{.name = tokens.take()};
  variable.elementBytes = bytes;
  variable.alignment = isPointer ? bytes : std::max(alignment, bytes);
  constexpr uint64_t kMostBytes = 1 << Variable::kOffsetBits;
  while (tokens.accept("[")) {
    bytes = std::min(kMostBytes, bytes * std::min(kMostBytes, tokens.takeNumber()));
    tokens.expect("]");
  }
  if (bytes == 0 || bytes >= kMostBytes) tokens.fail("the emulator cannot hold this variable");
  variable.bytes = bytes;
  return variable;
}

uint64_t place(Variable variable, Space space, Variables& variables, Tokens& tokens) {
  if (variables.list.size() >> Variable::kIndexBits) tokens.fail("there are too many variables");
  const uint32_t alignment = std::max(variable.alignment, 1U);
  variable.start = (variables.bytes + alignment - 1) / alignment * alignment;
  variables.bytes = variable.start + variable.bytes;
  variables.list.push_back(variable);
  return Variable::address(space, variables.list.size() - 1);
}

}  // namespace meshwright::ptx
