#include "passes/pipeline/task_plan.h"

#include <map>

#include "passes/pipeline/costs.h"
#include "passes/pipeline/moments.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/scheduler.h"
#include "passes/zero/group.h"

namespace meshwright {
namespace {

using Call = TaskPlan::Call;
using Kind = pipeline::Task::Kind;

dist::MeshAttr stageMeshOf(Value value) { return zero::undivided(dist::meshOf(value)); }

class Planner {
 public:
  Planner(func::FuncOp step, const plan::Pipeline& options, pipeline::Policy policy)
      : body_(step.front()),
        options_(options),
        policy_(std::move(policy)),
        moments_(body_, policy_.splitsWeights()) {}

  FailureOr<TaskPlan> run() {
    const int sweeps = moments_.sweepCount();
    for (const int segment : llvm::seq(sweeps + 1)) {
      plan_.units.push_back(
          {segment == 0 ? "prologue" : (segment == sweeps ? "epilogue" : "interlude")});
    }
    for (Operation& op : body_.without_terminator()) {
      const OpMoments::Timing& timing = moments_.of(&op);
      if (timing.count == 0) plan_.unitOf[&op] = timing.moment.sweep;
      if (isa<dist::MicroReduceOp>(op)) plan_.openingOf[&op] = timing.moment.sweep;
    }
    findTasks();
    for (const Work& work : llvm::make_second_range(works_))
      rows_.try_emplace(work.mesh, rows_.size());
    for (const int sweep : llvm::seq(sweeps)) {
      plan_.calls.push_back({sweep});
      if (failed(scheduleSweep(sweep))) return failure();
    }
    plan_.calls.push_back({sweeps});
    plan_.bubbleRate = span_ > 0 ? idle_ / span_ : 0;
    return std::move(plan_);
  }

 private:
  /// A stage's work at one moment, for all the micro-batches.
  struct Work {
    Moment moment;
    dist::MeshAttr mesh;
    int index = 0;  // Among the tasks of its sweep.
    pipeline::Task task;
    /// For each run of micro-batches, by its first one.
    struct Run {
      int64_t count = 0;
      int unit = 0;
      SmallVector<Operation*> sends;
      SmallVector<Operation*> receives;
    };
    std::map<int64_t, Run> runs;

    const Run* runOf(int64_t microBatch) const {
      auto after = runs.upper_bound(microBatch);
      if (after == runs.begin()) return nullptr;
      --after;
      return microBatch < after->first + after->second.count ? &after->second : nullptr;
    }
  };

  Work& workAt(const Moment& moment, dist::MeshAttr mesh) {
    const int stage = stages_.try_emplace(mesh, stages_.size()).first->second;
    return works_.try_emplace({moment, stage}, Work{moment, mesh}).first->second;
  }
  Work& workOf(Operation* op) {
    return workAt(moments_.of(op).moment, stageMeshOf(op->getResult(0)));
  }
  Work& readerOf(Operation* op) {
    const std::optional<Moment> sent = moments_.of(op).sent;
    return sent ? workAt(*sent, stageMeshOf(op->getOperand(0))) : workOf(op);
  }

  int addUnit(std::string name) {
    plan_.units.push_back({std::move(name), true});
    return static_cast<int>(plan_.units.size()) - 1;
  }

  Work::Run& runIn(Work& work, const OpMoments::Timing& timing) {
    auto [entry, isNew] = work.runs.try_emplace(timing.first, Work::Run{timing.count});
    const Moment& moment = work.moment;
    if (isNew)
      entry->second.unit =
          addUnit(moment.onlyAddsUp ? "weights" : (moment.isDerivative ? "backward" : "forward"));
    return entry->second;
  }

  SmallVector<Operation*> repeatedOps() {
    SmallVector<Operation*> ops;
    for (Operation& op : body_.without_terminator()) {
      if (moments_.of(&op).count > 0) ops.push_back(&op);
    }
    return ops;
  }

