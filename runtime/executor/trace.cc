#include "runtime/executor/trace.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/io/file.h"
#include "runtime/program/instruction.h"
#include "runtime/support/json_text.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kPurpose = "collecting the trace";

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

// When the first event of any process began. Machines have clocks of their own, so each process
// counts back from a moment that they share.
absl::StatusOr<Clock::time_point> findOrigin(std::span<const RankTrace> ranks,
                                             ProcessGroup& processes) {
  MW_RETURN_IF_ERROR(processes.agree(absl::OkStatus(), kPurpose));
  const Clock::time_point now = Clock::now();
  Clock::rep age = 0;
  for (const RankTrace& trace : ranks) {
    if (!trace.events.empty()) age = std::max(age, (now - trace.events.front().begin).count());
  }
  MW_ASSIGN_OR_RETURN(const auto ages, processes.gather(absl::StrCat(age), kPurpose));
  for (const std::string& text : ages) {
    if (Clock::rep other = 0; absl::SimpleAtoi(text, &other)) age = std::max(age, other);
  }
  MW_RETURN_IF_ERROR(processes.broadcast(0, std::as_writable_bytes(std::span(&age, 1)), kPurpose));
  return now - Clock::duration(age);
}

absl::Status sendTextToFirst(int from, std::string& text, ProcessGroup& processes) {
  uint64_t length = text.size();
  MW_RETURN_IF_ERROR(
      processes.sendToFirst(from, std::as_writable_bytes(std::span(&length, 1)), kPurpose));
  text.resize(length);
  return processes.sendToFirst(from, std::as_writable_bytes(std::span(text)), kPurpose);
}

}  // namespace

absl::Status writeTraceFile(const std::string& path, const program::Program& program,
                            std::span<const RankTrace> ranks, ProcessGroup& processes) {
  MW_ASSIGN_OR_RETURN(const Clock::time_point origin, findOrigin(ranks, processes));
  if (!processes.isFirst()) {
    std::string text = formatEvents(program, ranks.front(), origin);
    return sendTextToFirst(processes.index(), text, processes);
  }
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(
      R"({"traceEvents":[{"ph":"M","name":"process_name","pid":0,"args":{"name":"Meshwright"}})"));
  for (const RankTrace& trace : ranks) {
    MW_RETURN_IF_ERROR(file.write(formatEvents(program, trace, origin)));
  }
  for (int process = 1; process < processes.size(); ++process) {
    std::string text;
    MW_RETURN_IF_ERROR(sendTextToFirst(process, text, processes));
    MW_RETURN_IF_ERROR(file.write(text));
  }
  MW_RETURN_IF_ERROR(file.write("]}\n"));
  return file.commit();
}

}  // namespace meshwright
