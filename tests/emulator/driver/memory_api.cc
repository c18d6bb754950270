// The driver's functions that allocate, free, set and copy memory.
#include <cuda.h>

#include <atomic>
#include <cstring>
#include <string_view>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/scheduler.h"
#include "tests/emulator/core/stream.h"

using namespace meshwright::emulator;

namespace {

const Block& blockAt(uint64_t address, Space space) {
  const Block* block = findBlock(address);
  require(block && block->address == address && block->space == space, "0x", absl::Hex(address),
          " is not the start of a live allocation of this kind");
  return *block;
}

// A free may wait for the device, and so may hang, but nothing promises that it does wait.
void freeBlock(uint64_t address, Space space) {
  currentDevice();
  requireNoCapture();
  awaitWork(workOf(blockAt(address, space).resource.device()));
  const Block& block = blockAt(address, space);
  if (const Footprint* user = findUnsynchronizedUser({address, address + block.bytes})) {
    violation("frees ", block.resource.description(), " while it is in use by ", user->name,
              "; wait for that work first");
  }
  deallocate(block);
}

void requireDeviceRange(const Stream& stream, uint64_t address, uint64_t bytes) {
  resolve(stream.device(), address, bytes, "the call");
}

bool isPinned(const Stream& stream, const void* host, uint64_t bytes) {
  require(host && !isDeviceAddress(addressOf(host)),
          "the host pointer is null or a device address");
  if (!findBlock(addressOf(host))) return false;
  resolve(stream.device(), addressOf(host), bytes, "the call");
  return true;
}

// The driver may block the host in a copy of pageable memory, so the emulator always does.
void copyPageable(Stream& stream, const Work& work) {
  require(!stream.isCapturing(), "a copy of pageable memory cannot be captured; pin the memory");
  stream.enqueue(work);
  awaitWork(stream.work());
}

Work copyWork(const char* name, uint64_t destination, uint64_t source, uint64_t bytes) {
  return simpleWork(name, [=](Execution& execution) {
    std::memcpy(execution.write(destination, bytes), execution.read(source, bytes), bytes);
  });
}

size_t hashOf(const void* data, size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
}

// The source is hashed when the copy is queued, to notice a host that refills it too early.
Work uploadWork(uint64_t destination, const void* source, uint64_t bytes) {
  auto instantiate = [=]() -> Step {
    resolve(currentDevice(), addressOf(source), bytes, "a copy to the device");
    return [=, queued = hashOf(source, bytes)](Execution& execution) {
      const std::byte* data = execution.read(addressOf(source), bytes);
      require(hashOf(data, bytes) == queued, "race: the source of ", execution.footprint.name, ", ",
              describeRange(addressOf(source), bytes), ", changed before the copy ran");
      std::memcpy(execution.write(destination, bytes), data, bytes);
      return true;
    };
  };
  return {"a copy to the device", instantiate};
}

}  // namespace

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  const Call call;
  output(available) = freeBytes(currentDevice());
  output(total) = kDeviceBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* result, size_t bytes) {
  const Call call;
  requireNoCapture();
  require(bytes > 0, "the size is 0");
  const uint64_t address = allocate(Space::kDevice, currentDevice(), bytes);
  if (address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  output(result) = address;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** result, size_t bytes, unsigned flags) {
  const Call call;
  requireNoCapture();
  require(bytes > 0, "the size is 0");
  constexpr unsigned kFlags =
      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
  require((flags & ~kFlags) == 0, "unknown flags ", flags);
  const uint64_t address = allocate(Space::kPinned, currentDevice(), bytes);
  if (address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  output(result) = findBlock(address)->data;
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* result, void* host, unsigned flags) {
  const Call call;
  currentDevice();
  const Block* block = findBlock(addressOf(host));
  require(block && block->space == Space::kPinned, "the memory is not pinned");
  require(flags == 0, "the flags must be 0");
  output(result) = addressOf(host);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  const Call call;
  freeBlock(address, Space::kDevice);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* host) {
  const Call call;
  freeBlock(addressOf(host), Space::kPinned);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream handle) {
  const Call call;
  const auto stream = Stream::current(handle);
  if (bytes == 0) return CUDA_SUCCESS;
  requireDeviceRange(*stream, address, bytes);
  stream->enqueue(simpleWork("a memset", [=](Execution& execution) {
    std::memset(execution.write(address, bytes), value, bytes);
  }));
  return CUDA_SUCCESS;
}

CUresult cuStreamWriteValue32(CUstream handle, CUdeviceptr address, cuuint32_t value,
                              unsigned flags) {
  const Call call;
  const auto stream = Stream::current(handle);
  requireDeviceRange(*stream, address, sizeof(value));
  require(address % sizeof(value) == 0, "the address is not a multiple of 4");
  require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER, "unknown flags ", flags);
  stream->enqueue(simpleWork("a write of a value", [=](Execution& execution) {
    auto* word = reinterpret_cast<cuuint32_t*>(execution.write(address, sizeof(value)));
    std::atomic_ref(*word).store(value);
  }));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes,
                           CUstream handle) {
  const Call call;
  const auto stream = Stream::current(handle);
  if (bytes == 0) return CUDA_SUCCESS;
  requireDeviceRange(*stream, destination, bytes);
  if (isPinned(*stream, source, bytes)) {
    stream->enqueue(uploadWork(destination, source, bytes));
  } else {
    copyPageable(*stream, simpleWork("a copy to the device", [=](Execution& execution) {
      std::memcpy(execution.write(destination, bytes), source, bytes);
    }));
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream handle) {
  const Call call;
  const auto stream = Stream::current(handle);
  if (bytes == 0) return CUDA_SUCCESS;
  requireDeviceRange(*stream, source, bytes);
  if (isPinned(*stream, destination, bytes)) {
    stream->enqueue(copyWork("a copy to the host", addressOf(destination), source, bytes));
  } else {
    copyPageable(*stream, simpleWork("a copy to the host", [=](Execution& execution) {
      std::memcpy(destination, execution.read(source, bytes), bytes);
    }));
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes,
                           CUstream handle) {
  const Call call;
  const auto stream = Stream::current(handle);
  if (bytes == 0) return CUDA_SUCCESS;
  requireDeviceRange(*stream, destination, bytes);
  requireDeviceRange(*stream, source, bytes);
  require(destination + bytes <= source || source + bytes <= destination,
          "the source and the destination overlap");
  stream->enqueue(copyWork("a copy within the device", destination, source, bytes));
  return CUDA_SUCCESS;
}
