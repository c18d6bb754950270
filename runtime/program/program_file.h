// The one file that holds a compiled program and its initial weights; see docs/formats.md.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

inline constexpr uint32_t kProgramFormatVersion = 1;

struct ProgramFile {
  program::Program program;
  TensorSet weights;  // Whole tensors, by name.
};

// Atomic.
absl::Status writeProgramFile(const std::string& path, const program::Program& program,
                              const TensorSet& weights);

// Verifies the checksums. The weights point into a mapping of the file.
absl::StatusOr<ProgramFile> readProgramFile(const std::string& path);

}  // namespace meshwright
