// One instruction of the text, on its way to being decoded.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "tests/emulator/ptx/code.h"

namespace meshwright::ptx {

struct Argument {
  std::vector<Slot> slots;  // Several for {a, b} and for a|b.
  bool isAddress = false;
  int64_t offset = 0;
};

// Decoders take the modifiers that they know. One that is left over makes the instruction unknown.
class Statement {
 public:
  // `common` has the guard and the line of all that is emitted.
  Statement(std::string_view opcode, const Instruction& common, Kernel& kernel);

  bool accept(std::string_view modifier);
  // Takes .rn, .rz, .rm or .rp, followed by `suffix`, and puts it in `rounding`.
  bool acceptRounding(int& rounding, std::string_view suffix = "");
  bool hasModifiers() const { return !modifiers_.empty(); }

  // Fills in `instruction` from a result and `inputs` plain operands. False if there are others.
  bool bindOperands(size_t inputs);
  // Emits `instruction`. These are false if `handler` is null or the operands do not fit.
  bool emit(Handler handler);
  bool emit(Handler handler, size_t inputs) { return bindOperands(inputs) && emit(handler); }
  // Emits a helping instruction, and returns `result`.
  Slot emitStep(Handler handler, Slot result, std::initializer_list<Slot> inputs);
  Slot newRegister() { return kernel_.registers++; }

  std::string_view name;
  std::vector<Argument> arguments;
  Instruction instruction;  // Starts with the types of the opcode.

 private:
  std::vector<std::string_view> modifiers_;
  Instruction common_;
  Kernel& kernel_;
};

// Each is false for an instruction that it does not know.
bool decodeInteger(Statement& statement);
bool decodeFloat(Statement& statement);
bool decodeComparison(Statement& statement);
bool decodeConversion(Statement& statement);
bool decodeMove(Statement& statement);
bool decodeAccess(Statement& statement);
bool decodeSynchronization(Statement& statement);
bool decodeTensorCore(Statement& statement);

}  // namespace meshwright::ptx
