#include "runtime/checkpoint/shard_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "runtime/checkpoint/divergence.h"
#include "runtime/checkpoint/file_names.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// Small enough to be summed and written while it is in the processor's cache.
constexpr int64_t kChunkBytes = 2 << 20;
constexpr int64_t kFlushBytes = 8 << 20;

std::string pathOfOpen(const FileDescriptor& file) {
  return absl::StrCat("/proc/self/fd/", file.get());
}

absl::StatusOr<SafetensorsHeader> headerOf(const SavePlan& plan, int rank) {
  TensorSet outline;
  for (const auto& [name, entry] : plan.shards.at(rank)) {
    outline[name] = {.type = plan.tensors[entry.saved].type,
                     .shape = plan.pieceOf(entry).storedShape()};
  }
  return encodeSafetensorsHeader(outline);
}

}  // namespace

uint64_t shardBytes(const SavePlan& plan, int rank) {
  uint64_t bytes = 0;
  for (const auto& [name, entry] : plan.shards.at(rank)) {
    bytes += plan.pieceOf(entry).portion.elements() * byteWidth(plan.tensors[entry.saved].type);
  }
  return bytes;
}

absl::Status ShardFile::capture(const SavePlan& plan, Executor& executor, bool snapshots) {
  MW_ASSIGN_OR_RETURN(const SafetensorsHeader header, headerOf(plan, executor.rank()));
  MW_RETURN_IF_ERROR(open());
  MW_RETURN_IF_ERROR(append(asBytes(header.bytes)));
  const uint64_t total = shardBytes(plan, executor.rank());
  if (snapshots) memory_ = cpu::Arena::allocate(total).value_or(nullptr);
  std::vector<std::byte> buffer(memory_ ? 0 : std::min<uint64_t>(total, kChunkBytes));
  std::byte* next = memory_ ? memory_->data() : buffer.data();
  if (memory_) snapshot_ = {next, total};

  std::map<std::string_view, BlockSummer> summers;
  for (const std::string& name : header.order) {
    const SavePlan::Entry& entry = plan.shards.at(executor.rank()).at(name);
    const Manifest::Tensor& tensor = plan.tensors[entry.saved];
    const int64_t width = byteWidth(tensor.type);
    const int64_t size = plan.pieceOf(entry).portion.elements() * width;
    for (int64_t done = 0; done < size; done += kChunkBytes) {
      const std::span<std::byte> chunk(next, std::min(kChunkBytes, size - done));
      MW_RETURN_IF_ERROR(executor.read(entry.tensor, chunk, entry.first + (done / width)));
      if (tensor.role == program::Tensor::PARAMETER || !tensor.masterOf.empty()) {
        const NonFiniteValues found = findNonFiniteValues(tensor.type, chunk);
        if (found.hasNan)
          return hasDiverged(tensor.masterOf.empty() ? name : tensor.masterOf, "NaN");
        if (found.infinities > 0) infinities_[entry.saved] += found.infinities;
      }
      summers[name].add(chunk);
      if (memory_) {
        next += chunk.size();
      } else {
        MW_RETURN_IF_ERROR(append(chunk));
      }
    }
  }
  checksums_ = {checksum(header.bytes)};
  for (const auto& [name, summer] : summers) {
    checksums_.insert(checksums_.end(), summer.checksums().begin(), summer.checksums().end());
  }
  return absl::OkStatus();
}

// A file with no name is gone with its process, however that ends.
absl::Status ShardFile::open() {
  constexpr mode_t kMode = 0666;
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  file_ = FileDescriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode));
  isNameless_ = file_.isOpen() && access(pathOfOpen(file_).c_str(), F_OK) == 0;
  if (isNameless_) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(file_, openForWriting(absl::StrCat(path_, kUnfinishedSuffix)));
  return absl::OkStatus();
}

absl::Status ShardFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min<size_t>(bytes.size(), kFlushBytes);
    MW_RETURN_IF_ERROR(file_.write(bytes.first(count), path_));
    bytes = bytes.subspan(count);
    written_ += static_cast<int64_t>(count);
    if (written_ - flushed_ < kFlushBytes) continue;
    // Only a hint, which lets the disk work while the rest is written.
    sync_file_range(file_.get(), flushed_, written_ - flushed_, SYNC_FILE_RANGE_WRITE);
    flushed_ = written_;
    MW_RETURN_IF_ERROR(proceed_());
  }
  return absl::OkStatus();
}

// In parts, since one long fsync() could not be told from a disk that has stalled.
absl::Status ShardFile::awaitDisk() {
  constexpr unsigned kAll =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  for (int64_t done = 0; done + kFlushBytes < written_; done += kFlushBytes) {
    if (sync_file_range(file_.get(), done, kFlushBytes, kAll) != 0) {
      if (errno == ENOSYS || errno == EINVAL || errno == EOPNOTSUPP) break;
      // The error of a write is told only once.
      return fileError("write", path_);
    }
    MW_RETURN_IF_ERROR(proceed_());
  }
  return fsync(file_.get()) == 0 ? absl::OkStatus() : fileError("write", path_);
}

absl::Status ShardFile::complete() {
  const absl::Status written = append(std::exchange(snapshot_, {}));
  memory_.reset();
  MW_RETURN_IF_ERROR(written);
  MW_RETURN_IF_ERROR(awaitDisk());
  const FileDescriptor file = std::move(file_);
  const int result =
      isNameless_
          ? linkat(AT_FDCWD, pathOfOpen(file).c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW)
          : std::rename(absl::StrCat(path_, kUnfinishedSuffix).c_str(), path_.c_str());
  // The link is a change of the file too.
  return result == 0 && fsync(file.get()) == 0 ? absl::OkStatus() : fileError("write", path_);
}

}  // namespace meshwright
