#include "runtime/executor/trace.h"

#include <algorithm>
#include <map>
#include <set>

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

// A rank's track has its task calls, with their instructions inside. Transfers overlap, so each
// goes to the first of the rank's further tracks that is free.
class RankWriter {
 public:
  RankWriter(const program::Program& program, int rank, Clock::time_point origin)
      : program_(program),
        rankClass_(classOf(program, rank)),
        rank_(rank),
        origin_(origin),
        mostLanes_(INT32_MAX / program.world_size() - 1),
        hasMicroBatches_(rankClass_.tasks_size()) {
    for (const program::Schedule* schedule : {&rankClass_.train(), &rankClass_.eval()}) {
      for (const program::TaskCall& call : schedule->calls()) {
        if (call.micro_batch() != 0) hasMicroBatches_[call.task()] = true;
      }
    }
  }

  std::string write(std::span<const TraceEvent> events) {
    nameTrack(rank_, absl::StrCat("rank ", rank_));
    for (auto event = events.begin(); event != events.end(); ++event) {
      if (event == events.begin() || event->beginsCall) {
        const auto next = std::ranges::find_if(event + 1, events.end(), &TraceEvent::beginsCall);
        const std::string_view name = rankClass_.tasks(event->call->task()).name();
        addSlice(rank_, "task", withMicroBatch(name, *event), *event, (next - 1)->end, "");
      }
      addInstruction(*event);
    }
    return std::move(text_);
  }

 private:
  struct UnderWay {
    const TraceEvent* start;
    int lane;
  };

  void addInstruction(const TraceEvent& event) {
    const program::Instruction& instruction = *event.instruction;
    const std::string name = instructionName(program_, instruction);
    const std::string_view location = locationText(program_, instruction.location());
    if (!instruction.has_start())
      return addSlice(rank_, "compute", name, event, event.end, location);
    addSlice(rank_, "communication", (event.isWait ? "wait " : "start ") + name, event, event.end,
             location);

    const std::pair key(event.call->micro_batch(), instruction.start().transfer());
    if (!event.isWait) {
      if (freeLanes_.empty() && lanes_ < mostLanes_) addLane();
      if (freeLanes_.empty()) return;
      underWay_[key] = {&event, freeLanes_.extract(freeLanes_.begin()).value()};
    } else if (const auto found = underWay_.extract(key)) {
      const auto [start, lane] = found.mapped();
      const std::string peers = describePeers(program_, instruction.start(), rank_);
      addSlice(trackOf(lane), "transfer", withMicroBatch(name + peers, *start), *start, event.end,
               location);
      freeLanes_.insert(lane);
    }
  }

  void addLane() {
    nameTrack(trackOf(lanes_), absl::StrCat("rank ", rank_, " transfers"));
    freeLanes_.insert(lanes_++);
  }

  int trackOf(int lane) const { return program_.world_size() + rank_ * mostLanes_ + lane; }

  std::string withMicroBatch(std::string_view name, const TraceEvent& event) const {
    if (!hasMicroBatches_[event.call->task()]) return std::string(name);
    return absl::StrCat(name, " #", event.call->micro_batch());
  }

  void nameTrack(int track, std::string_view name) {
    absl::StrAppendFormat(
        &text_,
        ",\n"
        R"({"ph":"M","name":"thread_name","pid":0,"tid":%d,"args":{"name":"%s"}})",
        track, name);
  }

  void addSlice(int track, std::string_view category, std::string_view name,
                const TraceEvent& first, Clock::time_point end, std::string_view location) {
    absl::StrAppendFormat(&text_,
                          ",\n"
                          R"({"ph":"X","name":%s,"cat":"%s","pid":0,"tid":%d,"ts":%.3f,"dur":%.3f,)"
                          R"("args":{"task":%s,"micro_batch":%d,"location":%s}})",
                          jsonString(name), category, track, microseconds(first.begin - origin_),
                          microseconds(end - first.begin),
                          jsonString(rankClass_.tasks(first.call->task()).name()),
                          first.call->micro_batch(), jsonString(location));
  }

  const program::Program& program_;
  const program::RankClass& rankClass_;
  const int rank_;
  const Clock::time_point origin_;
  const int mostLanes_;
  std::vector<bool> hasMicroBatches_;                 // By task.
  std::map<std::pair<int, int>, UnderWay> underWay_;  // By micro-batch and transfer.
  std::set<int> freeLanes_;
  int lanes_ = 0;
  std::string text_;
};

std::string formatEvents(const program::Program& program, const RankTrace& trace,
                         Clock::time_point origin) {
  return RankWriter(program, trace.rank, origin).write(trace.events);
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
