#include "passes/planner/simulator/replay.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "passes/planner/simulator/routes.h"
#include "passes/planner/simulator/task_costs.h"

namespace meshwright::planner {
namespace {

// With more instructions than this in a step, a timeline has only the calls.
constexpr int64_t kMostDetailedInstructions = 200'000;

enum class Detail : uint8_t { None, Calls, Instructions };

/// An instruction, or without that detail a run of those that compute.
struct Event {
  enum class Kind : uint8_t { Compute, Start, Wait };
  Kind kind;
  int instruction;
  double seconds = 0;
  int transfer = 0;
  const Routes::Route* route = nullptr;
  bool isCollective = false;
};

struct Exchange {
  const Event* start;
  const program::TaskCall* call;
  double started;
  size_t ordinal = 0;  // Within its channel.
  double begin = 0;    // Of the data's movement, once that is known.
};

/// By channel: when its class was ready for each of its transfers.
using Arrivals = std::vector<std::vector<double>>;

class ClassReplay {
 public:
  ClassReplay(const program::RankClass& ranks, std::vector<std::vector<Event>> tasks,
              Arrivals& arrivals, const CostModel& costs, Detail detail, double overhead)
      : calls_(stepOf(ranks).calls()),
        tasks_(std::move(tasks)),
        arrivals_(arrivals),
        overlaps_(costs.overlapsTransfers()),
        lag_(costs.cluster().cpu().lag_percent() / 100),
        detail_(detail),
        now_(overhead),
        callBegin_(overhead) {
    result_.shares.compute = overhead;
    result_.peakBytes = static_cast<int64_t>(ranks.arena_bytes());
  }

  bool isDone() const { return call_ == calls_.size(); }
  double now() const { return now_; }
  ClassPrediction& result() { return result_; }

  /// Goes on until it needs a peer, and says whether anything happened. If `isImpatient`, it takes
  /// the first missing peer to be there.
  bool advance(bool isImpatient) {
    isImpatient_ = isImpatient;
    bool moved = runQueue();
    for (; !isDone(); ++call_, event_ = 0, moved = true) {
      const program::TaskCall& call = calls_[call_];
      const std::vector<Event>& events = tasks_[call.task()];
      for (; event_ < events.size(); ++event_, moved = true) {
        if (!perform(events[event_], call)) return moved;
      }
      record(Span::Kind::Call, call, -1, callBegin_, now_);
      callBegin_ = now_;
    }
    return moved;
  }

 private:
  void record(Span::Kind kind, const program::TaskCall& call, int instruction, double begin,
              double end) {
    if (detail_ < (kind == Span::Kind::Call ? Detail::Calls : Detail::Instructions)) return;
    result_.timeline.push_back({kind, call.task(), instruction, call.micro_batch(), begin, end});
  }

  bool perform(const Event& event, const program::TaskCall& call) {
    const uint64_t key = (static_cast<uint64_t>(call.micro_batch()) << 32) + event.transfer;
    if (event.kind == Event::Kind::Compute) {
      record(Span::Kind::Compute, call, event.instruction, now_, now_ + event.seconds);
      now_ += event.seconds;
      result_.shares.compute += event.seconds;
    } else if (event.kind == Event::Kind::Start) {
      start(key, {&event, &call, now_});
    } else if (const auto queued = queued_.find(key); queued != queued_.end()) {
      if (!awaitQueue(queued->second)) return false;
      queued_.erase(queued);
    } else {
      if (!doTransfer(unqueued_.at(key))) return false;
      unqueued_.erase(key);
    }
    return true;
  }

  void start(uint64_t key, Exchange transfer) {
    if (overlaps_) {
      queued_[key] = transfers_.size();
      transfers_.push_back(transfer);
      runQueue();
    } else {
      announce(transfer, now_);
      unqueued_.emplace(key, transfer);
    }
  }

  void announce(Exchange& transfer, double time) {
    transfer.ordinal = arrivals_[transfer.start->route->channel].size();
    for (const int channel : transfer.start->route->feeds) arrivals_[channel].push_back(time);
  }

