// A session as Python drives it. What may take long runs without the GIL.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "frontend/python/native/binding.h"
#include "frontend/python/native/world.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/program/data_type.h"
#include "runtime/program/roles.h"

namespace meshwright::python {
namespace {

Clock::duration toDuration(double seconds) {
  return std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(std::min(seconds, 1e9)));
}

template <typename Described>
nb::tuple describe(const std::string& name, const Described& shape, program::DataType type,
                   program::Tensor::Role role) {
  return nb::make_tuple(name, Sizes(shape.begin(), shape.end()), std::string(dataTypeName(type)),
                        std::string(program::Tensor::Role_Name(role)));
}

class Checkpoint {
 public:
  explicit Checkpoint(const std::string& folder) {
    const nb::gil_scoped_release release;
    reader_ = require(CheckpointReader::open(folder));
    for (const Manifest::Tensor& tensor : manifest().tensors) {
      pieces_[tensor.name] = require(reader_.pieces(tensor));
    }
  }

  const Manifest& manifest() const { return reader_.manifest(); }
  const std::vector<TensorPiece>& pieces(const std::string& name) const { return pieces_.at(name); }

  nb::list state() const {
    nb::list all;
    for (const Manifest::Tensor& tensor : manifest().tensors) {
      all.append(describe(tensor.name, tensor.shape, tensor.type, tensor.role));
    }
    return all;
  }

  nb::object read(const std::string& name) const {
    const std::vector<TensorPiece>& all = pieces(name);
    const auto saved = std::ranges::find(manifest().tensors, name, &Manifest::Tensor::name);
    HostTensor whole{.type = saved->type, .shape = saved->shape};
    const std::span<std::byte> bytes = require(allocateTensorData(whole));
    for (const TensorPiece& piece : all)
      copyShared(piece, wholePart(whole.shape), whole.type, bytes);
    return toArray(whole);
  }

 private:
  CheckpointReader reader_;
  std::map<std::string, std::vector<TensorPiece>> pieces_;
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
    session_.reset();
  }

  nb::list state() const {
    nb::list all;
    for (const auto& [name, index] : state_) {
      const program::Tensor& tensor = session().program().tensors(index);
      all.append(describe(name, tensor.shape(), tensor.type(), tensor.role()));
    }
    return all;
  }

  /// Every process takes the first one's value, so that replicas start equal.
  void write(const std::string& name, nb::handle array) {
    HostTensor value = borrowTensor(array);
    const Turn turn(*this, "sets '" + name + "'");
    if (value.data.empty()) return;
    shareFirst(value, "sharing a weight");
    require(session().setState({{state_.at(name), {{wholePart(value.shape), value}}}}));
  }

  void restore(const std::string& name, const Checkpoint& checkpoint, const std::string& saved) {
    const Turn turn(*this, "loads '" + name + "'");
    require(session().setState({{state_.at(name), checkpoint.pieces(saved)}}));
  }

  /// Copies within each rank, or returns false if the two lay the tensor out differently.
  bool copy(const std::string& name, Runner& source, const std::string& sourceName) {
    const Turn turn(*this, "moves '" + name + "'");
    const std::lock_guard other(source.mutex_);
    const int from = source.state_.at(sourceName);
    const int to = state_.at(name);
    const program::Program& program = session().program();
    const program::Program& theirs = source.session().program();
    const auto partOf = [&](int rank) { return heldPart(program, program.tensors(to), rank); };
    if (program.world_size() != theirs.world_size() || !source.session().checkStateIsWhole().ok()) {
      return false;
    }
    for (int rank = 0; rank < program.world_size(); ++rank) {
      if (partOf(rank) != heldPart(theirs, theirs.tensors(from), rank)) return false;
      // A scalar's part is the same on the ranks that lack it.
      if (holds(program, to, rank) != holds(theirs, from, rank)) return false;
    }
    std::vector<TensorPiece> pieces(program.world_size());
    require(source.session().onEveryRank([&](Executor& executor) -> absl::Status {
      const TensorPart part = partOf(executor.rank());
      if (!holds(program, to, executor.rank())) return absl::OkStatus();
      TensorPiece& piece = pieces[executor.rank()];
      piece = {part, {.type = program.tensors(to).type(), .shape = partShape(part)}};
      const auto bytes = allocateTensorData(piece.values);
      return bytes.ok() ? executor.read(from, *bytes) : bytes.status();
    }));
    require(session().onEveryRank([&](Executor& executor) {
      if (!holds(program, to, executor.rank())) return absl::OkStatus();
      return executor.write(to, {&pieces[executor.rank()], 1});
    }));
    return true;
  }

