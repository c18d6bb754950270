// Running a call that is ready never makes an order stick. So the given order remains a way to
// finish, provided that what is taken early leaves room for the calls that it passes.
#include "passes/pipeline/scheduler/fill.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <queue>
#include <ranges>

namespace meshwright::pipeline {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// Sums of the same times differ by rounding.
constexpr double kRounding = 1 + 1e-12;

class Filler {
 public:
  Filler(const Sweep& sweep, const Order& order, const std::vector<int64_t>& mostBytes,
         Eagerness eagerness)
      : sweep_(sweep),
        order_(order),
        mostBytes_(mostBytes),
        eagerness_(eagerness),
        devices_(order.size()),
        taken_(sweep.tasks.size()),
        devicesThatNeed_(sweep.tasks.size()),
        ends_(sweep, kNever),
        result_(order.size()) {
    for (const Task& task : sweep.tasks) {
      devices_[task.device].longestTask = std::max(devices_[task.device].longestTask, task.time);
      for (const Task::Need& need : task.needs) devicesThatNeed_[need.task].push_back(task.device);
    }
  }

  Order run() {
    for (int device = 0; device < sweep_.deviceCount(); ++device) wake(device, 0);
    while (!alarms_.empty()) {
      auto [time, device] = alarms_.top();
      alarms_.pop();
      if (time != devices_[device].alarm) continue;
      devices_[device].alarm = kNever;
      now_ = time;
      if (std::optional<Choice> choice = choose(device)) {
        if (choice->begin > now_) {
          wake(device, choice->begin);
        } else {
          perform(device, *choice);
        }
      }
    }
    return std::move(result_);
  }

 private:
  struct Device {
    size_t head = 0;  // The first call of its row that has been neither run nor put off.
    double clock = 0;
    double alarm = kNever;
    double idle = 0;  // Since its first call.
    double longestTask = 0;
    int64_t held = 0;
    std::deque<Entry> putOff;
    int64_t putOffBytes = 0;  // Not above 0.
  };
  struct Choice {
    Entry call;
    double begin;
  };

  const Task& taskOf(Entry call) const { return sweep_.tasks[call.task]; }
  bool isTaken(Entry call) const { return call.microBatch < taken_[call.task]; }

  void wake(int device, double time) {
    time = std::max(time, devices_[device].clock);
    if (time >= devices_[device].alarm) return;
    devices_[device].alarm = time;
    alarms_.emplace(time, device);
  }

  /// kNever until all that it needs has begun.
  double earliestBegin(Entry call) const {
    double begin = devices_[taskOf(call).device].clock;
    for (const Task::Need& need : taskOf(call).needs) {
      begin = std::max(begin, ends_[{need.task, call.microBatch}] + need.latency);
    }
    return begin;
  }

  /// A time before which a call cannot begin, from a few of the calls that lead up to it.
  double lowerBound(Entry call) const {
    constexpr int kMostLinks = 8;
    double bound = 0, chain = 0;
    for (int link = 0; link < kMostLinks; ++link) {
      double begin = std::max(now_, devices_[taskOf(call).device].clock);
      const Task::Need* open = nullptr;
      for (const Task::Need& need : taskOf(call).needs) {
        double end = ends_[{need.task, call.microBatch}];
        if (end != kNever) {
          begin = std::max(begin, end + need.latency);
        } else if (open == nullptr || need.task > open->task) {
          open = &need;
        }
      }
      bound = std::max(bound, begin + chain);
      if (open == nullptr) break;
      call.task = open->task;
      chain += taskOf(call).time + open->latency;
    }
    return bound;
  }

  void advanceHead(int index) {
    Device& device = devices_[index];
    for (; device.head < order_[index].size(); ++device.head) {
      Entry call = order_[index][device.head];
      if (isTaken(call)) continue;
      bool canWait = sweep_.isWeight(call.task) && taskOf(call).bytes <= 0;
      if (!canWait || earliestBegin(call) == kNever) return;
      ++taken_[call.task];
      device.putOff.push_back(call);
      device.putOffBytes += taskOf(call).bytes;
    }
  }

