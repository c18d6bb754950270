#include "runtime/debug/variant.h"

#include "runtime/program/attachments.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kLoadingVariant = "loading a variant of the program";

struct Compiled {
  std::string program;  // Serialized. A variant stores no weights.
  std::string probes;
};

absl::Status compile(const VariantSource& source, const VariantRequest& request,
                     Compiled& compiled) {
  MW_ASSIGN_OR_RETURN(const ProgramFile file, source.compile(request));
  MW_ASSIGN_OR_RETURN(compiled.probes, readAttachment(file, kProbesAttachment));
  compiled.program = file.program.SerializeAsString();
  return absl::OkStatus();
}

// From the first process to all.
absl::StatusOr<std::vector<TensorPiece>> spread(HostTensor whole, ProcessGroup& processes) {
  if (std::ranges::count(whole.shape, 0) > 0) return std::vector<TensorPiece>();
  if (processes.size() > 1) {
    std::span<std::byte> bytes(const_cast<std::byte*>(whole.data.data()), whole.data.size());
    if (!processes.isFirst()) {
      const absl::StatusOr<std::span<std::byte>> room = allocateTensorData(whole);
      if (!room.ok()) processes.abort(room.status());
      MW_ASSIGN_OR_RETURN(bytes, room);
    }
    MW_RETURN_IF_ERROR(processes.broadcast(0, bytes, kLoadingVariant));
  }
  return std::vector<TensorPiece>{{allOf(wholePart(whole.shape)), whole}};
}

}  // namespace

std::map<std::string, int> stateByName(const program::Program& program) {
  std::map<std::string, int> indices;
  for (int index = 0; index < program.tensors_size(); ++index) {
    if (isState(program.tensors(index).role())) indices[program.tensors(index).name()] = index;
  }
  return indices;
}

absl::StatusOr<StepResults> runOneStep(Session& session, StepKind kind, const Dataset& data,
                                       StepObserver observer) {
  StepResults results;
  MW_RETURN_IF_ERROR(session.run(kind, 1, data, [&](const StepReport& report) {
    for (const Metric& metric : report.metrics) results.metrics.emplace(metric.name, metric.value);
    return observer(report);
  }));
  MW_ASSIGN_OR_RETURN(results.outputs, session.readOutputs());
  return results;
}

absl::StatusOr<Variant> Variant::load(const VariantSource& source, const VariantRequest& request) {
  SessionOptions options{.backend = source.backend, .defersInitialValues = true};
  if (request.oneRank) options.backend.membership.processes = std::make_shared<ProcessGroup>();
  ProcessGroup& processes = *options.backend.membership.processes;

  Compiled compiled;
  MW_RETURN_IF_ERROR(
      processes.agree(processes.isFirst() ? compile(source, request, compiled) : absl::OkStatus(),
                      kLoadingVariant));
  MW_ASSIGN_OR_RETURN(compiled.program,
                      processes.share(std::move(compiled.program), kLoadingVariant));
  MW_ASSIGN_OR_RETURN(compiled.probes,
                      processes.share(std::move(compiled.probes), kLoadingVariant));
  ProgramFile file;
  if (!file.program.ParseFromString(compiled.program)) {
    return invalidInput("rank 0 sent no program; give all ranks the same options");
  }
  Variant variant;
  MW_ASSIGN_OR_RETURN(variant.probes_, parseProbes(compiled.probes));
  MW_ASSIGN_OR_RETURN(variant.data_, source.bind(file.program));
  absl::StatusOr<std::unique_ptr<Session>> session = Session::create(std::move(file), options);
  MW_RETURN_IF_ERROR(processes.agree(session.status(), kLoadingVariant));
  variant.session_ = *std::move(session);
  return variant;
}

absl::Status Variant::takeState(const program::Program& original, StateReader state) {
  const program::Program& own = session_->program();
  const std::map<std::string, int> sources = stateByName(original);
  for (const auto& [name, index] : stateByName(own)) {
    if (!own.tensors(index).master_of().empty()) continue;
    // A parameter that was set alone would overwrite its master.
    StatePieces pieces;
    for (int tensor : std::set{index, session_->masterOf(index).value_or(index)}) {
      const auto source = sources.find(own.tensors(tensor).name());
      if (source == sources.end()) continue;
      MW_ASSIGN_OR_RETURN(HostTensor whole, state(source->second));
      MW_ASSIGN_OR_RETURN(pieces[tensor], spread(std::move(whole), session_->processes()));
    }
    MW_RETURN_IF_ERROR(session_->setState(std::move(pieces)));
  }
  return session_->setInitialValues();
}

absl::StatusOr<StepResults> Variant::step(StepKind kind, const program::Program& original,
                                          StateReader state, const Progress& progress) {
  MW_RETURN_IF_ERROR(takeState(original, state));
  session_->setProgress(progress);
  const auto quiet = [](const StepReport&) { return absl::OkStatus(); };
  MW_ASSIGN_OR_RETURN(StepResults results, runOneStep(*session_, kind, data_, quiet));
  for (size_t index = 0; index < probes_.probes.size(); ++index) {
    if (results.outputs.contains(probeName(index))) continue;
    return invalidInput("the variant has no output for ", probes_.probes[index].text,
                        "; use dist-compile and dist-run of one release");
  }
  return results;
}

}  // namespace meshwright
