#include "tests/emulator/ptx/statement.h"

#include <algorithm>
#include <string>

#include "tests/emulator/ptx/declarations.h"

namespace meshwright::ptx {
namespace {

void runRounded(const Instruction& instruction, Warp& warp, Lanes lanes) {
  std::fesetround(instruction.rounding);
  instruction.rounded(instruction, warp, lanes);
  std::fesetround(FE_TONEAREST);
}

}  // namespace

Statement::Statement(std::string_view opcode, const Instruction& common, Kernel& kernel)
    : name(opcode.substr(0, opcode.find('.'))),
      instruction(common),
      common_(common),
      kernel_(kernel) {
  for (opcode.remove_prefix(name.size()); !opcode.empty();) {
    const std::string_view part = opcode.substr(1, opcode.find('.', 1) - 1);
    opcode.remove_prefix(part.size() + 1);
    const Type type = parseType(part);
    if (type.kind != Type::kNone && instruction.type.kind == Type::kNone) {
      instruction.type = type;
    } else if (type.kind != Type::kNone && name == "cvt") {
      instruction.sourceType = type;
    } else {
      modifiers_.push_back(part);
    }
  }
}

bool Statement::accept(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

bool Statement::acceptRounding(int& rounding, std::string_view suffix) {
  constexpr std::array<std::pair<const char*, int>, 4> kModes = {
      {{"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}}};
  for (const auto& [mode, value] : kModes) {
    if (!accept(std::string(mode).append(suffix))) continue;
    rounding = value;
    return true;
  }
  return false;
}

bool Statement::bindOperands(size_t inputs) {
  const auto isPlain = [](const Argument& each) {
    return each.slots.size() == 1 && !each.isAddress;
  };
  if (arguments.size() != inputs + 1 || !std::ranges::all_of(arguments, isPlain)) return false;
  instruction.out[0] = arguments[0].slots[0];
  for (size_t i = 0; i < inputs; ++i) instruction.in[i] = arguments[i + 1].slots[0];
  return true;
}

bool Statement::emit(Handler handler) {
  const auto isReadOnly = [](Slot slot) {
    return slot != kNoSlot && (slot & kConstantSlot || slot < kCarrySlot);
  };
  if (!handler || std::ranges::any_of(instruction.out, isReadOnly)) return false;
  instruction.rounded = handler;
  instruction.run = instruction.rounding == FE_TONEAREST ? handler : runRounded;
  kernel_.code.push_back(instruction);
  return true;
}

Slot Statement::emitStep(Handler handler, Slot result, std::initializer_list<Slot> inputs) {
  Instruction& step = kernel_.code.emplace_back(common_);
  step.run = handler;
  step.out[0] = result;
  std::ranges::copy(inputs, step.in.begin());
  return result;
}

}  // namespace meshwright::ptx