  bool hasRoomToPass(int index, Entry early) const {
    const Device& device = devices_[index];
    int64_t bytes = taskOf(early).bytes;
    if (bytes <= 0) return true;
    if (device.held + bytes > mostBytes_[index]) return false;
    int64_t held = device.held + device.putOffBytes + bytes;
    for (size_t place = device.head;; ++place) {
      Entry call = order_[index][place];
      if (isTaken(call)) continue;
      if (call.task == early.task) return true;
      held += taskOf(call).bytes;
      if (held > mostBytes_[index]) return false;
    }
  }

  bool canIdleUntil(int index, double time) const {
    const Device& device = devices_[index];
    return eagerness_.patience &&
           device.idle + (time - device.clock) <=
               std::max(mostIdle_, *eagerness_.patience * device.longestTask);
  }

  std::optional<Choice> choose(int index) {
    advanceHead(index);
    const Device& device = devices_[index];
    std::optional<Choice> weight;
    if (!device.putOff.empty()) {
      weight = {device.putOff.front(), earliestBegin(device.putOff.front())};
    }
    if (device.head == order_[index].size()) return weight;
    Entry head = order_[index][device.head];
    bool needsRoom = device.held + taskOf(head).bytes > mostBytes_[index];
    Choice due = needsRoom ? *weight : Choice{head, earliestBegin(head)};
    if (due.begin <= device.clock) return due;

    double deadline = due.begin == kNever ? lowerBound(head) : due.begin;
    double overrun = canIdleUntil(index, deadline) ? 0 : eagerness_.overrun;
    std::optional<Choice> best;
    auto isBetter = [&](const Choice& choice) {
      return choice.begin < (best ? best->begin : deadline) &&
             choice.begin + taskOf(choice.call).time * (1 - overrun) <= deadline * kRounding;
    };
    // Calls that others need go first, and of those the ones that are furthest along.
    for (const int task : std::views::reverse(sweep_.tasksOn[index])) {
      Entry call{task, taken_[task]};
      if (sweep_.isWeight(task) || call.microBatch == sweep_.microBatches) continue;
      Choice choice{call, earliestBegin(call)};
      if (isBetter(choice) && hasRoomToPass(index, call)) best = choice;
    }
    if (weight && isBetter(*weight)) best = weight;
    if (!best && due.begin != kNever) best = due;
    return best;
  }

  void perform(int index, const Choice& choice) {
    Device& device = devices_[index];
    const Task& task = taskOf(choice.call);
    if (isTaken(choice.call)) {
      device.putOff.pop_front();
      device.putOffBytes -= task.bytes;
    } else {
      ++taken_[choice.call.task];
    }
    device.held += task.bytes;
    if (!result_[index].empty()) device.idle += choice.begin - device.clock;
    mostIdle_ = std::max(mostIdle_, device.idle);
    ends_[choice.call] = device.clock = choice.begin + task.time;
    result_[index].push_back(choice.call);
    wake(index, now_);
    for (int other : devicesThatNeed_[choice.call.task]) wake(other, now_);
  }

  const Sweep& sweep_;
  const Order& order_;
  const std::vector<int64_t>& mostBytes_;
  const Eagerness eagerness_;
  std::vector<Device> devices_;
  std::vector<int> taken_;  // By task: its micro-batches, in order, that were run or put off.
  std::vector<std::vector<int>> devicesThatNeed_;  // By task.
  PerCall<double> ends_;
  using Alarm = std::pair<double, int>;
  std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> alarms_;
  double now_ = 0;
  double mostIdle_ = 0;
  Order result_;
};

}  // namespace

Order fillBubbles(const Sweep& sweep, const Order& order, const std::vector<int64_t>& mostBytes,
                  Eagerness eagerness) {
  return Filler(sweep, order, mostBytes, eagerness).run();
}

}  // namespace meshwright::pipeline
