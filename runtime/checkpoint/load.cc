#include "runtime/checkpoint/load.h"

#include <algorithm>
#include <set>

#include "absl/strings/strip.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/comm/agreement.h"
#include "runtime/io/checksums.h"
#include "runtime/io/weight_files.h"
#include "runtime/program/data_type.h"
#include "runtime/program/random.h"
#include "runtime/program/roles.h"
#include "runtime/session/tied_copies.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;
using program::Tensor;

constexpr std::string_view kLoading = "loading the checkpoint";
constexpr std::string_view kOtherModel = "; use a checkpoint of the model that was compiled";
constexpr std::string_view kWeightsAlone =
    "; to take its weights alone, load the file that `dist-ckpt merge` makes of it";

bool isRandomStep(const Tensor& tensor) {
  return tensor.role() == Tensor::OPTIMIZER_STATE && tensor.name() == kRandomStepName;
}

// A tied weight may have been saved under another of its names, and its optimizer state with it.
class SavedNames {
 public:
  SavedNames(const program::Program& program, const CheckpointReader& reader) : reader_(reader) {
    for (const Tensor& tensor : program.tensors()) {
      if (reader.find(tensor.name()) != nullptr) continue;
      for (const std::string& alias : tensor.aliases()) {
        if (reader.find(alias) != nullptr) renamed_.try_emplace(tensor.name(), alias);
      }
    }
  }

  const Manifest::Tensor* find(const Tensor& tensor) const {
    const std::string& name = tensor.name();
    const std::string weight = isWeight(tensor.role()) ? name : name.substr(0, name.rfind('.'));
    const auto other = renamed_.find(weight);
    return reader_.find(other == renamed_.end() ? name
                                                : other->second + name.substr(weight.size()));
  }

 private:
  const CheckpointReader& reader_;
  std::map<std::string, std::string> renamed_;
};

absl::Status checkSavedCopies(const CheckpointReader& reader, const Manifest::Tensor& first,
                              const Manifest::Tensor& second) {
  const auto copyOf = [&](const Manifest::Tensor& saved) {
    return TiedCopy{saved.name, saved.shape, reader.pieces(reader.mostPrecise(saved))};
  };
  for (const TiedCopy& copy : {copyOf(first), copyOf(second)}) {
    for (const TensorPiece& piece : copy.pieces) MW_RETURN_IF_ERROR(piece.checksums->verifyAll());
  }
  return checkCopiesAgree(copyOf(first), copyOf(second));
}

// Adam's moments mean something else under another count of steps.
absl::Status checkOwnStepsAreKept(const CheckpointReader& reader,
                                  const std::set<const Manifest::Tensor*>& used) {
  for (const Manifest::Tensor& saved : reader.manifest().tensors) {
    std::string_view name = saved.name;
    if (used.contains(&saved) || !absl::ConsumeSuffix(&name, ".step_0")) continue;
    if (!used.contains(reader.find(absl::StrCat(name, ".moment1_0")))) continue;
    return invalidInput("'", name, "' has missed some of its steps, and the program counts them ",
                        "for all parameters alike; carry on in Python, or compile what the ",
                        "trainer's save_mlir() writes once it has loaded this checkpoint");
  }
  return absl::OkStatus();
}

