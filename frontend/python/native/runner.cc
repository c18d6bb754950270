// A session as Python drives it. What may take long runs without the GIL.
#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "frontend/python/native/rank_state.h"
#include "frontend/python/native/saved.h"
#include "frontend/python/native/shared_inputs.h"
#include "frontend/python/native/world.h"
#include "runtime/checkpoint/load.h"
#include "runtime/checkpoint/other_runs.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/program/data_type.h"
#include "runtime/program/initial_values.h"
#include "runtime/program/roles.h"

namespace meshwright::python {
namespace {

/// What a trainer knows of a folder. A save in the background may outlive the trainer.
struct KnownFolder {
  /// The trainer carries on from the folder's checkpoint of `generation`, or with 0 from none.
  void look(int64_t generation, int64_t step) const {
    run->seen = FolderMark::of(path);
    run->generation = generation;
    run->step = step;
  }

  std::string path;
  std::shared_ptr<RunInFolder> run = std::make_shared<RunInFolder>();
};

class Runner {
 public:
  /// Takes the program away from `file`.
  Runner(ProgramFile& file, int threads, double timeout, bool tf32) {
    const nb::gil_scoped_release release;
    World& world = World::instance();
    SessionOptions options{
        .backend = {.threadsPerRank = threads, .timeout = toDuration(timeout), .tf32 = tf32}};
    options.backend.gpuRanksAsThreads = true;
    options.backend.membership.launch = world.launch();
    // A program of one rank runs in each process by itself.
    if (world.launch().worldSize > 1 && file.program.world_size() > 1) {
      require(checkWorldSize(world.launch(), file.program.world_size()));
      const bool isForGpus = file.program.target().kind() == program::Target::CUDA;
      options.backend.membership = world.join(isForGpus, toDuration(timeout));
      ProcessGroup& processes = *options.backend.membership.processes;
      meet(processes, "compiles");
      // The script may have drawn other constants in each process.
      const std::string first =
          require(processes.share(file.program.SerializeAsString(), "sharing the program"));
      if (!file.program.ParseFromString(first)) throw Error("the shared program is garbled");
    }
    session_ = require(Session::create(std::move(file), options));
    for (int index = 0; const program::Tensor& tensor : session_->program().tensors()) {
      if (isState(tensor.role())) state_[tensor.name()] = index;
      ++index;
    }
  }

  Session& session() const {
    if (!session_) throw Error("the interpreter is shutting down, and the program is unloaded");
    return *session_;
  }

  void close() {
    const Turn turn(*this);
    writer_.reset();
    session_.reset();
  }

  /// Without the masters, which go with their parameters.
  nb::list state() const {
    nb::list all;
    for (const auto& [name, index] : state_) {
      const program::Tensor& tensor = session().program().tensors(index);
      if (!tensor.master_of().empty()) continue;
      all.append(describeState(name, tensor.shape(), tensor.type(), tensor.role()));
    }
    return all;
  }

  /// Every process takes the first one's value, so that replicas start equal.
  void write(const std::string& name, nb::handle array) {
    HostTensor value = borrowTensor(array);
    const Turn turn(*this, "sets '" + name + "'");
    if (value.data.empty()) return;
    shareFirst(value, "sharing a weight");
    setWhole(name, value);
  }

  void restore(const std::string& name, const CheckpointReader& reader, const std::string& saved) {
    const Turn turn(*this, "loads '" + name + "'");
    StatePieces state;
    addSavedState(state, session(), state_.at(name), reader, savedTensor(reader, saved));
    require(session().setState(std::move(state)));
  }

  void take(const std::string& name, const Weights& weights, const std::string& saved) {
    const Turn turn(*this, "loads '" + name + "'");
    setWhole(name, weights.tensors.at(saved));
  }

  bool copy(const std::string& name, Runner& source, const std::string& sourceName) {
    const Turn turn(*this, "moves '" + name + "'");
    const std::lock_guard other(source.mutex_);
    return copyWithinRanks(source.session(), source.state_.at(sourceName), session(),
                           state_.at(name));
  }

  void discard(const std::string& name) {
    const Turn turn(*this);
    const int tensor = state_.at(name);
    require(session().onEveryRank([&](Executor& executor) {
      executor.discard(tensor);
      if (const std::optional<int> master = session().masterOf(tensor)) executor.discard(*master);
      return absl::OkStatus();
    }));
  }

