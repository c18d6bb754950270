// The ranks write files under names that the folder's manifest does not use. Replacing the manifest
// then switches to the new checkpoint in one rename.
#include "runtime/checkpoint/writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPurpose = "saving the checkpoint";

std::string shardName(int64_t generation, int rank) {
  return absl::StrFormat("meshwright-save%d-rank%d.safetensors", generation, rank);
}

bool isShardName(const std::string& name) {
  const std::vector<std::string_view> numbers =
      absl::StrSplit(name, absl::ByAnyChar("abcdefghijklmnopqrstuvwxyz-."), absl::SkipEmpty());
  int64_t generation = 0;
  int rank = 0;
  return numbers.size() == 2 && absl::SimpleAtoi(numbers[0], &generation) &&
         absl::SimpleAtoi(numbers[1], &rank) && name == shardName(generation, rank);
}

// Those of earlier saves, and of saves that failed or were killed.
void removeUnusedShards(const fs::path& folder, const Manifest& manifest) {
  std::set<std::string> used;
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    for (const Manifest::Piece& piece : tensor.pieces) used.insert(piece.file);
  }
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (isShardName(name) && !used.contains(name)) unlink(entry->path().c_str());
  }
}

// An empty one if the folder has none.
absl::StatusOr<Manifest> earlierManifest(const std::string& folder) {
  absl::StatusOr<Manifest> manifest = readManifest(folder);
  if (manifest.ok()) return manifest;
  if (absl::IsNotFound(manifest.status())) return Manifest();
  return invalidInput("will not save over what '", folder, "' holds: ", manifest.status().message(),
                      "; move that file away, or save to another folder");
}

// Keeps a second run from removing the files of a save that is under way. A file system that has
// no locks goes without.
absl::StatusOr<FileDescriptor> lockFolder(const std::string& folder) {
  FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.isOpen()) return fileError("open", folder);
  while (flock(lock.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return lock;
}

// The pieces that one rank writes, by tensor name.
struct Shard {
  struct Entry {
    int tensor;  // In Program.tensors.
    Manifest::Piece* piece;
  };
  std::string file;
  TensorSet outline;
  std::map<std::string, Entry> entries;
};

// Lists the state in `manifest`, less the checksums, and returns the shards by rank.
std::map<int, Shard> planShards(const program::Program& program, Manifest& manifest) {
  std::map<int, Shard> shards;
  // The entries point into these lists.
  manifest.tensors.reserve(program.tensors_size());
  for (int index = 0; index < program.tensors_size(); ++index) {
    const program::Tensor& tensor = program.tensors(index);
    if (!isState(tensor.role())) continue;
    manifest.tensors.push_back({tensor.name(), tensor.role(), tensor.type(), globalShape(tensor)});
    const std::vector<OwnedPart> parts = distinctParts(program, tensor);
    std::vector<Manifest::Piece>& pieces = manifest.tensors.back().pieces;
    pieces.reserve(parts.size());
    for (const auto& [part, rank] : parts) {
      Shard& shard = shards[rank];
      shard.file = shardName(manifest.generation, rank);
      pieces.push_back({shard.file, part});
      shard.outline[tensor.name()] = {.type = tensor.type(), .shape = partShape(part)};
      shard.entries[tensor.name()] = {index, &pieces.back()};
    }
  }
  return shards;
}

template <typename Float>
bool holdsNan(std::span<const std::byte> bytes) {
  const std::span values(reinterpret_cast<const Float*>(bytes.data()),
                         bytes.size() / sizeof(Float));
  return std::ranges::any_of(values, [](Float value) { return std::isnan(value); });
}

bool hasDiverged(const program::Tensor& tensor, std::span<const std::byte> bytes) {
  if (tensor.role() != program::Tensor::PARAMETER) return false;
  if (tensor.type() == program::F64) return holdsNan<double>(bytes);
  return tensor.type() == program::F32 && holdsNan<float>(bytes);
}

// With `replaces`, it refuses weights that are worth less than those that they would replace.
absl::Status writeShard(const std::string& path, const Shard& shard,
                        const program::Program& program, bool replaces, Executor& executor) {
  MW_ASSIGN_OR_RETURN(const SafetensorsHeader header, encodeSafetensorsHeader(shard.outline));
  MW_ASSIGN_OR_RETURN(const FileDescriptor file, openForWriting(path));
  MW_RETURN_IF_ERROR(file.write(asBytes(header.bytes), path));
  std::vector<std::byte> buffer;
  for (const std::string& name : header.order) {
    const auto& [tensor, piece] = shard.entries.at(name);
    const size_t size = partElements(piece->part) * byteWidth(shard.outline.at(name).type);
    buffer.resize(std::max(buffer.size(), size));
    const std::span bytes(buffer.data(), size);
    MW_RETURN_IF_ERROR(executor.read(tensor, bytes));
    if (replaces && hasDiverged(program.tensors(tensor), bytes)) {
      return invalidInput("training has diverged: '", name,
                          "' holds NaN, so the earlier checkpoint ",
                          "is kept; --load it with a lower lr or with clip_norm");
    }
    piece->checksum = static_cast<uint32_t>(absl::ComputeCrc32c(asText(bytes)));
    MW_RETURN_IF_ERROR(file.write(bytes, path));
  }
  return fsync(file.get()) == 0 ? absl::OkStatus() : fileError("write", path);
}

// Gives the first process the checksums that the others computed as they wrote.
absl::Status collectChecksums(const fs::path& folder, const std::map<int, Shard>& shards,
                              ProcessGroup& processes) {
  absl::Status status;
  for (const auto& [rank, shard] : shards) {
    if (!processes.isFirst() && rank != processes.index()) continue;
    std::vector<uint32_t> checksums;
    checksums.reserve(shard.entries.size());
    for (const auto& [name, entry] : shard.entries) checksums.push_back(entry.piece->checksum);
    MW_RETURN_IF_ERROR(
        processes.sendToFirst(rank, std::as_writable_bytes(std::span(checksums)), kPurpose));
    for (size_t index = 0; const auto& [name, entry] : shard.entries) {
      entry.piece->checksum = checksums[index++];
    }
    if (processes.isFirst() && access((folder / shard.file).c_str(), F_OK) != 0) {
      status.Update(invalidInput("rank 0 cannot see '", (folder / shard.file).string(),
                                 "', which rank ", rank,
                                 " wrote; save to a file system that all the machines share"));
    }
  }
  return status;
}

absl::Status writeShardsAndManifest(const fs::path& folder, Session& session, Manifest& manifest) {
  ProcessGroup& processes = session.processes();
  const std::map<int, Shard> shards = planShards(session.program(), manifest);
  FirstError error;
  MW_RETURN_IF_ERROR(session.onEveryRank([&](Executor& executor) {
    if (const auto shard = shards.find(executor.rank()); shard != shards.end()) {
      // On a file system that is not shared, this leads to the clearer error of the two.
      std::error_code ignored;
      fs::create_directories(folder, ignored);
      error.record(writeShard(folder / shard->second.file, shard->second, session.program(),
                              /*replaces=*/manifest.generation > 1, executor));
    }
    return absl::OkStatus();
  }));
  MW_RETURN_IF_ERROR(processes.agree(error.status(), kPurpose));
  if (processes.size() > 1) MW_RETURN_IF_ERROR(collectChecksums(folder, shards, processes));
  if (!processes.isFirst()) return absl::OkStatus();
  return writeFileAtomically(folder / kManifestName, encodeManifest(manifest));
}

// The first process's hold on the folder.
struct Claim {
  FileDescriptor lock;
  Manifest earlier;
  bool isNew = false;
};

absl::Status claimFolder(const std::string& folder, Claim& claim) {
  std::error_code error;
  claim.isNew = fs::create_directories(folder, error);
  if (error) return invalidInput("cannot create the folder '", folder, "': ", error.message());
  MW_ASSIGN_OR_RETURN(claim.lock, lockFolder(folder));
  MW_ASSIGN_OR_RETURN(claim.earlier, earlierManifest(folder));
  return absl::OkStatus();
}

}  // namespace