  void findTasks() {
    const SmallVector<Operation*> ops = repeatedOps();
    for (Operation* op : ops) {
      const OpMoments::Timing& timing = moments_.of(op);
      Work::Run& own = runIn(workOf(op), timing);
      plan_.unitOf[op] = own.unit;
      if (!timing.sent) continue;
      Work::Run& sender = runIn(readerOf(op), timing);
      const int start = addUnit("send");
      plan_.transfers[op] = {sender.unit, start, addUnit("arrive"), stageMeshOf(op->getResult(0))};
      sender.sends.push_back(op);
      own.receives.push_back(op);
    }
    int sweep = 0;
    for (int index = 0; Work& work : llvm::make_second_range(works_)) {
      if (std::exchange(sweep, work.moment.sweep) != work.moment.sweep) index = 0;
      work.index = index++;
      work.task.kind = work.moment.onlyAddsUp
                           ? Kind::Weight
                           : (work.moment.isDerivative ? Kind::Backward : Kind::Forward);
    }
    for (Operation* op : ops) describe(op);
  }

  static void addNeed(Work& work, const Work& source, double latency) {
    if (&work == &source || work.moment.sweep != source.moment.sweep) return;
    const auto known =
        std::ranges::find(work.task.needs, source.index, &pipeline::Task::Need::task);
    if (known == work.task.needs.end()) return work.task.needs.push_back({source.index, latency});
    known->latency += latency;
  }

  /// Adds the op's needs to its task, and its time and memory if it is of the first micro-batch.
  void describe(Operation* op) {
    const OpMoments::Timing& timing = moments_.of(op);
    Work& work = workOf(op);
    const Value result = op->getResult(0);
    const int64_t bytes = timing.first == 0 ? localBytes(result) : 0;
    for (const Value operand : op->getOperands()) {
      Operation* source = operand.getDefiningOp();
      if (moments_.of(source).count > 0) addNeed(readerOf(op), workOf(source), 0);
    }
    if (timing.sent) addNeed(work, readerOf(op), secondsToSend(bytes));
    if (timing.first != 0) return;
    work.task.time += secondsFor(op);
    if (OpMoments::endsSweep(op) || isa<nn::BroadcastOp>(op)) return;
    Work* last = &work;
    for (Operation* user : op->getUsers()) {
      if (Work& reader = readerOf(user); reader.moment > last->moment) last = &reader;
    }
    if (last->moment.sweep != work.moment.sweep) return;
    work.task.bytes += bytes;
    last->task.bytes -= bytes;
  }

  int64_t roomOn(dist::MeshAttr mesh) {
    auto room = static_cast<int64_t>(std::min(options_.memory_gib(), 1e9) * (1 << 30));
    for (Operation& op : body_) {
      if (!isa<nn::ParameterOp, nn::OptimizerStateOp, dist::MicroReduceOp>(op)) continue;
      if (stageMeshOf(op.getResult(0)) == mesh) room -= localBytes(op.getResult(0));
    }
    return std::max<int64_t>(room, 0);
  }

  LogicalResult scheduleSweep(int sweep) {
    SmallVector<const Work*> works;
    std::vector<pipeline::Task> tasks;
    pipeline::Policy policy = policy_;
    policy.isShared = moments_.sweepCount() > 1;
    DenseMap<dist::MeshAttr, int> devices;
    for (const Work& work : llvm::make_second_range(works_)) {
      if (work.moment.sweep != sweep) continue;
      const auto [device, isNew] = devices.try_emplace(work.mesh, devices.size());
      if (isNew && options_.has_memory_gib()) policy.mostBytes.push_back(roomOn(work.mesh));
      works.push_back(&work);
      tasks.push_back(work.task);
      tasks.back().device = device->second;
    }
    const bool onlyForward =
        llvm::all_of(tasks, [](const auto& task) { return task.kind == Kind::Forward; });
    // The plan's schedule is for the sweeps that train.
    if (onlyForward) policy = {};
    if (!policy.table.empty()) {
      if (policy.table.size() != rows_.size()) {
        return refuse() << "the table needs a row for each stage, which is " << rows_.size()
                        << ", and has " << policy.table.size();
      }
      // A sweep may skip some stages, or meet them last to first.
      for (auto [task, work] : llvm::zip_equal(tasks, works)) task.device = rows_.at(work->mesh);
    }
    const absl::StatusOr<pipeline::Timeline> timeline =
        pipeline::schedule(tasks, static_cast<int>(options_.micro_batches()), policy);
    if (!timeline.ok()) {
      InFlightDiagnostic error = refuse() << std::string(timeline.status().message());
      if (policy.isShared && !policy.table.empty()) explainSweeps(error, sweep);
      return error;
    }
    countIdleTime(*timeline);
    if (onlyForward) {
      order(inLockStep(tasks).calls, works);
    } else {
      order(timeline->inRounds.empty() ? timeline->calls : timeline->inRounds, works);
    }
    return success();
  }