  /// A bound on this process's arenas, which is the same in every process.
  uint64_t arenaBytes() const {
    uint64_t most = 0;
    for (const program::RankClass& rankClass : session().program().rank_classes()) {
      most = std::max<uint64_t>(most, rankClass.arena_bytes());
    }
    return most * session().transport().localRanks().size();
  }

  /// A parameter that has a master gives the master's values.
  nb::object read(const std::string& name) {
    HostTensor value;
    {
      const Turn turn(*this, "reads '" + name + "'");
      const int tensor = state_.at(name);
      value = require(session().salvageState(session().masterOf(tensor).value_or(tensor)));
      shareFirst(value, "sharing a weight");
    }
    return toArray(forNumpy(value));
  }

  /// As `_Held` in _native.pyi. Nothing if there is no such state.
  nb::object held(const std::string& name, int rank) const {
    if (!state_.contains(name)) return nb::none();
    const program::Tensor& tensor = session().program().tensors(state_.at(name));
    const Portion portion = heldPortion(session().program(), tensor, rank);
    std::vector<std::vector<Sizes>> block;
    for (const IndexRanges& ranges : portion.block) {
      std::vector<Sizes>& pairs = block.emplace_back();
      for (const IndexRange& range : ranges) pairs.push_back({range.begin, range.end});
    }
    return nb::make_tuple(std::string(dataTypeName(tensor.type())), block, isPartitioned(tensor),
                          portion.range.begin, portion.range.end);
  }

  nb::object readOn(const std::string& name, int rank) {
    HostTensor values;
    {
      const Turn turn(*this);
      values = forNumpy(readHeld(session(), state_.at(name), rank).values);
    }
    return toArray(values);
  }

  void writeOn(const std::string& name, int rank, nb::handle array) {
    const HostTensor values = borrowTensor(array);
    const Turn turn(*this);
    writeHeld(session(), state_.at(name), rank, values);
  }

  /// The one element that the program first fills some state with, or else 0.
  double filling(const std::string& name) const {
    const program::Tensor& tensor = session().program().tensors(state_.at(name));
    double value = 0;
    if (tensor.initializer() == program::Tensor::FILLED && isFloatingPoint(tensor.type())) {
      generateInitialValues(tensor, allOf(TensorPart()), program::F64,
                            std::as_writable_bytes(std::span(&value, 1)));
    }
    return value;
  }

  nb::dict outputs() {
    TensorSet values;
    {
      const Turn turn(*this, "reads the outputs");
      values = require(session().readOutputs());
      for (auto& [name, value] : values) shareFirst(value, "sharing an output");
    }
    nb::dict arrays;
    for (const auto& [name, value] : values) arrays[nb::cast(name)] = toArray(forNumpy(value));
    return arrays;
  }

  /// Each metric's values by step, and the seconds that the first process took.
  nb::tuple run(bool trains, int64_t steps, const nb::dict& inputs) {
    const Dataset data = require(Dataset::bind(session().program(), borrowTensors(inputs)));
    std::string names;
    std::vector<double> values;
    {
      const Turn turn(*this);
      meetBeforeSteps(trains, steps, data);
      const Clock::time_point start = Clock::now();
      const auto observe = [&](const StepReport& report) {
        const bool isFirst = values.empty();
        for (const Metric& metric : report.metrics) {
          if (isFirst) absl::StrAppend(&names, metric.name, " ");
          values.push_back(metric.value);
        }
        return absl::OkStatus();
      };
      require(session().run(trains ? StepKind::kTrain : StepKind::kEval, steps, data, observe));
      values.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      ProcessGroup& processes = session().processes();
      if (processes.size() > 1) {
        names = require(processes.share(names, "sharing the metrics"));
        values.resize((std::ranges::count(names, ' ') * steps) + 1);
        require(processes.broadcast(0, std::as_writable_bytes(std::span(values)),
                                    "sharing the metrics"));
      }
    }
    const double seconds = values.back();
    values.pop_back();
    return nb::make_tuple(names, values, seconds);
  }

  /// The steps of other runs' checkpoints that the trainer has not met before.
  Sizes otherRuns(const KnownFolder& known, int64_t keep) const {
    const OtherRuns others = findOtherRuns(known.path, *known.run, keep, session().progress().steps,
                                           session().program());
    return {others.steps.begin(), others.steps.end()};
  }