  nb::object read(const std::string& name) {
    HostTensor value;
    {
      const Turn turn(*this, "reads '" + name + "'");
      value = require(session().salvageState(state_.at(name)));
      shareFirst(value, "sharing a weight");
    }
    return toArray(value);
  }

  nb::dict outputs() {
    TensorSet values;
    {
      const Turn turn(*this, "reads the outputs");
      values = require(session().readOutputs());
      for (auto& [name, value] : values) shareFirst(value, "sharing an output");
    }
    nb::dict arrays;
    for (const auto& [name, value] : values) arrays[nb::cast(name)] = toArray(value);
    return arrays;
  }

  /// Each metric's values by step, and the seconds that the first process took.
  nb::tuple run(bool trains, int64_t steps, const nb::dict& inputs) {
    const Dataset data = require(Dataset::bind(session().program(), borrowTensors(inputs)));
    std::string names;
    std::vector<double> values;
    {
      const Turn turn(*this, absl::StrCat(trains ? "runs " : "evaluates ", steps, " step(s)"));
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

  void save(const std::string& folder, double timeout) {
    const Turn turn(*this, "saves a checkpoint");
    World& world = World::instance();
    if (session().processes().size() == world.launch().worldSize) {
      return require(saveCheckpoint(folder, session()));
    }
    const bool isForGpus = session().program().target().kind() == program::Target::CUDA;
    ProcessGroup& copies = *world.join(isForGpus, toDuration(timeout)).processes;
    meet(copies, "saves a checkpoint");
    require(copies.agree(copies.isFirst() ? saveCheckpoint(folder, session()) : absl::OkStatus(),
                         "saving a checkpoint"));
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

  static bool holds(const program::Program& program, int index, int rank) {
    const program::Tensor& tensor = program.tensors(index);
    return meshCoordinates(program.meshes(tensor.mesh()), rank) &&
           partElements(heldPart(program, tensor, rank)) > 0;
  }

  void shareFirst(HostTensor& value, std::string_view purpose) const {
    ProcessGroup& processes = session().processes();
    if (processes.size() == 1) return;
    std::span bytes(const_cast<std::byte*>(value.data.data()), value.data.size());
    if (!processes.isFirst()) bytes = require(allocateTensorData(value));
    require(processes.broadcast(0, bytes, purpose));
  }

  std::unique_ptr<Session> session_;
  std::map<std::string, int> state_;
  std::mutex mutex_;
};

nb::dict readWeights(const std::string& path) {
  nb::dict arrays;
  for (const auto& [name, mapped] : require(readTensorFile(path))) {
    HostTensor own = mapped;
    std::ranges::copy(mapped.data, require(allocateTensorData(own, mapped.data.size())).begin());
    arrays[nb::cast(name)] = toArray(own);
  }
  return arrays;
}

}  // namespace

void bindRunner(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  module.def("process_rank", [] { return World::instance().launch().rank; });
  module.def("process_count", [] { return World::instance().launch().worldSize; });
  module.def("leave", [](const std::string& why) { World::instance().leave(why); }, Released());
  module.def("disconnect", [] { World::instance().close(); }, Released());
  module.def("read_weights", readWeights);
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def(nb::init<const std::string&>())
      .def("state", &Checkpoint::state)
      .def("read", &Checkpoint::read)
      .def("progress", [](const Checkpoint& self) {
        return Sizes{self.manifest().steps, self.manifest().dataPosition};
      });
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<ProgramFile&, int, double, bool>())
      .def("close", &Runner::close)
      .def("state", &Runner::state)
      .def("write", &Runner::write)
      .def("restore", &Runner::restore)
      .def("copy", &Runner::copy)
      .def("read", &Runner::read)
      .def("outputs", &Runner::outputs)
      .def("run", &Runner::run)
      .def("save", &Runner::save)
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
