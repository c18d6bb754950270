#include "tools/run/same_inputs.h"

#include <algorithm>
#include <map>

#include "runtime/checkpoint/load.h"
#include "runtime/io/checksums.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/support/errors.h"
#include "tools/run/request.h"

namespace meshwright {
namespace {

// By name. A tensor of the data may go on over several files.
using TensorParts = std::map<std::string, std::vector<const HostTensor*>>;

std::string showChecksum(uint32_t sum) {
  return absl::StrCat("checksum ", absl::Hex(sum, absl::kZeroPad8));
}

// `total` is the size of all that is being compared.
uint32_t sampleOf(std::span<const std::byte> bytes, uint64_t total, uint32_t sum) {
  constexpr uint64_t kMostWholeBytes = 16 << 20;
  constexpr uint64_t kWindowBytes = 4096;
  constexpr uint64_t kWindows = 256;
  PageTrail trail;
  const auto add = [&](std::span<const std::byte> chunk) { sum = checksum(asText(chunk), sum); };
  if (total <= kMostWholeBytes || bytes.size() <= 2 * kWindowBytes) {
    trail.inChunks(bytes, add);
    return sum;
  }
  const uint64_t gaps = 1 + (bytes.size() / (total / kWindows));
  for (uint64_t window = 0; window <= gaps; ++window) {
    trail.inChunks(bytes.subspan((bytes.size() - kWindowBytes) * window / gaps, kWindowBytes), add);
  }
  return sum;
}

void addTensorFacts(std::vector<Fact>& facts, const TensorParts& tensors, std::string_view source) {
  uint64_t total = 0;
  for (const auto& [name, parts] : tensors) {
    for (const HostTensor* part : parts) total += part->data.size();
  }
  for (const auto& [name, parts] : tensors) {
    uint32_t sum = 0;
    for (const HostTensor* part : parts) {
      sum = sampleOf(part->data, total, checksum(formatShape(part->shape), sum));
    }
    facts.push_back(
        {absl::StrCat("the tensor '", name, "' of ", source),
         absl::StrCat(elementTypeName(*parts[0]), " ", formatShape(parts[0]->shape),
                      parts.size() > 1 ? " and more" : "", " with the ", showChecksum(sum))});
  }
}

TensorParts partsOf(const TensorSet& tensors) {
  TensorParts parts;
  for (const auto& [name, tensor] : tensors) parts[name] = {&tensor};
  return parts;
}

absl::Status checkSameTensors(const TensorParts& tensors, std::string_view flag,
                              ProcessGroup& processes) {
  if (processes.size() == 1) return absl::OkStatus();
  std::vector<Fact> facts;
  addTensorFacts(facts, tensors, flag);
  return checkAgreement(processes, facts);
}

}  // namespace

std::vector<Fact> factsOf(const Request& request, const ProgramFile& file) {
  std::vector<Fact> facts = {
      {"the program", showChecksum(checksum(file.program.SerializeAsString()))}};
  addTensorFacts(facts, partsOf(file.weights), "the program");
  const auto add = [&](const char* flag, bool isGiven, const absl::AlphaNum& value = "given") {
    if (isGiven) facts.push_back({flag, absl::StrCat(value)});
  };
  const DataOptions& data = request.data.options;
  add("--steps", true, request.steps);
  add("--eval", request.kind == StepKind::kEval);
  add("--shuffle", request.data.namesOrder,
      data.shuffleSeed ? absl::StrCat(*data.shuffleSeed) : "no order");
  add("--last-batch", data.lastBatch == DataOptions::LastBatch::kDrop, "drop");
  add("--eval-data", !request.heldOut.paths.empty());
  add("--eval-every", request.heldOut.every > 0, request.heldOut.every);
  add("--eval-steps", request.heldOut.batches > 0, request.heldOut.batches);
  add("--load", !request.load.empty(), namesCheckpoint(request.load) ? "a checkpoint" : "weights");
  add("--save", !request.save.empty());
  add("--save-every", request.saveEvery > 0, request.saveEvery);
  add("--resume", request.resumes);
  add("--outputs", !request.outputs.empty());
  add("--trace", request.session.trace);
  add("--profile", request.session.profile);
  add("--check", request.debug.checks);
  add("--find-nan", request.debug.nanStep > 0, request.debug.nanStep);
  if (file.program.target().kind() == program::Target::CUDA) {
    add("--no-cuda-graph", !request.session.backend.cudaGraphs);
    add("--tf32", request.session.backend.tf32);
  }
  return facts;
}

absl::Status checkSameData(std::string_view flag, std::span<const TensorFile> files,
                           const program::Program& program, ProcessGroup& processes) {
  TensorParts inputs;
  for (const program::Tensor& tensor : program.tensors()) {
    if (tensor.role() != program::Tensor::INPUT) continue;
    for (const TensorFile& file : files) {
      const auto found = file.tensors.find(tensor.name());
      if (found != file.tensors.end()) inputs[tensor.name()].push_back(&found->second);
    }
  }
  return checkSameTensors(inputs, flag, processes);
}

absl::Status checkSameWeights(const TensorSet& weights, ProcessGroup& processes) {
  return checkSameTensors(partsOf(weights), "--load", processes);
}

}  // namespace meshwright