absl::Status checkCheckpointDestination(const std::string& folder) {
  if (folder.empty()) return invalidInput("the checkpoint's folder has no name");
  std::error_code error;
  fs::path existing = fs::absolute(folder, error);
  while (existing.has_relative_path() && !fs::exists(fs::symlink_status(existing, error))) {
    existing = existing.parent_path();
  }
  if (!fs::is_directory(existing, error)) {
    return invalidInput("cannot save to '", folder, "': '", existing.string(),
                        "' is not a folder; name a folder, which need not exist yet");
  }
  MW_RETURN_IF_ERROR(earlierManifest(folder).status());
  return withPrefix(checkWritable(existing / kManifestName),
                    absl::StrCat("cannot save to '", folder, "': "));
}

absl::Status saveCheckpoint(const std::string& folder, Session& session) {
  MW_RETURN_IF_ERROR(session.checkStateIsWhole());
  ProcessGroup& processes = session.processes();
  Claim claim;
  MW_RETURN_IF_ERROR(processes.agree(
      processes.isFirst() ? claimFolder(folder, claim) : absl::OkStatus(), kPurpose));
  Manifest manifest{.generation = claim.earlier.generation + 1,
                    .steps = session.progress().steps,
                    .dataPosition = session.progress().dataPosition};
  absl::Status status =
      processes.broadcast(0, std::as_writable_bytes(std::span(&manifest.generation, 1)), kPurpose);
  if (status.ok()) status = writeShardsAndManifest(folder, session, manifest);
  if (processes.isFirst()) {
    removeUnusedShards(folder, status.ok() ? manifest : claim.earlier);
    if (!status.ok() && claim.isNew) rmdir(folder.c_str());
  }
  const absl::Status agreed = processes.agree(status, kPurpose);
  return status.ok() ? agreed : status;
}

}  // namespace meshwright