  /// Without `waits`, finishSave() must follow.
  void save(const std::string& folder, const KnownFolder& known, int64_t keep,
            const std::vector<std::string>& untrained, bool waits, double timeout) {
    const Turn turn(*this, "saves a checkpoint");
    CheckpointWriter& writer = writer_.emplace(folder, session(), keep, known.run);
    writer.trust({untrained.begin(), untrained.end()});
    World& world = World::instance();
    if (session().processes().size() == world.launch().worldSize) {
      return require(waits ? writer.save() : writer.start(/*snapshots=*/true));
    }
    const bool isForGpus = session().program().target().kind() == program::Target::CUDA;
    ProcessGroup& copies = *world.join(isForGpus, toDuration(timeout)).processes;
    meet(copies, "saves a checkpoint");
    require(
        copies.agree(copies.isFirst() ? writer.save() : absl::OkStatus(), "saving a checkpoint"));
  }

  void finishSave() {
    const Turn turn(*this, "waits for a checkpoint");
    if (writer_) require(writer_->finish());
  }

 private:
  /// While it lives, this thread has the session and not the GIL.
  class Turn {
   public:
    explicit Turn(Runner& runner) : lock_(runner.mutex_) {}
    Turn(Runner& runner, const std::string& action) : Turn(runner) {
      meet(runner.session().processes(), action);
    }

   private:
    nb::gil_scoped_release release_;
    std::lock_guard<std::mutex> lock_;
  };

  /// Replicas that took steps on different data would drift apart.
  void meetBeforeSteps(bool trains, int64_t steps, const Dataset& data) {
    ProcessGroup& processes = session().processes();
    if (processes.size() == 1) return;
    SharedInputs& inputs = sharedInputs_
                               ? *sharedInputs_
                               : sharedInputs_.emplace(session().program(), processes.index());
    meet(processes, absl::StrCat(trains ? "runs " : "evaluates ", steps, " step(s)"),
         inputs.checksums(data, session().progress().dataPosition, steps),
         [&](std::span<const std::string> sums) { return inputs.compare(sums); });
  }

  void setWhole(const std::string& name, const HostTensor& value) const {
    if (value.data.empty()) return;
    StatePieces state;
    state[state_.at(name)].push_back({allOf(wholePart(value.shape)), value});
    require(session().setState(std::move(state)));
  }

  void shareFirst(HostTensor& value, std::string_view purpose) const {
    ProcessGroup& processes = session().processes();
    if (processes.size() == 1) return;
    std::span bytes(const_cast<std::byte*>(value.data.data()), value.data.size());
    if (!processes.isFirst()) bytes = require(allocateTensorData(value));
    require(processes.broadcast(0, bytes, purpose));
  }

  std::unique_ptr<Session> session_;
  std::optional<CheckpointWriter> writer_;
  std::optional<SharedInputs> sharedInputs_;
  std::map<std::string, int> state_;
  std::mutex mutex_;
};

}  // namespace

void bindRunner(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  module.def("process_rank", [] { return World::instance().launch().rank; });
  module.def("process_count", [] { return World::instance().launch().worldSize; });
  module.def("leave", [](const std::string& why) { World::instance().leave(why); }, Released());
  module.def("disconnect", [] { World::instance().close(); }, Released());
  bindSaved(module);
  nb::class_<KnownFolder>(module, "KnownFolder")
      .def(nb::init<std::string>())
      .def("look", &KnownFolder::look);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<ProgramFile&, int, double, bool>())
      .def("close", &Runner::close)
      .def("state", &Runner::state)
      .def("write", &Runner::write)
      .def("restore", &Runner::restore)
      .def("take", &Runner::take)
      .def("copy", &Runner::copy)
      .def("discard", &Runner::discard)
      .def("arena_bytes", &Runner::arenaBytes)
      .def("read", &Runner::read)
      .def("held", &Runner::held)
      .def("read_on", &Runner::readOn)
      .def("write_on", &Runner::writeOn)
      .def("filling", &Runner::filling)
      .def("outputs", &Runner::outputs)
      .def("run", &Runner::run)
      .def("other_runs", &Runner::otherRuns)
      .def("save", &Runner::save)
      .def("finish_save", &Runner::finishSave)
      .def("world_size", [](const Runner& self) { return self.session().program().world_size(); })
      .def("has_failed",
           [](const Runner& self) { return !self.session().checkStateIsWhole().ok(); })
      .def("progress",
           [](const Runner& self) {
             return Sizes{self.session().progress().steps, self.session().progress().dataPosition};
           })
      .def("set_progress", [](const Runner& self, int64_t steps, int64_t position) {
        self.session().setProgress({steps, position});
      });
}

}  // namespace meshwright::python
