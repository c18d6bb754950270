#include "runtime/executor/trace.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "runtime/io/file.h"
#include "runtime/program/instruction.h"
#include "runtime/support/json_text.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

std::string formatEvents(const program::Program& program, const RankTrace& trace,
                         Clock::time_point origin) {
  const program::RankClass& rankClass = classOf(program, trace.rank);
  std::string text = absl::StrFormat(
      R"(,%s{"ph":"M","name":"thread_name","pid":0,"tid":%d,"args":{"name":"rank %d"}})", "\n",
      trace.rank, trace.rank);
  for (const TraceEvent& event : trace.events) {
    const program::Instruction& instruction = *event.instruction;
    std::string name = instructionName(program, instruction);
    if (instruction.has_start()) name.insert(0, event.isWait ? "wait " : "start ");
    absl::StrAppendFormat(
        &text,
        ",\n"
        R"({"ph":"X","name":%s,"cat":"%s","pid":0,"tid":%d,"ts":%.3f,"dur":%.3f,)"
        R"("args":{"task":%s,"micro_batch":%d,"location":%s}})",
        jsonString(name), instruction.has_start() ? "communication" : "compute", trace.rank,
        microseconds(event.begin - origin), microseconds(event.end - event.begin),
        jsonString(rankClass.tasks(event.call->task()).name()), event.call->micro_batch(),
        jsonString(locationText(program, instruction.location())));
  }
  return text;
}

}  // namespace

absl::Status writeTraceFile(const std::string& path, const program::Program& program,
                            std::span<const RankTrace> ranks) {
  Clock::time_point origin = Clock::time_point::max();
  for (const RankTrace& trace : ranks) {
    if (!trace.events.empty()) origin = std::min(origin, trace.events.front().begin);
  }
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(
      R"({"traceEvents":[{"ph":"M","name":"process_name","pid":0,"args":{"name":"Meshwright"}})"));
  for (const RankTrace& trace : ranks) {
    MW_RETURN_IF_ERROR(file.write(formatEvents(program, trace, origin)));
  }
  MW_RETURN_IF_ERROR(file.write("]}\n"));
  return file.commit();
}

}  // namespace meshwright
