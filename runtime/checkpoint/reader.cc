#include "runtime/checkpoint/reader.h"

#include "absl/strings/strip.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/io/folder_member.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

struct Shard {
  TensorSet tensors;
  uint32_t headerChecksum = 0;
};

absl::StatusOr<Shard> readShard(const std::string& checkpoint, const std::string& name) {
  MW_ASSIGN_OR_RETURN(const std::string path, folderMember(manifestPath(checkpoint), name));
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  absl::StatusOr<TensorSet> tensors = parseSafetensors(file->bytes(), file);
  MW_RETURN_IF_ERROR(withPrefix(tensors.status(), absl::StrCat("'", path, "' is not valid: ")));
  size_t headerBytes = file->bytes().size();
  for (const auto& [name, tensor] : *tensors) headerBytes -= tensor.data.size();
  Shard shard{*std::move(tensors)};
  PageTrail().inChunks(file->bytes().first(headerBytes), [&](std::span<const std::byte> chunk) {
    shard.headerChecksum = checksum(asText(chunk), shard.headerChecksum);
  });
  return shard;
}

}  // namespace

absl::Status CheckpointReader::mapFiles(const std::string& checkpoint) {
  const std::string remedy = remedyForDamage(checkpoint);
  const auto damaged = [&](const auto&... parts) {
    return absl::DataLossError(
        absl::StrCat("the checkpoint '", checkpoint, "' is damaged: ", parts..., "; ", remedy));
  };
  std::map<std::string, Shard> shards;
  for (const Manifest::Tensor& tensor : manifest_.tensors) {
    std::vector<TensorPiece>& pieces = pieces_[tensor.name];
    for (const Manifest::Piece& piece : tensor.pieces) {
      if (!shards.contains(piece.file)) {
        absl::StatusOr<Shard> shard = readShard(checkpoint, piece.file);
        if (!shard.ok() && !isDamage(shard.status())) return shard.status();
        if (!shard.ok()) {
          return damaged("for '", tensor.name, "', ",
                         absl::StripSuffix(shard.status().message(), "; write or copy it again"));
        }
        shards[piece.file] = *std::move(shard);
      }
      const Shard& shard = shards[piece.file];
      const auto values = shard.tensors.find(tensor.name);
      if (values == shard.tensors.end() || values->second.type != tensor.type ||
          values->second.shape != piece.storedShape()) {
        return damaged("'", piece.file, "' has no ", dataTypeName(tensor.type), " ",
                       formatShape(piece.storedShape()), " piece of '", tensor.name, "'");
      }
      const auto expected = manifest_.headerChecksums.find(piece.file);
      if (expected != manifest_.headerChecksums.end() && expected->second != shard.headerChecksum) {
        return damaged("the header of '", piece.file, "', which holds '", tensor.name,
                       "', does not match its checksum");
      }
      pieces.push_back(
          {piece.portion, values->second,
           std::make_shared<CheckedBytes>(
               values->second.data, manifest_.blockBytes, piece.checksums,
               damaged("'", tensor.name, "' in '", piece.file, "' does not match its checksum"))});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CheckpointReader> CheckpointReader::open(const std::string& checkpoint) {
  CheckpointReader reader;
  MW_ASSIGN_OR_RETURN(reader.manifest_, readManifest(checkpoint));
  if (absl::Status mapped = reader.mapFiles(checkpoint); !mapped.ok()) {
    // A run that is saving here may just have replaced it.
    const absl::StatusOr<Manifest> now = readManifest(checkpoint);
    if (now.ok() && now->generation > reader.manifest_.generation) return open(checkpoint);
    return mapped;
  }
  for (size_t index = 0; const Manifest::Tensor& tensor : reader.manifest_.tensors) {
    if (!tensor.masterOf.empty()) reader.masters_[tensor.masterOf] = index;
    reader.indices_[tensor.name] = index++;
  }
  return reader;
}

const Manifest::Tensor* CheckpointReader::find(const std::string& name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? nullptr : &manifest_.tensors[found->second];
}

const Manifest::Tensor& CheckpointReader::mostPrecise(const Manifest::Tensor& tensor) const {
  const auto found = masters_.find(tensor.name);
  return found == masters_.end() ? tensor : manifest_.tensors[found->second];
}

absl::Status CheckpointReader::verify(int share, int shares) const {
  for (int64_t index = 0; const auto& [name, pieces] : pieces_) {
    for (const TensorPiece& piece : pieces) {
      if (index++ % shares == share) MW_RETURN_IF_ERROR(piece.checksums->verifyAll());
    }
  }
  return absl::OkStatus();
}

}  // namespace meshwright
