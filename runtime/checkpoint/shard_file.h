// Writes one rank's file of a checkpoint, in two steps of which only the first holds up training.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/save_plan.h"
#include "runtime/cpu/arena.h"
#include "runtime/executor/executor.h"
#include "runtime/io/file.h"

namespace meshwright {

uint64_t shardBytes(const SavePlan& plan, int rank);

class ShardFile {
 public:
  struct Options {
    // Whether capture() copies the state to memory. If not, it writes it, a little at a time.
    bool snapshots = false;
    // Whether to refuse weights that are worth less than those that they would replace.
    bool refusesNan = false;
  };

  explicit ShardFile(std::string path) : path_(std::move(path)) {}

  // Takes the rank's pieces. After it the state may change.
  absl::Status capture(const SavePlan& plan, Executor& executor, const Options& options);
  // The header's, and then those of each piece's blocks, in the order of the tensors' names.
  const std::vector<uint32_t>& checksums() const { return checksums_; }
  // Makes the file durable, and only then gives it its name. Any thread may call it.
  absl::Status complete();

 private:
  absl::Status append(std::span<const std::byte> bytes);

  const std::string path_;
  FileDescriptor file_;
  int64_t written_ = 0;
  int64_t flushed_ = 0;
  std::unique_ptr<cpu::Arena> memory_;
  std::span<const std::byte> snapshot_;
  std::vector<uint32_t> checksums_;
};

}  // namespace meshwright
