#include "tests/emulator/core/memory.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>

#include "tests/emulator/core/call.h"

namespace meshwright::emulator {
namespace {

constexpr uint64_t kAddressSpaceBytes = uint64_t{1} << 40;
constexpr uint64_t kGapBytes = 1 << 20;
// cuMemAlloc promises this much, so it gives exactly this much.
constexpr uint64_t kAlignment = 256;
constexpr uint32_t kGarbage = 0xfffbad5a;

struct Memory {
  uint64_t base = 0;
  uint64_t used = 0;  // Addresses are never given twice, so a stale one is always noticed.
  std::map<uint64_t, std::unique_ptr<Block>> blocks;
  struct sigaction previousHandler = {};
};

Memory& memory() { return immortal<Memory>(); }

void onSegmentationFault(int signal, siginfo_t* info, void* /*unused*/) {
  if (isDeviceAddress(addressOf(info->si_addr))) {
    constexpr std::string_view kMessage = "emulated GPU: the host touched a device address\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(kViolationStatus);
  }
  // The access is tried again on return, and meets the earlier handler.
  sigaction(signal, &memory().previousHandler, nullptr);
}

void* mapPages(uint64_t bytes, int protection) {
  return mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

uint64_t freshDeviceAddress(uint64_t bytes) {
  if (memory().base == 0) {
    void* reserved = mapPages(kAddressSpaceBytes, PROT_NONE);
    require(reserved != MAP_FAILED, "cannot reserve addresses for device memory; lift ulimit -v");
    memory().base = addressOf(reserved);
    struct sigaction action = {};
    action.sa_sigaction = onSegmentationFault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &memory().previousHandler);
  }
  const uint64_t offset = memory().used + kGapBytes + kAlignment;
  memory().used = (offset + bytes + kGapBytes - 1) / kGapBytes * kGapBytes;
  require(memory().used < kAddressSpaceBytes, "the emulator has run out of device addresses");
  return memory().base + offset;
}

}  // namespace

uint64_t allocate(Space space, Ordinal device, uint64_t bytes) {
  if (bytes > (space == Space::kDevice ? freeBytes(device) : kDeviceBytes)) return 0;
  void* data = mapPages(bytes, PROT_READ | PROT_WRITE);
  if (data == MAP_FAILED) return 0;
  std::fill_n(static_cast<uint32_t*>(data), (bytes + 3) / 4, kGarbage);
  const uint64_t address = space == Space::kDevice ? freshDeviceAddress(bytes) : addressOf(data);
  const std::string description =
      absl::StrCat(bytes, " bytes of ", space == Space::kDevice ? "device" : "pinned",
                   " memory at 0x", absl::Hex(address));
  memory().blocks.emplace(address, new Block{space, address, bytes, static_cast<std::byte*>(data),
                                             Resource(device, description)});
  return address;
}

void deallocate(const Block& block) {
  munmap(block.data, block.bytes);
  memory().blocks.erase(uint64_t{block.address});
}

uint64_t freeBytes(Ordinal device) {
  uint64_t bytes = kDeviceBytes;
  for (const auto& [address, block] : memory().blocks) {
    if (block->space == Space::kDevice && block->resource.device() == device) bytes -= block->bytes;
  }
  return bytes;
}

const Block* findBlock(uint64_t address) {
  auto after = memory().blocks.upper_bound(address);
  if (after == memory().blocks.begin()) return nullptr;
  const Block& block = *(--after)->second;
  return address - block.address < block.bytes ? &block : nullptr;
}

bool isDeviceAddress(uint64_t address) {
  return memory().base != 0 && address - memory().base < kAddressSpaceBytes;
}

std::byte* resolve(Ordinal device, uint64_t address, uint64_t bytes, std::string_view user) {
  const Block* block = findBlock(address);
  if (!block) {
    violation(user, " uses address 0x", absl::Hex(address), ", which is ",
              isDeviceAddress(address) ? "out of bounds or freed" : "not device or pinned memory");
  }
  const uint64_t offset = address - block->address;
  if (bytes > block->bytes - offset) {
    violation(user, " goes out of bounds: ", describeRange(address, bytes));
  }
  require(block->space == Space::kPinned || block->resource.device() == device, user, " on device ",
          device, " uses memory of device ", block->resource.device());
  return block->data + offset;
}

std::string describeRange(uint64_t address, uint64_t bytes) {
  const Block* block = findBlock(address);
  if (!block) return absl::StrCat(bytes, " bytes at 0x", absl::Hex(address));
  const uint64_t offset = address - block->address;
  return absl::StrCat("bytes ", offset, " to ", offset + bytes, " of ",
                      block->resource.description());
}

}  // namespace meshwright::emulator
