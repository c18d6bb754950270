// Parses the arguments of the runtime's tools, which cannot use LLVM's parser.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace meshwright {

struct Flag {
  std::string_view name;       // "--steps"
  std::string_view valueName;  // Empty for a switch.
  std::string_view help;
  std::string_view alias;
};

struct Tool {
  std::string_view name;
  std::string_view usage;
  std::span<const Flag> flags;
};

class CommandLine {
 public:
  // A value follows its flag, or is joined to it by "=". A later flag overrides an earlier one.
  static absl::StatusOr<CommandLine> parse(const Tool& tool, std::span<char* const> arguments);

  const std::vector<std::string>& positional() const { return positional_; }
  bool has(std::string_view flag) const { return values_.contains(flag); }
  // Empty if the flag is absent.
  std::string text(std::string_view flag) const;
  // Every value of a flag that may be repeated.
  std::vector<std::string> texts(std::string_view flag) const;
  absl::StatusOr<int64_t> integer(std::string_view flag, int64_t fallback, int64_t least,
                                  int64_t most) const;

 private:
  std::vector<std::string> positional_;
  std::map<std::string_view, std::vector<std::string>> values_;
};

// Handles --help, --version and errors around `run`, and returns the exit status.
int runTool(const Tool& tool, int argc, char** argv,
            absl::FunctionRef<absl::Status(const CommandLine&)> run);

}  // namespace meshwright
