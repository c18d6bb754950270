#include "tests/emulator/ptx/body.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

constexpr int kDeepestCall = 16;
constexpr uint64_t kMostRegisters = 1 << 20;

bool decode(Statement& s) {
  const std::string_view name = s.name;
  if (name == "ld" || name == "st") return decodeAccess(s);
  if (name == "mov" || name == "cvta" || name == "selp") return decodeMove(s);
  if (name == "mma" || name == "ldmatrix" || name == "cp" ||
      (name == "cvt" && s.arguments.size() == 3))
    return decodeTensorCore(s);
  if (name == "cvt") return decodeConversion(s);
  if (name == "setp" || name == "testp") return decodeComparison(s);
  if (name == "bar" || name == "barrier" || name == "shfl" || name == "vote")
    return decodeSynchronization(s);
  return s.instruction.type.isFloat() ? decodeFloat(s) : decodeInteger(s);
}

// A register, a variable's address, or the `count` registers that `%r<count>` declares.
struct Symbol {
  std::string_view name;
  Slot slot = kNoSlot;
  uint64_t count = 0;
};

// One call of a function.
struct Frame {
  std::vector<Symbol> symbols;  // Those of inner blocks come last.
  std::unordered_map<std::string_view, uint32_t> labels;
  struct Branch {
    size_t instruction;
    std::string_view label;  // Empty for a return.
    size_t position;
  };
  std::vector<Branch> branches;
  int depth = 0;
};

class Decoder {
 public:
  Decoder(const ModuleScope& scope, Tokens& tokens, Kernel& kernel)
      : scope_(scope), tokens_(tokens), kernel_(kernel) {}

  void decodeEntry(const Function& entry) {
    Frame frame;
    for (const Variable& parameter : entry.parameters) {
      declare(frame, parameter, Space::kParameter, kernel_.parameters);
      kernel_.parameterBytes.push_back(parameter.bytes);
    }
    decodeFunction(entry, frame);
    kernel_.code.push_back({.flow = Instruction::Flow::kExit, .line = tokens_.line()});
  }

 private:
  void decodeFunction(const Function& function, Frame& frame) {
    tokens_.seek(function.body);
    tokens_.expect("{");
    decodeBlock(frame);
    frame.labels[""] = kernel_.code.size();
    for (const Frame::Branch& branch : frame.branches) {
      if (!frame.labels.contains(branch.label)) {
        tokens_.seek(branch.position);
        tokens_.fail("there is no such label");
      }
      kernel_.code[branch.instruction].target = frame.labels[branch.label];
    }
  }

  void decodeBlock(Frame& frame) {
    const size_t outerSymbols = frame.symbols.size();
    while (tokens_.before("}")) {
      if (tokens_.accept("{")) {
        decodeBlock(frame);
      } else if (tokens_.peek().starts_with('.')) {
        parseDirective(frame);
      } else {
        decodeStatement(frame);
      }
    }
    frame.symbols.resize(outerSymbols);
  }

  void parseDirective(Frame& frame) {
    const std::string_view directive = tokens_.take();
    if (directive == ".reg") {
      parseRegisters(frame);
    } else if (directive == ".shared") {
      declare(frame, parseVariable(tokens_), Space::kShared, kernel_.shared);
    } else if (directive == ".local" || directive == ".param") {
      declare(frame, parseVariable(tokens_), Space::kLocal, kernel_.local);
    } else if (directive == ".pragma") {
      tokens_.take();
    } else {
      tokens_.fail("the emulator does not know this directive");
    }
    tokens_.expect(";");
  }

  void parseRegisters(Frame& frame) {
    const std::string_view type = tokens_.take();
    if (!type.starts_with('.') || parseType(type.substr(1)).kind == Type::kNone)
      tokens_.fail("the emulator does not know this type");
    do {
      Symbol symbol{tokens_.take(), kernel_.registers};
      if (tokens_.accept("<")) {
        symbol.count = std::min(tokens_.takeNumber(), kMostRegisters);
        tokens_.expect(">");
      }
      kernel_.registers += std::max<uint64_t>(symbol.count, 1);
      if (kernel_.registers > kMostRegisters) tokens_.fail("there are too many registers");
      frame.symbols.push_back(symbol);
    } while (tokens_.accept(","));
  }

  void declare(Frame& frame, const Variable& variable, Space space, Variables& variables) {
    frame.symbols.push_back({variable.name, constant(place(variable, space, variables, tokens_))});
  }

