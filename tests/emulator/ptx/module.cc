// The top level of a module's text.
#include <algorithm>
#include <cstring>
#include <map>

#include "absl/strings/str_cat.h"
#include "tests/emulator/ptx/body.h"
#include "tests/emulator/ptx/launch.h"
#include "tests/emulator/ptx/ptx.h"

namespace meshwright::ptx {
namespace {

constexpr uint32_t kMostStaticSharedBytes = 48 << 10;

std::vector<Variable> parseParameters(Tokens& tokens) {
  std::vector<Variable> parameters;
  if (!tokens.accept("(")) return parameters;
  while (tokens.before(")")) {
    tokens.expect(".param");
    parameters.push_back(parseVariable(tokens));
    tokens.accept(",");
  }
  return parameters;
}

void skipBlock(Tokens& tokens) {
  tokens.expect("{");
  while (tokens.before("}")) {
    if (tokens.peek() == "{") {
      skipBlock(tokens);
    } else {
      tokens.take();
    }
  }
}

void parseLaunchBounds(Tokens& tokens, Kernel& kernel) {
  while (tokens.peek().starts_with('.')) {
    const std::string_view directive = tokens.take();
    std::array<uint32_t, 3> sizes = {1, 1, 1};
    for (uint32_t& size : sizes) {
      size = tokens.takeNumber();
      if (!tokens.accept(",")) break;
    }
    if (directive == ".reqntid") kernel.requiredBlock = sizes;
    if (directive == ".reqntid" || directive == ".maxntid") {
      kernel.maxThreads = std::min(kernel.maxThreads, sizes[0] * sizes[1] * sizes[2]);
    } else if (directive != ".minnctapersm" && directive != ".maxnreg") {
      tokens.fail("the emulator does not know this directive");
    }
  }
}

class ParsedModule final : public Module {
 public:
  explicit ParsedModule(std::string_view text) : text_(text) {}

  absl::Status load() {
    Tokens tokens(text_);
    parseHeader(tokens);
    while (!tokens.atEnd()) parseDefinition(tokens);
    for (const Function& entry : entries_) {
      Kernel& kernel = kernels_[entry.name];
      decodeBody(entry, scope_, tokens, kernel);
      if (kernel.sharedBytes > kMostStaticSharedBytes) {
        tokens.fail(absl::StrCat("'", entry.name, "' has ", kernel.sharedBytes,
                                 " bytes of static shared memory, and the limit is ",
                                 kMostStaticSharedBytes));
      }
    }
    return tokens.status();
  }

  int version() const override { return version_; }
  int target() const override { return target_; }

  const Entry* findEntry(std::string_view name) const override {
    const auto found = kernels_.find(name);
    return found == kernels_.end() ? nullptr : &found->second;
  }

  absl::Status launch(const Entry& entry, std::span<const void* const> parameters,
                      const LaunchOptions& options, GlobalMemory& memory) const override {
    return runGrid(static_cast<const Kernel&>(entry), tables_, text_, parameters, options, memory);
  }

 private:
  void parseHeader(Tokens& tokens) {
    tokens.expect(".version");
    std::string digits(tokens.take());
    std::erase(digits, '.');
    version_ = parseNumber(digits).value_or(0);
    if (!version_) tokens.fail("this is no version");
    tokens.expect(".target");
    const std::string_view target = tokens.take();
    if (target.starts_with("sm_")) target_ = parseNumber(target.substr(3)).value_or(0);
    if (!target_) tokens.fail("the emulator does not know this target");
    tokens.expect(".address_size");
    tokens.expect("64");
  }

  void parseDefinition(Tokens& tokens) {
    if (!tokens.accept(".visible")) tokens.accept(".weak");
    const std::string_view directive = tokens.take();
    if (directive == ".entry" || directive == ".func") {
      parseFunction(tokens, directive == ".entry");
    } else if (directive == ".global" || directive == ".const") {
      parseTable(tokens);
    } else if (directive == ".shared") {
      const Variable variable = parseVariable(tokens);
      scope_.shared[variable.name] = variable;
      tokens.expect(";");
    } else if (directive == ".extern") {
      tokens.fail("nothing defines this");
    } else {
      tokens.fail("the emulator does not know this directive");
    }
  }

  void parseFunction(Tokens& tokens, bool isEntry) {
    Function function;
    function.results = parseParameters(tokens);
    function.name = tokens.take();
    if (kernels_.contains(function.name)) tokens.fail("this name is taken");
    function.parameters = parseParameters(tokens);
    if (tokens.accept(";")) return;
    if (isEntry) {
      kernels_[function.name].name = function.name;
      parseLaunchBounds(tokens, kernels_[function.name]);
    }
    function.body = tokens.position();
    skipBlock(tokens);
    (isEntry ? entries_.emplace_back() : scope_.functions[function.name]) = function;
  }

  void parseTable(Tokens& tokens) {
    const Variable variable = parseVariable(tokens);
    if (tokens.atEnd()) return tokens.fail("the text ends too early");
    scope_.tables[variable.name] = place(variable, Space::kTable, tables_.variables, tokens);
    size_t next = tables_.variables.list.back().start;
    tables_.data.resize(tables_.variables.bytes);
    if (tokens.accept("=")) {
      const bool isList = tokens.accept("{");
      do {
        const uint64_t bits = tokens.takeNumber();
        if (next == tables_.data.size()) return tokens.fail("there are too many values");
        std::memcpy(&tables_.data[next], &bits, variable.elementBytes);
        next += variable.elementBytes;
      } while (tokens.accept(","));
      if (isList) tokens.expect("}");
    }
    tokens.expect(";");
  }

  std::string text_;  // Every name is a view of it.
  int version_ = 0;
  int target_ = 0;
  ModuleScope scope_;
  Tables tables_;
  std::vector<Function> entries_;
  std::map<std::string_view, Kernel> kernels_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Module::parse(std::string_view text) {
  auto module = std::make_unique<ParsedModule>(text);
  if (absl::Status status = module->load(); !status.ok()) return status;
  return module;
}

}  // namespace meshwright::ptx
