// Loads a variant of a program beside it, and runs that from the program's state.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "runtime/debug/probes.h"
#include "runtime/session/session.h"

namespace meshwright {

// What it takes to make and feed variants. The runtime has no compiler, so its user brings one.
struct VariantSource {
  // Only the first process calls it.
  std::function<absl::StatusOr<ProgramFile>(const VariantRequest&)> compile;
  // The run's data, for another program.
  std::function<absl::StatusOr<Dataset>(const program::Program&)> bind;
  BackendOptions backend;
};

// What a step gives. Only the first process has the values.
struct StepResults {
  std::map<std::string, double> metrics;
  TensorSet outputs;
};

absl::StatusOr<StepResults> runOneStep(Session& session, StepKind kind, const Dataset& data,
                                       StepObserver observer);

// Gives a whole tensor of some program's state by its index, as Session::readState() does.
using StateReader = absl::FunctionRef<absl::StatusOr<HostTensor>(int tensor)>;

// A variant for one rank lives in the first process alone. For any other, every process makes the
// same calls.
class Variant {
 public:
  static absl::StatusOr<Variant> load(const VariantSource& source, const VariantRequest& request);

  const ProbeList& probes() const { return probes_; }
  Session& session() { return *session_; }

  // Takes the state of `original` by name, a tensor at a time, and runs the step after `progress`.
  absl::StatusOr<StepResults> step(StepKind kind, const program::Program& original,
                                   StateReader state, const Progress& progress);

 private:
  absl::Status takeState(const program::Program& original, StateReader state);

  ProbeList probes_;
  std::unique_ptr<Session> session_;
  Dataset data_;
};

// The indices of a program's state in Program.tensors, by name.
std::map<std::string, int> stateByName(const program::Program& program);

}  // namespace meshwright
