// Validates a program, and if it is small runs all of it but its kernels.
#include <cstdlib>

#include "absl/strings/match.h"
#include "runtime/checkpoint/save_plan.h"
#include "runtime/io/file.h"
#include "runtime/program/data_type.h"
#include "runtime/program/roles.h"
#include "runtime/session/session.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/validate.h"
#include "tests/fuzz/program/forms.h"
#include "tests/fuzz/program/kernelless_backend.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {
namespace {

using program::Tensor;

constexpr int64_t kSmallBytes = 1 << 20;

bool isSmall(const program::Program& program) {
  const auto hasSmallArena = [](const auto& each) { return each.arena_bytes() <= kSmallBytes; };
  int64_t bytes = 0;
  for (const Tensor& tensor : program.tensors()) {
    bytes += *checkedByteSize(byteWidth(tensor.type()), tensor.shape());
  }
  return program.world_size() <= 4 && bytes <= kSmallBytes &&
         std::ranges::all_of(program.rank_classes(), hasSmallArena);
}

// Read-only, as a mapped file is.
HostTensor zerosFor(const Tensor& tensor) {
  alignas(64) static constexpr std::array<std::byte, kSmallBytes> kZeros{};
  const int64_t bytes = *checkedByteSize(byteWidth(tensor.type()), tensor.shape());
  return {
      .type = tensor.type(), .shape = globalShape(tensor), .data = std::span(kZeros).first(bytes)};
}

void checkSavePlan(const program::Program& program) {
  for (const Manifest::Tensor& tensor : planSave(program).tensors) {
    std::vector<Portion> portions;
    portions.reserve(tensor.pieces.size());
    for (const Manifest::Piece& piece : tensor.pieces) portions.push_back(piece.portion);
    if (!portionsTile(portions, tensor.shape)) std::abort();
  }
}

absl::Status readResults(Session& session, bool isTimed) {
  MW_RETURN_IF_ERROR(session.readOutputs().status());
  if (!isTimed) return absl::OkStatus();
  MW_RETURN_IF_ERROR(session.writeTrace("/dev/null"));
  MW_ASSIGN_OR_RETURN(const std::vector<ClassProfile> profile, session.readProfile());
  formatProfile(profile);
  formatProfileAsJson(profile);
  return absl::OkStatus();
}

absl::Status runWithoutKernels(program::Program program, bool isTimed) {
  ProgramFile file{std::move(program)};
  TensorSet inputs;
  for (Tensor& tensor : *file.program.mutable_tensors()) {
    if (tensor.initializer() == Tensor::NONE) tensor.set_initializer(Tensor::STORED);
    if (tensor.role() == Tensor::INPUT) inputs[tensor.name()] = zerosFor(tensor);
    if (isState(tensor.role())) file.weights[tensor.name()] = zerosFor(tensor);
  }
  const SessionOptions options{
      .createBackend = createKernellessBackend, .trace = isTimed, .profile = isTimed};
  MW_ASSIGN_OR_RETURN(const auto session, Session::create(std::move(file), options));
  MW_ASSIGN_OR_RETURN(const Dataset data, Dataset::bind(session->program(), inputs));
  MW_RETURN_IF_ERROR(session->readWeights().status());
  checkSavePlan(session->program());
  for (const StepKind kind : {StepKind::kTrain, StepKind::kEval}) {
    if (kind == StepKind::kEval && !session->program().rank_classes(0).has_eval()) break;
    MW_RETURN_IF_ERROR(
        session->run(kind, 1, data, [](const StepReport&) { return absl::OkStatus(); }));
    MW_RETURN_IF_ERROR(readResults(*session, isTimed));
  }
  return absl::OkStatus();
}

}  // namespace

bool readInput(std::span<const std::byte> bytes) {
  std::optional<program::Program> program = decodeProgram(asText(bytes));
  if (!program || !validateProgram(*program).ok()) return false;
  if (!isSmall(*program)) return true;
  const absl::Status status = runWithoutKernels(*std::move(program), bytes.size() % 8 == 0);
  // Validation has proved that the transfers match.
  if (absl::StrContains(status.message(), "on another rank")) std::abort();
  return status.ok();
}

}  // namespace meshwright::fuzz