  /// Lets the data move once all members are ready, and not before `earliest`.
  bool meet(Exchange& transfer, double earliest) {
    for (const int peer : transfer.start->route->peers) {
      if (transfer.ordinal < arrivals_[peer].size()) {
        earliest = std::max(earliest, arrivals_[peer][transfer.ordinal]);
      } else if (!std::exchange(isImpatient_, false)) {
        return false;
      }
    }
    transfer.begin = earliest;
    result_.communication += transfer.start->seconds;
    record(Span::Kind::Transfer, *transfer.call, transfer.start->instruction, earliest,
           endOf(transfer));
    return true;
  }

  static double endOf(const Exchange& transfer) { return transfer.begin + transfer.start->seconds; }

  /// A GPU's transfers run one after another, beside its arithmetic.
  bool runQueue() {
    const size_t before = finished_ + announced_;
    for (; finished_ < transfers_.size(); ++finished_) {
      Exchange& head = transfers_[finished_];
      const double ready =
          std::max(head.started, finished_ == 0 ? 0 : endOf(transfers_[finished_ - 1]));
      if (announced_ == finished_) {
        announce(head, ready);
        ++announced_;
      }
      if (!meet(head, ready)) break;
    }
    return finished_ + announced_ != before;
  }

  bool awaitQueue(size_t index) {
    if (index >= finished_) return false;
    double moving = 0;
    for (size_t count = index + 1; count > 0 && endOf(transfers_[count - 1]) > now_; --count) {
      moving += endOf(transfers_[count - 1]) - std::max(now_, transfers_[count - 1].begin);
    }
    waitFor(transfers_[index], moving);
    return true;
  }

  /// A core does its share of a transfer when it waits for it. The members of a collective, or of
  /// one class, are not quite in step, so it first waits for the slowest.
  bool doTransfer(Exchange& transfer) {
    const bool isAmongEquals = transfer.start->isCollective || transfer.start->route->hasEquals;
    const double lag = isAmongEquals ? lag_ * (result_.shares.compute - computedAtMeeting_) : 0;
    if (!meet(transfer, now_ + lag)) return false;
    if (isAmongEquals) computedAtMeeting_ = result_.shares.compute;
    waitFor(transfer, transfer.start->seconds);
    return true;
  }

  void waitFor(const Exchange& transfer, double moving) {
    if (endOf(transfer) <= now_) return;
    record(Span::Kind::Wait, *transfer.call, transfer.start->instruction, now_, endOf(transfer));
    result_.shares.exposedCommunication += moving;
    now_ = endOf(transfer);
  }