  void decodeStatement(Frame& frame) {
    Instruction common;
    if (tokens_.accept("@")) {
      common.guardIsNegated = tokens_.accept("!");
      common.guard = parseValue(frame);
    }
    const std::string_view opcode = tokens_.take();
    common.line = tokens_.line();
    if (tokens_.accept(":")) {
      frame.labels[opcode] = kernel_.code.size();
      return;
    }
    if (opcode == "bra" || opcode == "bra.uni" || opcode == "ret") {
      const std::string_view label = opcode == "ret" ? "" : tokens_.take();
      frame.branches.push_back({kernel_.code.size(), label, tokens_.position()});
      common.flow = Instruction::Flow::kBranch;
      kernel_.code.push_back(common);
    } else if (opcode == "exit") {
      common.flow = Instruction::Flow::kExit;
      kernel_.code.push_back(common);
    } else if (opcode == "trap") {
      common.run = [](const Instruction& instruction, Warp& warp, Lanes lanes) {
        warp.fail(instruction, std::countr_zero(lanes), "traps");
      };
      kernel_.code.push_back(common);
    } else if ((opcode == "call" || opcode == "call.uni") && common.guard == kNoSlot) {
      inlineCall(frame);
    } else {
      Statement statement(opcode, common, kernel_);
      if (tokens_.peek() != ";") {
        do statement.arguments.push_back(parseArgument(frame));
        while (tokens_.accept(","));
      }
      if (!decode(statement) || statement.hasModifiers())
        tokens_.fail("the emulator does not know this instruction");
    }
    tokens_.expect(";");
  }

  void inlineCall(Frame& caller) {
    std::vector<Slot> actuals;
    if (tokens_.accept("(")) {
      parseList(caller, ")", actuals);
      tokens_.expect(",");
    }
    const auto found = scope_.functions.find(tokens_.take());
    if (found == scope_.functions.end()) return tokens_.fail("the module lacks this function");
    if (tokens_.accept(",") && tokens_.accept("(")) parseList(caller, ")", actuals);

    const Function& function = found->second;
    if (actuals.size() != function.results.size() + function.parameters.size())
      return tokens_.fail("the call does not fit the function");
    if (caller.depth == kDeepestCall) return tokens_.fail("the emulator cannot run recursion");
    Frame callee{.depth = caller.depth + 1};
    for (const auto* formals : {&function.results, &function.parameters}) {
      for (const Variable& formal : *formals)
        callee.symbols.push_back({formal.name, actuals[callee.symbols.size()]});
    }
    const size_t resume = tokens_.position();
    decodeFunction(function, callee);
    tokens_.seek(resume);
  }

  void parseList(Frame& frame, std::string_view closer, std::vector<Slot>& slots) {
    while (tokens_.before(closer)) {
      slots.push_back(parseValue(frame));
      tokens_.accept(",");
    }
  }

  Argument parseArgument(Frame& frame) {
    Argument argument;
    if (tokens_.accept("{")) {
      parseList(frame, "}", argument.slots);
      return argument;
    }
    argument.isAddress = tokens_.accept("[");
    argument.slots.push_back(parseValue(frame));
    if (argument.isAddress) {
      if (tokens_.accept("+")) argument.offset = tokens_.takeNumber();
      tokens_.expect("]");
    } else if (tokens_.accept("|")) {
      argument.slots.push_back(parseValue(frame));
    }
    return argument;
  }

  Slot parseValue(const Frame& frame) {
    if (tokens_.peek() == "-" || parseNumber(tokens_.peek())) return constant(tokens_.takeNumber());
    const std::string_view name = tokens_.take();
    for (const Symbol& symbol : std::views::reverse(frame.symbols)) {
      if (!name.starts_with(symbol.name)) continue;
      const std::string_view rest = name.substr(symbol.name.size());
      if (rest.empty() && symbol.count == 0) return symbol.slot;
      const uint64_t index = parseNumber(rest).value_or(symbol.count);
      if (index < symbol.count) return symbol.slot + index;
    }
    return findOutsideFunction(name);
  }

  Slot findOutsideFunction(std::string_view name) {
    if (name == "_") return kernel_.registers++;
    if (name == "WARP_SZ") return constant(kWarpSize);
    const auto* special = std::ranges::find(kSpecialRegisters, name);
    if (special != kSpecialRegisters.end()) return special - kSpecialRegisters.begin();
    if (scope_.tables.contains(name)) return constant(scope_.tables.at(name));
    if (scope_.shared.contains(name)) {
      uint64_t& address = sharedAddresses_[name];
      if (!address)
        address = place(scope_.shared.at(name), Space::kShared, kernel_.shared, tokens_);
      return constant(address);
    }
    tokens_.fail(absl::StrCat("the emulator does not know '", name, "'"));
    return kCarrySlot;
  }

  Slot constant(uint64_t bits) {
    const auto [entry, isNew] = constants_.try_emplace(bits, kernel_.constants.size());
    if (isNew) kernel_.constants.emplace_back().fill(bits);
    return entry->second | kConstantSlot;
  }

  const ModuleScope& scope_;
  Tokens& tokens_;
  Kernel& kernel_;
  std::unordered_map<uint64_t, Slot> constants_;
  std::unordered_map<std::string_view, uint64_t> sharedAddresses_;
};

}  // namespace

void decodeBody(const Function& entry, const ModuleScope& scope, Tokens& tokens, Kernel& kernel) {
  Decoder(scope, tokens, kernel).decodeEntry(entry);
  kernel.sharedBytes = kernel.shared.bytes;
  kernel.localBytes = kernel.local.bytes;
}

}  // namespace meshwright::ptx
