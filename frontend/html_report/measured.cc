#include "frontend/html_report/measured.h"

#include "passes/planner/simulator/routes.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::html {
namespace {

struct Call {
  std::string task;
  int64_t microBatch;
  std::vector<StringRef> events;  // Its own, and then one for each instruction.
};
using Calls = std::vector<Call>;

/// The parser recurses once for each level. An event has a few.
bool nestsTooDeeply(StringRef line) {
  constexpr int kMostLevels = 16;
  int levels = 0;
  bool isInString = false;
  for (size_t at = 0; at < line.size() && levels <= kMostLevels; ++at) {
    const char letter = line[at];
    if (letter == '"') isInString = !isInString;
    if (isInString) {
      if (letter == '\\') ++at;
      continue;
    }
    if (letter == '[' || letter == '{') ++levels;
    if (letter == ']' || letter == '}') --levels;
  }
  return levels > kMostLevels;
}

/// A trace has an event on each line, so the gigabytes of a long one need not be parsed at once.
absl::StatusOr<std::map<int64_t, Calls>> callsByRank(StringRef text, const std::string& path) {
  const auto refusal = [&] {
    return invalidInput("'", path, "' is no whole trace; name a file as dist-run --trace wrote it");
  };
  if (!text.starts_with(R"({"traceEvents":[)") || !text.consume_back("]}\n")) return refusal();
  std::map<int64_t, Calls> calls;
  for (StringRef line : llvm::split(text.split('\n').second, '\n')) {
    line.consume_back(",");
    if (nestsTooDeeply(line)) return refusal();
    const std::optional<json::Value> parsed = llvm::expectedToOptional(json::parse(line));
    const json::Object* event = parsed ? parsed->getAsObject() : nullptr;
    if (!event) return refusal();
    const std::optional<StringRef> category = event->getString("cat");
    if (!category || category == "transfer") continue;
    const std::optional<int64_t> rank = event->getInteger("tid");
    const json::Object* details = event->getObject("args");
    if (!rank || !details) return refusal();
    Calls& own = calls[*rank];
    if (category == "task") {
      own.push_back({details->getString("task").value_or("").str(),
                     details->getInteger("micro_batch").value_or(0)});
    }
    if (own.empty()) return refusal();
    own.back().events.push_back(line);
  }
  return calls;
}

/// Evaluations may lie between the steps, and the trace may end within one.
std::vector<ArrayRef<Call>> wholeSteps(ArrayRef<Call> calls, const program::RankClass& ranks) {
  std::vector<const program::TaskCall*> step;
  for (const program::TaskCall& call : planner::stepOf(ranks).calls()) {
    if (!ranks.tasks(call.task()).instructions().empty()) step.push_back(&call);
  }
  const auto matches = [&](const program::TaskCall* expected, const Call& call) {
    const program::Task& task = ranks.tasks(expected->task());
    return call.task == task.name() && call.microBatch == expected->micro_batch() &&
           std::ssize(call.events) == 1 + task.instructions_size();
  };
  std::vector<ArrayRef<Call>> steps;
  while (!step.empty() && calls.size() >= step.size()) {
    const bool isStep = std::ranges::equal(step, calls.take_front(step.size()), matches);
    if (isStep) steps.push_back(calls.take_front(step.size()));
    calls = calls.drop_front(isStep ? step.size() : 1);
  }
  return steps;
}

bool hasWork(const program::RankClass& ranks) {
  return llvm::any_of(planner::stepOf(ranks).calls(), [&](const program::TaskCall& call) {
    return !ranks.tasks(call.task()).instructions().empty();
  });
}

}  // namespace

absl::StatusOr<json::Object> lastStepOfTrace(const std::string& path,
                                             const program::Program& program) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  MW_ASSIGN_OR_RETURN(auto calls, callsByRank(asText(file->bytes()), path));
  if (!calls.empty() && calls.rbegin()->first >= program.world_size()) {
    return invalidInput("the trace '", path, "' has a rank ", calls.rbegin()->first,
                        ", which this program lacks; trace a run of the same model and plan");
  }
  std::vector<std::vector<ArrayRef<Call>>> classes;
  size_t count = SIZE_MAX;
  for (const program::RankClass& ranks : llvm::make_filter_range(program.rank_classes(), hasWork)) {
    classes.push_back(wholeSteps(calls[ranks.ranks(0)], ranks));
    count = std::min(count, classes.back().size());
    if (count > 0) continue;
    return invalidInput("the trace '", path, "' has no whole step of this program on rank ",
                        ranks.ranks(0), "; trace a run of the same model, plan and target, ",
                        "without --eval");
  }
  json::Array events;
  for (const auto& steps : classes) {
    for (const Call& call : steps[count - 1]) {
      for (const StringRef line : call.events) events.push_back(llvm::cantFail(json::parse(line)));
    }
  }
  return json::Object{{"traceEvents", std::move(events)},
                      {"steps_before", classes.empty() ? 0 : static_cast<int64_t>(count - 1)}};
}

}  // namespace meshwright::html