  const google::protobuf::RepeatedPtrField<program::TaskCall>& calls_;
  const std::vector<std::vector<Event>> tasks_;
  Arrivals& arrivals_;
  const bool overlaps_;
  const double lag_;
  const Detail detail_;
  bool isImpatient_ = false;
  int call_ = 0;
  size_t event_ = 0;
  double now_;
  double callBegin_;
  double computedAtMeeting_ = 0;
  std::vector<Exchange> transfers_;  // The queue, with all that has gone through it.
  size_t announced_ = 0;
  size_t finished_ = 0;
  // What is under way, by micro-batch and transfer.
  std::unordered_map<uint64_t, size_t> queued_;
  std::unordered_map<uint64_t, Exchange> unqueued_;
  ClassPrediction result_;
};

std::vector<Event> eventsOf(const program::Task& task, std::span<const double> seconds,
                            const Routes& routes, int rankClass,
                            const plan::Cluster::WhatIf& whatIf, Detail detail) {
  std::vector<Event> events;
  for (int index = 0; index < task.instructions_size(); ++index) {
    const program::Instruction& instruction = task.instructions(index);
    if (instruction.has_start()) {
      const program::Start& start = instruction.start();
      const bool isSend = start.kind() == program::Start::SEND_RECV;
      const bool isHidden = !isSend && whatIf.hidden_collectives();
      events.push_back({Event::Kind::Start, index,
                        isHidden ? 0 : routes.seconds(rankClass, start) + seconds[index],
                        start.transfer(), &routes.of(rankClass, start.group_set()), !isSend});
    } else if (instruction.has_wait()) {
      events.push_back({Event::Kind::Wait, index, 0, instruction.wait().transfer()});
    } else if (detail != Detail::Instructions && !events.empty() &&
               events.back().kind == Event::Kind::Compute) {
      events.back().seconds += seconds[index];
    } else {
      events.push_back({Event::Kind::Compute, index, seconds[index]});
    }
  }
  return events;
}

Detail detailOf(const program::Program& program) {
  int64_t instructions = 0;
  for (const program::RankClass& ranks : program.rank_classes()) {
    for (const program::TaskCall& call : stepOf(ranks).calls()) {
      instructions += ranks.tasks(call.task()).instructions_size();
    }
  }
  return instructions > kMostDetailedInstructions ? Detail::Calls : Detail::Instructions;
}

void runToEnd(std::deque<ClassReplay>& classes) {
  const auto isBusy = [](const ClassReplay& each) { return !each.isDone(); };
  while (std::ranges::any_of(classes, isBusy)) {
    bool moved = false;
    for (ClassReplay& each : classes) moved |= each.advance(/*isImpatient=*/false);
    // The ranks cannot wait in a circle, but whole classes might.
    if (!moved) std::ranges::find_if(classes, isBusy)->advance(/*isImpatient=*/true);
  }
}

/// Ranks that share cores take as long as the cores need for all their work, if that is longer.
double stretchOf(const Prediction& alone, double crowding) {
  const double busy = alone.shares.compute + alone.shares.exposedCommunication;
  return alone.step > 0 ? std::max(1.0, crowding * busy / alone.step) : 1;
}

void stretch(Prediction& prediction, double factor) {
  const auto scale = [&](TimeShares& shares) {
    shares.compute *= factor;
    shares.exposedCommunication *= factor;
    shares.bubble = std::max(0.0, prediction.step - shares.compute - shares.exposedCommunication);
  };
  prediction.step *= factor;
  scale(prediction.shares);
  for (ClassPrediction& each : prediction.classes) {
    scale(each.shares);
    each.communication *= factor;
    for (Span& span : each.timeline) {
      span.begin *= factor;
      span.end *= factor;
    }
  }
}

}  // namespace

Prediction replay(const program::Program& program, std::span<const Arithmetic> arithmetic,
                  const CostModel& costs, bool withTimeline) {
  const Routes routes(program, costs);
  const Detail detail = withTimeline ? detailOf(program) : Detail::None;
  Arrivals arrivals(routes.channelCount());
  std::deque<ClassReplay> classes;
  for (const program::RankClass& ranks : program.rank_classes()) {
    const ClassCosts own = costsOfClass(program, ranks, arithmetic, costs);
    std::vector<std::vector<Event>> tasks(ranks.tasks_size());
    for (int task = 0; task < ranks.tasks_size(); ++task) {
      if (own.seconds[task].empty()) continue;
      tasks[task] = eventsOf(ranks.tasks(task), own.seconds[task], routes,
                             static_cast<int>(classes.size()), costs.cluster().what_if(), detail);
    }
    classes.emplace_back(ranks, std::move(tasks), arrivals, costs, detail, own.overhead);
  }
  runToEnd(classes);

  Prediction prediction;
  for (int index = 0; ClassReplay& each : classes) {
    const ClassPrediction& own = prediction.classes.emplace_back(std::move(each.result()));
    const double weight =
        static_cast<double>(program.rank_classes(index++).ranks_size()) / program.world_size();
    prediction.step = std::max(prediction.step, each.now());
    prediction.peakBytes = std::max(prediction.peakBytes, own.peakBytes);
    prediction.shares.compute += weight * own.shares.compute;
    prediction.shares.exposedCommunication += weight * own.shares.exposedCommunication;
  }
  stretch(prediction, stretchOf(prediction, costs.crowding()));
  return prediction;
}

}  // namespace meshwright::planner
