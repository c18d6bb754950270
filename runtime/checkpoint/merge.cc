#include "runtime/checkpoint/merge.h"

#include "runtime/checkpoint/reader.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

absl::Status appendWhole(AtomicFile& file, const Manifest::Tensor& tensor,
                         std::span<const TensorPiece> pieces, std::vector<std::byte>& buffer) {
  constexpr int64_t kChunkElements = 1 << 21;
  for (const TensorPiece& piece : pieces) MW_RETURN_IF_ERROR(piece.checksums->verifyAll());
  const Portion whole = allOf(wholePart(tensor.shape));
  for (int64_t first = 0; first < whole.elements(); first += kChunkElements) {
    const Portion chunk = whole.slice(first, kChunkElements);
    buffer.resize(chunk.elements() * byteWidth(tensor.type));
    for (const TensorPiece& piece : pieces) copyShared(piece, chunk, tensor.type, buffer);
    MW_RETURN_IF_ERROR(file.write(buffer));
  }
  return absl::OkStatus();
}

// A tied weight is written under each of its names, so a small checkpoint could fill the disk.
absl::Status checkCopies(const std::string& checkpoint, const Manifest& manifest) {
  double stored = 0;
  double written = 0;
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    auto bytes = static_cast<double>(byteWidth(tensor.type));
    for (const int64_t size : tensor.shape) bytes *= static_cast<double>(size);
    stored += bytes;
    written += bytes * static_cast<double>(1 + tensor.aliases.size());
  }
  if (written <= std::max<double>(kMostUnpackedBytes, stored * kMostUnpackedRatio)) {
    return absl::OkStatus();
  }
  return invalidInput("the tied weights of '", checkpoint, "' have so many names that its merge ",
                      "would pass the limit of ", kMostUnpackedRatio,
                      " times its size; give the checkpoint itself to --load");
}

}  // namespace

absl::Status mergeCheckpoint(const std::string& checkpoint, const std::string& path,
                             bool withOptimizerState) {
  MW_ASSIGN_OR_RETURN(const CheckpointReader reader, CheckpointReader::open(checkpoint));
  MW_RETURN_IF_ERROR(checkCopies(checkpoint, reader.manifest()));
  std::map<std::string, const Manifest::Tensor*> chosen;
  for (const Manifest::Tensor& tensor : reader.manifest().tensors) {
    if (!withOptimizerState && !isWeight(tensor.role)) continue;
    const Manifest::Tensor* precise = chosen[tensor.name] = &reader.mostPrecise(tensor);
    for (const std::string& alias : tensor.aliases) chosen.try_emplace(alias, precise);
  }
  TensorSet outline;
  for (const auto& [name, tensor] : chosen) {
    outline[name] = {.type = tensor->type, .shape = tensor->shape};
  }
  MW_ASSIGN_OR_RETURN(const SafetensorsHeader header, encodeSafetensorsHeader(outline));
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(header.bytes));
  std::vector<std::byte> buffer;
  for (const std::string& name : header.order) {
    MW_RETURN_IF_ERROR(appendWhole(file, *chosen[name], reader.pieces(*chosen[name]), buffer));
  }
  return file.commit();
}

}  // namespace meshwright
