// The writing half of file.h.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <utility>

#include "runtime/io/file.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

fs::path folderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : fs::path(".");
}

// Where the links from `path` end, whether or not a file is there. Nothing if they lead through
// /proc, where a link stands for an open descriptor.
std::optional<fs::path> followLinks(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int hop = 0; hop < kMostLinks; ++hop) {
    std::error_code notALink;
    const fs::path next = fs::read_symlink(path, notALink);
    if (notALink) break;
    struct statfs system{};
    if (statfs(folderOf(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
      return std::nullopt;
    }
    path = folderOf(path) / next;
  }
  return path;
}

// Standard output or standard error, if `path` names the same file.
std::optional<int> standardStreamAt(const std::string& path) {
  struct stat named{};
  if (stat(path.c_str(), &named) != 0) return std::nullopt;
  for (int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat own{};
    if (fstat(descriptor, &own) == 0 && own.st_dev == named.st_dev && own.st_ino == named.st_ino) {
      return descriptor;
    }
  }
  return std::nullopt;
}

fs::path newTemporaryName(const fs::path& target) {
  static std::atomic<uint64_t> serial = 0;
  return folderOf(target) / absl::StrCat(".meshwright-", getpid(), "-", serial++, ".tmp");
}

std::string descriptorPath(const FileDescriptor& file) {
  return absl::StrCat("/proc/self/fd/", file.get());
}

// A file with no name, of which a process that is killed leaves nothing. Not open if the file
// system has no such files, or if it could not be given a name later.
FileDescriptor createUnnamed(const fs::path& folder) {
  FileDescriptor file(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, kNewFileMode));
  if (file.isOpen() && access(descriptorPath(file).c_str(), F_OK) == 0) return file;
  return FileDescriptor();
}

// Makes a rename durable. Some file systems cannot, and the file itself is whole either way.
void syncFolder(const fs::path& folder) {
  const FileDescriptor file(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (file.isOpen()) fsync(file.get());
}

}  // namespace

AtomicFile::AtomicFile(std::string path, std::string target, std::string temporary,
                       FileDescriptor file)
    : path_(std::move(path)),
      target_(std::move(target)),
      temporary_(std::move(temporary)),
      file_(std::move(file)) {}

AtomicFile::AtomicFile(AtomicFile&& other) noexcept
    : path_(std::move(other.path_)),
      target_(std::move(other.target_)),
      temporary_(std::exchange(other.temporary_, {})),
      file_(std::move(other.file_)) {}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::StatusOr<AtomicFile> AtomicFile::create(const std::string& path) {
  if (isStream(path)) {
    MW_ASSIGN_OR_RETURN(FileDescriptor file, openForWriting(path));
    return AtomicFile(path, "", "", std::move(file));
  }
  const fs::path target = followLinks(path).value_or(path);
  struct stat existing{};
  const bool exists = stat(target.c_str(), &existing) == 0;
  if (!exists && errno != ENOENT) return fileError("write", path);
  if (!target.has_filename() || (exists && S_ISDIR(existing.st_mode))) {
    return invalidInput("cannot write '", path, "': it is a folder; name a file");
  }
  // A rename would replace a file that its owner has protected.
  if (exists && access(target.c_str(), W_OK) != 0) return fileError("write", path);

  fs::path temporary;
  FileDescriptor file = createUnnamed(folderOf(target));
  while (!file.isOpen()) {
    temporary = newTemporaryName(target);
    file = FileDescriptor(
        open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode));
    if (file.isOpen()) break;
    if (errno == ENOENT) {
      return absl::NotFoundError(absl::StrCat("cannot write '", path, "': the folder '",
                                              folderOf(target).string(),
                                              "' does not exist; create it first"));
    }
    if (errno != EEXIST) return fileError("write", path);
  }
  if (exists) fchmod(file.get(), existing.st_mode & ACCESSPERMS);
  return AtomicFile(path, target, temporary, std::move(file));
}

absl::Status AtomicFile::write(std::span<const std::byte> bytes) {
  absl::Status status;
  PageTrail().inChunks(bytes, [&](std::span<const std::byte> chunk) {
    if (status.ok()) status = file_.write(chunk, path_);
  });
  return status;
}

absl::Status AtomicFile::commit() {
  if (target_.empty()) return absl::OkStatus();
  if (fsync(file_.get()) != 0) return fileError("write", path_);
  // A link cannot replace a file, so an unnamed one takes a temporary name first.
  while (temporary_.empty()) {
    const fs::path name = newTemporaryName(target_);
    if (linkat(AT_FDCWD, descriptorPath(file_).c_str(), AT_FDCWD, name.c_str(),
               AT_SYMLINK_FOLLOW) == 0) {
      temporary_ = name;
    } else if (errno != EEXIST) {
      return fileError("write", path_);
    }
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) return fileError("write", path_);
  temporary_.clear();
  file_ = FileDescriptor();
  syncFolder(folderOf(std::exchange(target_, {})));
  return absl::OkStatus();
}

bool isStream(const std::string& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0 || S_ISDIR(facts.st_mode)) return false;
  return !S_ISREG(facts.st_mode) || !followLinks(path);
}

absl::StatusOr<FileDescriptor> openForWriting(const std::string& path) {
  const bool stream = isStream(path);
  // Opened anew it would have its own position, and others who write to it would overwrite ours.
  const std::optional<int> standard = stream ? standardStreamAt(path) : std::nullopt;
  const int flags = O_WRONLY | O_CLOEXEC | (stream ? O_APPEND : O_CREAT | O_TRUNC);
  FileDescriptor file(standard ? fcntl(*standard, F_DUPFD_CLOEXEC, 0)
                               : open(path.c_str(), flags, kNewFileMode));
  if (!file.isOpen()) return fileError("write", path);
  return file;
}

absl::Status checkWritable(const std::string& path) {
  if (!isStream(path)) return AtomicFile::create(path).status();
  // Opening and closing a pipe would end its reader's input.
  return access(path.c_str(), W_OK) == 0 ? absl::OkStatus() : fileError("write", path);
}

absl::Status writeFileAtomically(const std::string& path, std::string_view bytes) {
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(bytes));
  return file.commit();
}

}  // namespace meshwright
