#include "tools/run/command_line.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "runtime/support/errors.h"
#include "runtime/support/printable.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

absl::Status unknownFlag(const Tool& tool, std::string_view name) {
  std::vector<std::string> names;
  for (const Flag& flag : tool.flags) names.emplace_back(flag.name);
  const std::vector<std::string> similar = similarNames(name, names);
  if (!similar.empty()) {
    return invalidInput("unknown option '", name, "'; did you mean '", similar.front(), "'?");
  }
  return invalidInput("unknown option '", name, "'; see `", tool.name, " --help`");
}

void printHelp(const Tool& tool) {
  constexpr std::string_view kLine = "  %-28s%s\n";
  absl::PrintF("%s\n\nOptions:\n", tool.usage);
  for (const Flag& flag : tool.flags) {
    const std::string label =
        absl::StrCat(flag.alias, flag.alias.empty() ? "" : ", ", flag.name, " ", flag.valueName);
    absl::PrintF(kLine, label, flag.help);
  }
  absl::PrintF(kLine, "-h, --help", "Show this text.");
  absl::PrintF(kLine, "--version", "Show the version.");
}

absl::Status parseAndRun(const Tool& tool, std::span<char* const> arguments,
                         absl::FunctionRef<absl::Status(const CommandLine&)> run) {
  MW_ASSIGN_OR_RETURN(const CommandLine line, CommandLine::parse(tool, arguments));
  if (line.has("--help")) {
    printHelp(tool);
  } else if (line.has("--version")) {
    absl::PrintF("%s (Meshwright) %s\n", tool.name, MESHWRIGHT_VERSION);
  } else {
    return run(line);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CommandLine> CommandLine::parse(const Tool& tool, std::span<char* const> arguments) {
  std::vector<Flag> flags = {{.name = "--help", .alias = "-h"}, {.name = "--version"}};
  flags.insert(flags.end(), tool.flags.begin(), tool.flags.end());
  CommandLine line;
  bool flagsEnded = false;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string_view argument = arguments[index];
    if (flagsEnded || !argument.starts_with('-')) {
      line.positional_.emplace_back(argument);
      continue;
    }
    flagsEnded = argument == "--";
    if (flagsEnded) continue;
    const std::string_view name = argument.substr(0, argument.find('='));
    const auto flag = std::ranges::find_if(
        flags, [&](const Flag& known) { return known.name == name || known.alias == name; });
    if (flag == flags.end()) return unknownFlag(tool, name);

    const bool isJoined = name != argument;
    std::string& value = line.values_[flag->name].emplace_back();
    if (flag->valueName.empty()) {
      if (isJoined) return invalidInput(name, " takes no value");
      continue;
    }
    if (isJoined) {
      value = argument.substr(name.size() + 1);
    } else if (index + 1 < arguments.size() &&
               !std::string_view(arguments[index + 1]).starts_with("--")) {
      value = arguments[++index];
    }
    if (value.empty()) return invalidInput(name, " needs a value: ", name, " ", flag->valueName);
  }
  return line;
}

std::string CommandLine::text(std::string_view flag) const {
  return has(flag) ? values_.at(flag).back() : "";
}

std::vector<std::string> CommandLine::texts(std::string_view flag) const {
  return has(flag) ? values_.at(flag) : std::vector<std::string>();
}

absl::StatusOr<int64_t> CommandLine::integer(std::string_view flag, int64_t fallback, int64_t least,
                                             int64_t most) const {
  if (!has(flag)) return fallback;
  int64_t value = 0;
  if (absl::SimpleAtoi(text(flag), &value) && value >= least && value <= most) return value;
  return invalidInput(flag, " is '", text(flag), "'; give a whole number from ", least, " to ",
                      most);
}

int runTool(const Tool& tool, int argc, char** argv,
            absl::FunctionRef<absl::Status(const CommandLine&)> run) {
  // A closed pipe and a file size limit then show as errors of the write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  absl::Status status;
  try {
    status = parseAndRun(tool, std::span(argv, argc).subspan(argc > 0 ? 1 : 0), run);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory; raise the limit, or free some");
  }
  if (status.ok()) return 0;
  std::fflush(stdout);
  absl::FPrintF(stderr, "%s: error: %s\n", tool.name, printable(status.message()));
  return 1;
}

}  // namespace meshwright
