// Descriptors, and reading. Writing is in file_writing.cc.
#include "runtime/io/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "runtime/io/file_mappings.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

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

absl::StatusOr<std::string> readFile(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const OpenedFile file, openForReading(path));
  return readToEnd(file, path);
}

}  // namespace meshwright
