// Runs another of the tools, apart from any launcher, and keeps what it prints.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/file.h"

namespace meshwright {

class ChildProcess {
 public:
  // `command` starts with a tool's name, which is looked for beside this one and then on PATH.
  // The child does not outlive the calling thread.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> start(std::vector<std::string> command);

  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Kills a child that still runs.
  ~ChildProcess();

  bool hasEnded() { return reap(/*waits=*/false); }
  // Waits for its end. A failure quotes its standard error.
  absl::Status finish();
  // A name for the file that holds its standard output, for as long as this object lives.
  std::string outputPath() const;

 private:
  ChildProcess() = default;

  bool reap(bool waits);

  std::string name_;
  pid_t id_ = 0;
  std::optional<int> outcome_;  // As waitpid() gives it.
  FileDescriptor output_;
  FileDescriptor errors_;
};

}  // namespace meshwright