absl::StatusOr<StatePieces> matchState(const Session& session, const CheckpointReader& reader,
                                       StepKind purpose) {
  const program::Program& program = session.program();
  const SavedNames names(program, reader);
  StatePieces state;
  std::set<const Manifest::Tensor*> used;
  std::vector<std::string> missingWeights;
  std::vector<std::string> missingOptimizerState;
  for (int index = 0; index < program.tensors_size(); ++index) {
    const Tensor& tensor = program.tensors(index);
    if (!isState(tensor.role()) || !tensor.master_of().empty()) continue;
    if (purpose == StepKind::kEval && !isWeight(tensor.role()) && !isRandomStep(tensor)) continue;
    const Manifest::Tensor* saved = names.find(tensor);
    if (saved == nullptr) {
      if (isRandomStep(tensor) || mayStartAfresh(tensor.name())) continue;
      (isWeight(tensor.role()) ? missingWeights : missingOptimizerState).push_back(tensor.name());
      continue;
    }
    if (!std::ranges::equal(saved->shape, tensor.shape()) ||
        !setsState(saved->type, tensor.type())) {
      return invalidInput("its '", saved->name, "' is ", dataTypeName(saved->type), " ",
                          formatShape(saved->shape), ", and the program's is ",
                          dataTypeName(tensor.type()), " ", formatShape(tensor.shape()),
                          kOtherModel);
    }
    used.insert(saved);
    for (const std::string& alias : tensor.aliases()) {
      const Manifest::Tensor* copy = reader.find(alias);
      if (copy == nullptr || !used.insert(copy).second) continue;
      MW_RETURN_IF_ERROR(checkSavedCopies(reader, *saved, *copy));
    }
    addSavedState(state, session, index, reader, *saved);
  }
  if (!missingWeights.empty()) {
    return invalidInput("it lacks ", formatNames(missingWeights), kOtherModel);
  }
  if (!missingOptimizerState.empty()) {
    return invalidInput("it lacks the optimizer's ", formatNames(missingOptimizerState),
                        kWeightsAlone);
  }
  MW_RETURN_IF_ERROR(checkOwnStepsAreKept(reader, used));
  std::vector<std::string> extra;
  for (const Manifest::Tensor& saved : reader.manifest().tensors) {
    if (saved.role == Tensor::PARAMETER && !used.contains(&saved)) extra.push_back(saved.name);
  }
  if (extra.empty()) return state;
  return invalidInput("the program has no ", formatNames(extra), kWeightsAlone);
}

}  // namespace

bool namesCheckpoint(const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return isManifestName(fs::path(path).filename());
  return fs::exists(manifestPath(path), error) || !findWeightsIn(path);
}

absl::Status checkAllLoadOne(const Manifest& manifest, ProcessGroup& processes) {
  if (processes.size() == 1) return absl::OkStatus();
  // The manifest has the checksums of all the values.
  const Fact fact{"the checkpoint",
                  absl::StrCat("step ", manifest.steps, " with the checksum ",
                               absl::Hex(checksum(encodeManifest(manifest)), absl::kZeroPad8))};
  return checkAgreement(processes, {&fact, 1});
}

bool mayStartAfresh(std::string_view name) {
  return name == "optimizer.loss_scale" || name == "optimizer.good_steps";
}

void addSavedState(StatePieces& state, const Session& session, int tensor,
                   const CheckpointReader& reader, const Manifest::Tensor& saved) {
  const Manifest::Tensor& precise = reader.mostPrecise(saved);
  const bool keepsType = saved.type == session.program().tensors(tensor).type();
  state[tensor] = reader.pieces(keepsType ? saved : precise);
  if (const std::optional<int> master = session.masterOf(tensor)) {
    state[*master] = reader.pieces(precise);
  }
}

absl::Status loadCheckpoint(const std::string& checkpoint, Session& session, StepKind purpose) {
  ProcessGroup& processes = session.processes();
  const absl::StatusOr<CheckpointReader> reader = CheckpointReader::open(checkpoint);
  MW_RETURN_IF_ERROR(processes.agree(reader.status(), kLoading));
  const Manifest& manifest = reader->manifest();
  MW_RETURN_IF_ERROR(checkAllLoadOne(manifest, processes));
  absl::StatusOr<StatePieces> state = matchState(session, *reader, purpose);
  MW_RETURN_IF_ERROR(withPrefix(state.status(), absl::StrCat("the checkpoint '", checkpoint,
                                                             "' does not fit the program: ")));
  // A run that drew no numbers is carried on as if it had.
  const HostTensor counter{.type = program::I64,
                           .data = std::as_bytes(std::span(&manifest.steps, 1))};
  for (int index = 0; index < session.program().tensors_size(); ++index) {
    if (!isRandomStep(session.program().tensors(index))) continue;
    state->try_emplace(index, std::vector<TensorPiece>{{allOf(TensorPart()), counter}});
  }
  MW_RETURN_IF_ERROR(session.setState(*std::move(state)));
  session.setProgress({manifest.steps, manifest.dataPosition, manifest.dataOrder});
  return absl::OkStatus();
}

}  // namespace meshwright
