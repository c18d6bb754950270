#include "runtime/io/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <utility>

#include "runtime/io/file_mappings.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/limits.h"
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

struct OpenedFile {
  FileDescriptor descriptor;
  struct stat facts{};
};

// A file, a pipe or /dev/null. Any other device may never end, and is not even opened.
absl::StatusOr<OpenedFile> openForReading(const std::string& path) {
  OpenedFile file;
  if (stat(path.c_str(), &file.facts) != 0) return fileError("read", path);
  const mode_t mode = file.facts.st_mode;
  if (!S_ISREG(mode) && !S_ISFIFO(mode) && path != "/dev/null") {
    return invalidInput("cannot read '", path, "': it is a ", S_ISDIR(mode) ? "folder" : "device",
                        "; name a file");
  }
  // Opening a named pipe would otherwise wait for a writer, without end.
  const int flags = O_RDONLY | O_CLOEXEC | (S_ISFIFO(mode) ? O_NONBLOCK : 0);
  file.descriptor = FileDescriptor(open(path.c_str(), flags));
  if (!file.descriptor.isOpen() || fstat(file.descriptor.get(), &file.facts) != 0) {
    return fileError("read", path);
  }
  return file;
}

// Whether a pipe gets data or is closed in time. After it, a read waits only if there is a writer.
bool awaitPipe(const FileDescriptor& pipe) {
  pollfd wish{.fd = pipe.get(), .events = POLLIN};
  int ready = 0;
  do {
    ready = poll(&wish, 1, std::chrono::milliseconds(kLongestWaitForWriter).count());
  } while (ready < 0 && errno == EINTR);
  fcntl(pipe.get(), F_SETFL, 0);
  return ready > 0;
}

absl::Status makeRoom(std::string& contents, uint64_t bytes, const std::string& path) {
  constexpr std::string_view kRemedy =
      "check that it is the right file, and give large tensors as a file, not a pipe";
  if (bytes > kMostUnmappedBytes) {
    return invalidInput("cannot read '", path, "': it has more than ",
                        formatBytes(kMostUnmappedBytes), "; ", kRemedy);
  }
  if (bytes <= contents.capacity()) return absl::OkStatus();
  const uint64_t capacity = std::max<uint64_t>(bytes, 2 * contents.capacity());
  MW_RETURN_IF_ERROR(checkMemoryFor(absl::StrCat("reading '", path, "'"), capacity, kRemedy));
  contents.reserve(capacity);
  return absl::OkStatus();
}

absl::StatusOr<std::string> readToEnd(const OpenedFile& file, const std::string& path) {
  const bool isSilent = S_ISFIFO(file.facts.st_mode) && !awaitPipe(file.descriptor);
  std::string contents;
  MW_RETURN_IF_ERROR(makeRoom(contents, file.facts.st_size, path));
  std::array<char, 1 << 16> block;
  while (const ssize_t count = read(file.descriptor.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fileError("read", path);
    MW_RETURN_IF_ERROR(makeRoom(contents, contents.size() + count, path));
    contents.append(block.data(), count);
  }
  if (!isSilent || !contents.empty()) return contents;
  return invalidInput("cannot read '", path, "': it is a pipe that nothing writes to; ",
                      "start its writer first, or name a file");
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

FileDescriptor::FileDescriptor(FileDescriptor&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)) {}

FileDescriptor& FileDescriptor::operator=(FileDescriptor&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

FileDescriptor::~FileDescriptor() {
  if (isOpen()) close(descriptor_);
}

absl::Status FileDescriptor::write(std::span<const std::byte> bytes, std::string_view path) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return fileError("write", path);
    if (count > 0) bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::open(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const OpenedFile file, openForReading(path));
  const struct stat& facts = file.facts;
  std::shared_ptr<MappedFile> result(new MappedFile);
  if (!S_ISREG(facts.st_mode) || facts.st_size == 0) {
    MW_ASSIGN_OR_RETURN(result->buffer_, readToEnd(file, path));
    result->bytes_ = asBytes(result->buffer_);
    return result;
  }
  void* mapping = mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file.descriptor.get(), 0);
  if (mapping == MAP_FAILED) return fileError("map", path);
  result->mapping_ = mapping;
  result->bytes_ = {static_cast<const std::byte*>(mapping), static_cast<size_t>(facts.st_size)};
  addFileMapping(result->bytes_, path);
  return result;
}

MappedFile::~MappedFile() {
  if (mapping_ == nullptr) return;
  removeFileMapping(bytes_);
  munmap(mapping_, bytes_.size());
}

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

absl::StatusOr<std::string> readFile(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const OpenedFile file, openForReading(path));
  return readToEnd(file, path);
}

}  // namespace meshwright
