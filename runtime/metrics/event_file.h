// Writes scalars in the form that TensorBoard reads; see docs/formats.md.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/io/file.h"
#include "runtime/session/step_report.h"

namespace meshwright {

class EventFile {
 public:
  // Whether create() could work now. Leaves nothing behind.
  static absl::Status checkDestination(const std::string& folder);
  // A new file in `folder`, which is created if need be. TensorBoard forgets what the folder's
  // earlier files say of `firstStep` and later ones.
  static absl::StatusOr<EventFile> create(const std::string& folder, int64_t firstStep);

  // Held back until flush().
  void add(int64_t step, std::span<const Metric> scalars);
  absl::Status flush();

 private:
  EventFile() = default;

  void beginEvent(int64_t step);
  void endEvent();

  std::string path_;
  FileDescriptor file_;
  std::string unwritten_;
  // Kept for their memory, so that add() allocates none.
  std::string event_, summary_, value_;
};

}  // namespace meshwright
