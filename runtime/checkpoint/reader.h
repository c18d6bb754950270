// Reads checkpoints, whatever layout wrote them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/program/pieces.h"
#include "runtime/session/session.h"

namespace meshwright {

class CheckpointReader {
 public:
  // Reads the manifest and maps the files, so a later save to the folder does no harm.
  static absl::StatusOr<CheckpointReader> open(const std::string& folder);

  const Manifest& manifest() const { return manifest_; }
  // Verifies their checksums. `tensor` is one of the manifest's.
  absl::StatusOr<std::vector<TensorPiece>> pieces(const Manifest::Tensor& tensor) const;

 private:
  std::string folder_;
  Manifest manifest_;
  std::map<std::string, TensorSet> files_;
};

// Sets the session's state and progress, or changes nothing.
absl::Status loadCheckpoint(const std::string& folder, Session& session);

// Writes whole tensors to a safetensors file, with one in memory at a time. Atomic.
absl::Status mergeCheckpoint(const std::string& folder, const std::string& path,
                             bool withOptimizerState);

}  // namespace meshwright
