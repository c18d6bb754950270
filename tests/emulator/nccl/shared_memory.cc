#include "tests/emulator/nccl/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tests/emulator/core/call.h"

namespace meshwright::emulator {

std::unique_ptr<SharedMemory> SharedMemory::create(uint64_t bytes) {
  const int descriptor = memfd_create("emulated-nccl", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, bytes) != 0) {
    violation("cannot create shared memory: ", std::strerror(errno));
  }
  return std::unique_ptr<SharedMemory>(new SharedMemory(descriptor));
}

std::unique_ptr<SharedMemory> SharedMemory::open(const Key& key) {
  const std::string path = absl::StrCat("/proc/", key.process, "/fd/", key.descriptor);
  // The descriptor's number may have passed to another file.
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || status.st_ino != key.inode) return nullptr;
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  return std::unique_ptr<SharedMemory>(new SharedMemory(descriptor));
}

SharedMemory::SharedMemory(int descriptor) {
  struct stat status = {};
  fstat(descriptor, &status);
  key_ = {getpid(), descriptor, status.st_ino};
  bytes_ = status.st_size;
  void* data =
      mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, 0);
  if (data == MAP_FAILED) violation("cannot map shared memory: ", std::strerror(errno));
  data_ = static_cast<std::byte*>(data);
}

SharedMemory::~SharedMemory() {
  munmap(data_, bytes_);
  close(key_.descriptor);
}

}  // namespace meshwright::emulator