  InFlightDiagnostic refuse() const {
    return emitError(placeOfPipeline(body_.getParentOp()->getParentOfType<ModuleOp>()));
  }

  void explainSweeps(InFlightDiagnostic& error, int sweep) const {
    error << "\nthat is in sweep " << sweep + 1 << " of " << moments_.sweepCount()
          << " over the micro-batches. An op that needs the whole batch, such as batch "
          << "normalization, starts a new sweep, and each sweep follows the entries for the tasks "
          << R"(that it has. Mend the table, name a schedule, or get one sweep with loss: "mean")";
  }

  void countIdleTime(const pipeline::Timeline& timeline) {
    double span = 0;
    double busy = 0;
    for (const pipeline::Call& call : timeline.calls) {
      span = std::max(span, call.end);
      busy += call.end - call.begin;
    }
    span_ += span;
    // Steps can overlap, but a sweep waits for the one before. So do the stages that it skips.
    idle_ += moments_.sweepCount() == 1
                 ? span * timeline.bubbleRate
                 : std::max(0.0, span - (busy / static_cast<double>(rows_.size())));
  }

  /// With no backward pass to hold it back, a quick stage would run far ahead and fill buffers.
  pipeline::Timeline inLockStep(std::vector<pipeline::Task> tasks) const {
    std::map<int, int> tasksOn;
    for (const pipeline::Task& task : tasks) ++tasksOn[task.device];
    for (pipeline::Task& task : tasks) {
      task.time = 1.0 / tasksOn[task.device];
      for (pipeline::Task::Need& need : task.needs) need.latency = 0;
    }
    return pipeline::schedule(tasks, static_cast<int>(options_.micro_batches()), {}).value();
  }

  // A transfer starts, on both sides, when its task is expected to end. The receiver waits for it
  // just before it needs it, and the sender only after that, so neither holds the other up.
  void order(ArrayRef<pipeline::Call> calls, ArrayRef<const Work*> works) {
    std::multimap<double, Call> due;
    const auto flushUntil = [&](double time) {
      for (; !due.empty() && due.begin()->first <= time; due.erase(due.begin())) {
        plan_.calls.push_back(due.begin()->second);
      }
    };
    const double never = std::numeric_limits<double>::infinity();
    for (const pipeline::Call& call : calls) {
      const Work& work = *works[call.task];
      const Work::Run* run = work.runOf(call.microBatch);
      if (!run) continue;
      flushUntil(call.begin);
      for (Operation* op : run->receives) {
        if (moments_.of(op).sent->sweep != work.moment.sweep) continue;
        const TaskPlan::Transfer& transfer = plan_.transfers.at(op);
        plan_.calls.push_back(
            {transfer.finish, call.microBatch, Call::Who::Receivers, transfer.destination});
        due.emplace(call.end, Call{transfer.finish, call.microBatch, Call::Who::OnlySenders,
                                   transfer.destination});
      }
      plan_.calls.push_back({run->unit, call.microBatch});
      for (Operation* op : run->sends) {
        const TaskPlan::Transfer& transfer = plan_.transfers.at(op);
        due.emplace(call.end, Call{transfer.start, call.microBatch});
        if (moments_.of(op).moment.sweep != work.moment.sweep)
          due.emplace(never, Call{transfer.finish, call.microBatch});
      }
    }
    flushUntil(never);
  }

  Block& body_;
  const plan::Pipeline& options_;
  pipeline::Policy policy_;
  OpMoments moments_;
  TaskPlan plan_;
  DenseMap<dist::MeshAttr, int> stages_;
  DenseMap<dist::MeshAttr, int>
      rows_;  // The stages, in the order in which a micro-batch meets them.
  std::map<std::pair<Moment, int>, Work> works_;  // In an order in which they could run.
  double span_ = 0;
  double idle_ = 0;
};

}  // namespace

bool TaskPlan::hasMicroBatches(func::FuncOp step) {
  return llvm::any_of(step.getOps(), [](Operation& op) { return OpMoments::isLoopEdge(&op); });
}

FailureOr<TaskPlan> TaskPlan::of(func::FuncOp step, const plan::Pipeline& options) {
  pipeline::Policy policy{options.schedule(), {options.table().begin(), options.table().end()}};
  return Planner(step, options, std::move(policy)).run();
}

}  // namespace meshwright
