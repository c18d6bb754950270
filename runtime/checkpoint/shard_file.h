// Writes one rank's file of a checkpoint, in two steps of which only the first holds up training.
#pragma once

#include <functional>
#include <map>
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
  // `proceed` is called between the parts of a long file, and its error gives the file up.
  ShardFile(std::string path, std::function<absl::Status()> proceed)
      : path_(std::move(path)), proceed_(std::move(proceed)) {}

  // Takes the rank's pieces. After it the state may change. With `snapshots` it copies them to
  // memory, and otherwise it writes them, a little at a time. It refuses weights that hold NaN.
  absl::Status capture(const SavePlan& plan, Executor& executor, bool snapshots);
  // The header's, and then those of each piece's blocks, in the order of the tensors' names.
  const std::vector<uint32_t>& checksums() const { return checksums_; }
  // How many the pieces of parameters and masters hold, if any, by SavePlan::Entry::saved.
  const std::map<size_t, int64_t>& infinities() const { return infinities_; }
  // Makes the file durable, and only then gives it its name. Any thread may call it.
  absl::Status complete();

 private:
  absl::Status open();
  absl::Status append(std::span<const std::byte> bytes);
  absl::Status awaitDisk();

  const std::string path_;
  const std::function<absl::Status()> proceed_;
  FileDescriptor file_;
  bool isNameless_ = false;
  int64_t written_ = 0;
  int64_t flushed_ = 0;
  std::unique_ptr<cpu::Arena> memory_;
  std::span<const std::byte> snapshot_;
  std::vector<uint32_t> checksums_;
  std::map<size_t, int64_t> infinities_;
};

}  // namespace meshwright
