// Files that are read by mapping, and written so that nobody sees half of one.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace meshwright {

inline std::span<const std::byte> asBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Owns an open file descriptor.
class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept;
  FileDescriptor& operator=(FileDescriptor&& other) noexcept;
  ~FileDescriptor();

  int get() const { return descriptor_; }
  bool isOpen() const { return descriptor_ >= 0; }
  // Writes all of `bytes`. `path` is for the message.
  absl::Status write(std::span<const std::byte> bytes, std::string_view path) const;

 private:
  int descriptor_;
};

// The contents of a file, read-only. A pipe, which cannot be mapped, is read into memory.
// A folder or a device is refused, here and by readFile().
class MappedFile {
 public:
  static absl::StatusOr<std::shared_ptr<const MappedFile>> open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  MappedFile() = default;

  std::span<const std::byte> bytes_;
  void* mapping_ = nullptr;
  std::string buffer_;
};

// Writes beside the target and renames on commit(). Without a commit the target stays as it was.
// A stream (see isStream) is written directly.
class AtomicFile {
 public:
  static absl::StatusOr<AtomicFile> create(const std::string& path);

  AtomicFile(AtomicFile&& other) noexcept;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  absl::Status write(std::span<const std::byte> bytes);
  absl::Status write(std::string_view text) { return write(asBytes(text)); }
  // Makes the file durable and visible.
  absl::Status commit();

 private:
  AtomicFile(std::string path, std::string target, std::string temporary, FileDescriptor file);

  std::string path_;       // As the user spelled it.
  std::string target_;     // With links followed. Empty for a stream, and after the commit.
  std::string temporary_;  // Empty while the file has no name.
  FileDescriptor file_;
};

// Whether `path` is a device, a pipe or a name for an open descriptor, such as /dev/stdout.
bool isStream(const std::string& path);

// Opens `path` to be written in place from its start; a stream is appended to.
absl::StatusOr<FileDescriptor> openForWriting(const std::string& path);

// Whether a file could be written at `path` now. Leaves nothing behind.
absl::Status checkWritable(const std::string& path);

absl::Status writeFileAtomically(const std::string& path, std::string_view bytes);
absl::StatusOr<std::string> readFile(const std::string& path);

}  // namespace meshwright
