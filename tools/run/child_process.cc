#include "tools/run/child_process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

// Those by which detectLaunch() knows each launcher.
constexpr std::array<std::string_view, 4> kLauncherVariables = {
    "WORLD_SIZE=", "OMPI_COMM_WORLD_SIZE=", "MPI_LOCALRANKID=", "SLURM_STEP_ID="};

std::vector<char*> environmentWithoutLauncher() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto isNamed = [&](std::string_view name) {
      return std::string_view(*entry).starts_with(name);
    };
    if (std::ranges::none_of(kLauncherVariables, isNamed)) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

std::string findTool(const std::string& name) {
  std::error_code error;
  const std::string beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / name;
  return !error && access(beside.c_str(), X_OK) == 0 ? beside : name;
}

// Older C libraries have no memfd_create().
FileDescriptor fileInMemory() {
  constexpr unsigned kCloseOnExec = 1;
  return FileDescriptor(static_cast<int>(syscall(SYS_memfd_create, "meshwright", kCloseOnExec)));
}

std::string pathOf(const FileDescriptor& file) {
  return absl::StrCat("/proc/self/fd/", file.get());
}

// What posix_spawn() does, but that cannot have the child end with its parent.
struct Spawn {
  // Runs in the parent's memory, while the parent waits.
  static int inChild(void* self) {
    Spawn& spawn = *static_cast<Spawn*>(self);
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == spawn.parent &&
        dup2(nothing, STDIN_FILENO) >= 0 && dup2(spawn.output, STDOUT_FILENO) >= 0 &&
        dup2(spawn.errors, STDERR_FILENO) >= 0) {
      execvpe(spawn.tool.c_str(), spawn.words.data(), spawn.environment.data());
    }
    spawn.error = errno;
    _exit(1);
  }

  // The child's id, if there was one. `error` is set if it does not run the tool.
  pid_t start() {
    constexpr size_t kStackBytes = 256 << 10;
    std::vector<std::byte> stack(kStackBytes);
    const pid_t id =
        clone(inChild, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, this);
    if (id < 0) error = errno;
    return std::max(id, 0);
  }

  std::string tool;
  std::vector<char*> words;
  int output;
  int errors;
  std::vector<char*> environment = environmentWithoutLauncher();
  pid_t parent = getpid();
  int error = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::start(
    std::vector<std::string> command) {
  std::unique_ptr<ChildProcess> child(new ChildProcess);
  child->name_ = command.front();
  child->output_ = fileInMemory();
  child->errors_ = fileInMemory();
  if (!child->output_.isOpen() || !child->errors_.isOpen()) return fileError("run", child->name_);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  Spawn spawn{findTool(child->name_), std::move(words), child->output_.get(), child->errors_.get()};
  child->id_ = spawn.start();
  if (spawn.error != 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot run ", child->name_, ": ", std::strerror(spawn.error),
                     "; install it beside dist-run, or put it on PATH"));
  }
  return child;
}

ChildProcess::~ChildProcess() {
  if (id_ == 0 || hasEnded()) return;
  kill(id_, SIGKILL);
  reap(/*waits=*/true);
}

bool ChildProcess::reap(bool waits) {
  while (!outcome_) {
    int outcome = 0;
    const pid_t ended = waitpid(id_, &outcome, waits ? 0 : WNOHANG);
    if (ended == 0) return false;
    // If SIGCHLD is ignored there is no status, and what the child wrote has to tell.
    if (ended > 0 || errno != EINTR) outcome_ = outcome;
  }
  return true;
}

absl::Status ChildProcess::finish() {
  reap(/*waits=*/true);
  if (*outcome_ == 0) return absl::OkStatus();
  if (WIFSIGNALED(*outcome_)) {
    return absl::InternalError(
        absl::StrCat(name_, " was ended by the signal '", strsignal(WTERMSIG(*outcome_)), "'"));
  }
  const std::string errors = readFile(pathOf(errors_)).value_or("");
  const std::string label = name_ + ": error: ";
  const size_t start = errors.find(label);
  return absl::FailedPreconditionError(absl::StripAsciiWhitespace(
      std::string_view(errors).substr(start == std::string::npos ? 0 : start + label.size())));
}

std::string ChildProcess::outputPath() const { return pathOf(output_); }

}  // namespace meshwright
