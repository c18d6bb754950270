// The one file that holds a compiled program and its initial weights; see docs/formats.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

inline constexpr uint32_t kProgramFormatVersion = 3;

class CheckedBytes;

struct ProgramFile {
  program::Program program;
  TensorSet weights;  // Whole tensors, by name.
  // Of weights from a file, so that each rank verifies only those that it reads.
  std::shared_ptr<const CheckedBytes> checksums;
};

// Atomic.
absl::Status writeProgramFile(const std::string& path, const program::Program& program,
                              const TensorSet& weights);

// Verifies all but the weights' values, which point into a mapping of the file.
absl::StatusOr<ProgramFile> readProgramFile(const std::string& path);

}  // namespace meshwright
