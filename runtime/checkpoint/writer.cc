// The ranks write files under names that the folder's manifest does not use. Replacing the manifest
// then switches to the new checkpoint in one rename.
#include "runtime/checkpoint/writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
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

absl::Status writeShard(const std::string& path, const Shard& shard, Executor& executor) {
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
    piece->checksum = static_cast<uint32_t>(absl::ComputeCrc32c(asText(bytes)));
    MW_RETURN_IF_ERROR(file.write(bytes, path));
  }
  return fsync(file.get()) == 0 ? absl::OkStatus() : fileError("write", path);
}

absl::Status writeShardsAndManifest(const fs::path& folder, Session& session, Manifest& manifest) {
  const std::map<int, Shard> shards = planShards(session.program(), manifest);
  FirstError error;
  MW_RETURN_IF_ERROR(session.onEveryRank([&](Executor& executor) {
    if (const auto shard = shards.find(executor.rank()); shard != shards.end()) {
      error.record(writeShard(folder / shard->second.file, shard->second, executor));
    }
    return absl::OkStatus();
  }));
  MW_RETURN_IF_ERROR(error.status());
  return writeFileAtomically(folder / kManifestName, encodeManifest(manifest));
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
  if (std::ssize(session.transport().localRanks()) != session.program().world_size()) {
    return absl::UnimplementedError("a checkpoint needs all the ranks to be in one process");
  }
  std::error_code error;
  const bool isNew = fs::create_directories(folder, error);
  if (error) return invalidInput("cannot create the folder '", folder, "': ", error.message());
  MW_ASSIGN_OR_RETURN(const FileDescriptor lock, lockFolder(folder));
  MW_ASSIGN_OR_RETURN(const Manifest earlier, earlierManifest(folder));

  Manifest manifest{.generation = earlier.generation + 1,
                    .steps = session.progress().steps,
                    .dataPosition = session.progress().dataPosition};
  const absl::Status status = writeShardsAndManifest(folder, session, manifest);
  removeUnusedShards(folder, status.ok() ? manifest : earlier);
  if (!status.ok() && isNew) rmdir(folder.c_str());
  return status;
}

}  // namespace meshwright
