#include "frontend/html_report/timeline.h"

#include "passes/planner/simulator/routes.h"
#include "runtime/program/instruction.h"

namespace meshwright::html {
namespace {

json::Array listSpans(const ClassView& view, Texts& texts) {
  json::Array numbers;
  if (!view.predicted) return numbers;
  for (const planner::Span& span : view.predicted->timeline) {
    const program::Task& task = view.ranks.tasks(span.task);
    numbers.push_back(static_cast<int>(span.kind));
    if (span.kind == planner::Span::Kind::Call) {
      numbers.push_back(texts.add(task.name()));
      numbers.push_back(texts.add(""));
    } else {
      const program::Instruction& instruction = task.instructions(span.instruction);
      numbers.push_back(texts.add(instructionName(view.program, instruction)));
      numbers.push_back(texts.add(locationText(view.program, instruction.location())));
    }
    numbers.push_back(span.microBatch);
    numbers.push_back(nanoseconds(span.begin));
    numbers.push_back(nanoseconds(span.end - span.begin));
  }
  return numbers;
}

}  // namespace

void addTimeline(json::Object& entry, const ClassView& view, Texts& texts) {
  json::Array tasks;
  for (const program::Task& task : view.ranks.tasks()) {
    tasks.push_back(json::Array{texts.add(task.name()), task.instructions_size()});
  }
  json::Array calls;
  for (const program::TaskCall& call : planner::stepOf(view.ranks).calls()) {
    calls.push_back(json::Array{call.task(), call.micro_batch()});
  }
  entry["tasks"] = std::move(tasks);
  entry["calls"] = std::move(calls);
  entry["spans"] = listSpans(view, texts);
}

}  // namespace meshwright::html
