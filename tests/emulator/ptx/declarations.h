// Reads the declarations of variables and functions.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "tests/emulator/ptx/code.h"
#include "tests/emulator/ptx/tokens.h"

namespace meshwright::ptx {

// From a name such as "f32". Its kind is kNone if that is no type.
Type parseType(std::string_view name);

// Reads what follows the state space, as in `.align 4 .b8 name[24]`.
Variable parseVariable(Tokens& tokens);

// Returns the address that `variable` gets.
uint64_t place(Variable variable, Space space, Variables& variables, Tokens& tokens);

struct Function {
  std::string_view name;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  size_t body = 0;  // The position of the opening brace.
};

// What every kernel of a module may name.
struct ModuleScope {
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, uint64_t> tables;
  std::map<std::string_view, Variable> shared;
};

}  // namespace meshwright::ptx
