// A loaded program with its state: what dist-run, a language binding or an embedder drives.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executor/data_order.h"
#include "runtime/executor/executor.h"
#include "runtime/profile/profile.h"
#include "runtime/program/program_file.h"
#include "runtime/session/backend.h"
#include "runtime/session/step_board.h"
#include "runtime/support/first_error.h"
#include "runtime/support/thread_pool.h"

namespace meshwright {

struct SessionOptions {
  BackendOptions backend;
  // Puts the program on other devices or another transport.
  std::function<absl::StatusOr<Backend>(const program::Program&, const BackendOptions&)>
      createBackend = meshwright::createBackend;
  bool trace = false;    // See writeTrace().
  bool profile = false;  // See readProfile().
  // For a caller who loads state, and then calls setInitialValues() for the rest.
  bool defersInitialValues = false;
};

// How far training has come.
struct Progress {
  int64_t steps = 0;
  int64_t dataPosition = 0;            // In batches, before wrapping around.
  std::optional<DataOrder> dataOrder;  // Only recorded in checkpoints, for the next run.

  bool operator==(const Progress&) const = default;
};

// For tensors of the state, by index in Program.tensors: pieces that cover each, in any layout.
using StatePieces = std::map<int, std::vector<TensorPiece>>;

// One thread at a time uses a session, and runs its first local rank. Under a launcher every
// process makes the same calls.
//
// A call that is refused for its arguments changes nothing. A failure while the ranks run may leave
// the state half updated, so every later call then returns that failure.
class Session {
 public:
  // Validates the program, loads it on every local rank and sets the state that it stores.
  static absl::StatusOr<std::unique_ptr<Session>> create(ProgramFile file,
                                                         const SessionOptions& options = {});
  ~Session();

  const program::Program& program() const { return program_; }
  bool trains() const { return program_.rank_classes(0).has_train(); }
  const Progress& progress() const { return progress_; }
  void setProgress(const Progress& progress) { progress_ = progress; }

  // The float32 master of a 16-bit parameter, if it has one. Both are indices in Program.tensors.
  std::optional<int> masterOf(int parameter) const;

  // Sets the parameters, which must all be there, and those buffers that are there. One name of a
  // tied weight is enough, and several must agree. Returns the names that the program has no use
  // for.
  absl::StatusOr<std::vector<std::string>> setWeights(const TensorSet& weights);
  // Of a parameter and its master, one that is left out takes the other's pieces. Nothing changes
  // until every rank has verified the checksums of what it needs.
  absl::Status setState(StatePieces state);
  // Gives the state that nothing has set the values that the program stores or describes.
  absl::Status setInitialValues();

  // Takes consecutive batches of `data`, which is bound to this program, from the data position.
  // Eval steps of a program that trains leave the progress as it is.
  absl::Status run(StepKind kind, int64_t steps, const Dataset& data, StepObserver observer);
  // Ends the present or next run with `reason`. Any thread may call it.
  void abort(const absl::Status& reason);

  // Whole tensors, by name. The outputs are those of the last step. Of several processes only the
  // first gets the values, and the others get tensors with no data.
  absl::StatusOr<TensorSet> readOutputs();
  absl::StatusOr<TensorSet> readWeights();
  // A whole tensor of the state, by its index in Program.tensors.
  absl::StatusOr<HostTensor> readState(int tensor);
  // Likewise, but also after a failure, for a caller who knows that the run changed no state.
  absl::StatusOr<HostTensor> salvageState(int tensor);

  // The instructions that have run, if SessionOptions::trace was set.
  absl::Status writeTrace(const std::string& path) const;
  // Their times, if SessionOptions::profile was set, beside limits that all ranks now measure. Of
  // several processes only the first gets them.
  absl::StatusOr<std::vector<ClassProfile>> readProfile();

  // For code that moves state rank by rank, as checkpoints do.

  // An error if the session has failed, or some state has no value yet.
  absl::Status checkStateIsWhole() const;
  // Calls `work` for all local ranks at once. An error fails the session. Messages name the work as
  // `operation`.
  absl::Status onEveryRank(absl::FunctionRef<absl::Status(Executor&)> work,
                           std::string_view operation = "setting its state");
  Transport& transport() { return *backend_.transport; }
  ProcessGroup& processes() const { return *processes_; }

 private:
  // A local rank's part in a call of onEveryThread().
  struct Share {
    std::atomic<bool> isDone = false;
    std::optional<Activity::Scope> waiting;  // For the other local ranks.
  };

  explicit Session(program::Program program) : program_(std::move(program)) {}

  absl::Status load(const SessionOptions& options);
  void findState();
  absl::Status checkIsState(int tensor) const;
  absl::Status verify(const StatePieces& state);
  absl::Status onEveryThread(std::string_view operation,
                             absl::FunctionRef<absl::Status(int local)> work);
  void fail(int rank, std::string_view operation, const absl::Status& status);
  absl::Status runRank(Executor& executor, StepKind kind, int64_t steps, const Dataset& data,
                       StepObserver observer);
  absl::Status report(const Executor& executor, int64_t step, const absl::Status& failure,
                      std::span<const double> metrics, StepObserver observer);
  bool isWritten(int tensor, StepKind kind) const;
  absl::StatusOr<HostTensor> readWhole(int tensor);

  const program::Program program_;
  std::shared_ptr<ProcessGroup> processes_;
  Backend backend_;
  std::vector<int> localRanks_;
  std::vector<std::unique_ptr<Communicator>> communicators_;  // By local rank, as are executors.
  std::vector<std::unique_ptr<Executor>> executors_;
  std::unique_ptr<ThreadPool> rankThreads_;
  std::vector<Share> shares_;
  FirstError failure_;
  std::unique_ptr<StepBoard> board_;  // Null if there are other processes.
  std::vector<bool> writtenByEval_;   // By tensor.
  std::map<int, int> masters_;        // By parameter.
  std::set<int> unsetState_;
  TensorSet stored_;  // Until setInitialValues(), as are their checksums.
  std::shared_ptr<const CheckedBytes> storedChecksums_;
  std::vector<int> reportedMetrics_;
  std::optional<StepKind> lastStep_;
  Progress progress_;
};

}  // namespace meshwright
