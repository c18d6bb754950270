#include "runtime/profile/limits.h"

#include <algorithm>
#include <set>

#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"
#include "runtime/support/wait_point.h"

namespace meshwright {
namespace {

constexpr int64_t kSmallestCopy = 64 << 10;
constexpr int64_t kLargestCopy = 256 << 20;
constexpr int64_t kCopyGrowth = 8;

absl::Status drain(Device& device) {
  MW_ASSIGN_OR_RETURN(const Device::Fence fence, device.enqueueFence());
  return device.await(fence, [] { return absl::OkStatus(); });
}

// Untouched pages would all be one page of zeros. This byte makes a modest number in every type.
absl::Status fillArena(Device& device, DeviceAddress arena, uint64_t bytes) {
  constexpr uint64_t kChunk = 16 << 20;
  for (uint64_t done = 0; done < bytes; done += kChunk) {
    MW_RETURN_IF_ERROR(
        device.upload(arena + done, std::min(kChunk, bytes - done),
                      [](std::span<std::byte> part) { std::ranges::fill(part, std::byte{0x3c}); }));
    MW_RETURN_IF_ERROR(drain(device));
  }
  return absl::OkStatus();
}

program::Instruction squareProduct(program::DataType type, int64_t size) {
  program::Instruction instruction;
  program::Matmul& matmul = *instruction.mutable_matmul();
  matmul.set_type(type);
  matmul.set_m(size);
  matmul.set_n(size);
  matmul.set_k(size);
  if (byteWidth(type) == 2) matmul.set_result_type(program::F32);
  uint64_t offset = 0;
  for (auto* matrix : {matmul.mutable_lhs(), matmul.mutable_rhs(), matmul.mutable_result()}) {
    const bool isResult = matrix == &matmul.result();
    matrix->set_row_stride(size);
    matrix->set_column_stride(1);
    matrix->mutable_data()->set_offset(offset);
    matrix->mutable_data()->set_bytes(size * size *
                                      byteWidth(isResult ? resultTypeOf(matmul) : type));
    offset += matrix->data().bytes();
  }
  return instruction;
}

}  // namespace

absl::StatusOr<double> timeInstruction(DeviceFactory createDevice,
                                       const program::Instruction& instruction) {
  MW_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, createDevice());
  MW_ASSIGN_OR_RETURN(const std::unique_ptr<DeviceOperation> operation,
                      device->prepare(instruction));
  uint64_t bytes = 0;
  for (const program::Operand* operand : operandsOf(instruction)) {
    bytes = std::max(bytes, operand->offset() + operand->bytes());
  }
  MW_ASSIGN_OR_RETURN(DeviceAddress arena, device->allocateArena(bytes));
  MW_RETURN_IF_ERROR(fillArena(*device, arena, bytes));
  std::vector<void*> operands;
  for (const program::Operand* operand : operandsOf(instruction)) {
    operands.push_back(arena + operand->offset());
  }

  // Short work is repeated, so that the clock and the wait for the queue count for little.
  constexpr double kLeastSeconds = 5e-4;
  constexpr int kRuns = 4;
  constexpr int64_t kMostRepeats = 1024;
  double best = std::numeric_limits<double>::max();
  int64_t repeats = 1;
  for (int runs = 0; runs < kRuns;) {
    const Clock::time_point begin = Clock::now();
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      MW_RETURN_IF_ERROR(operation->enqueue(operands.data()));
    }
    MW_RETURN_IF_ERROR(drain(*device));
    const double seconds = std::chrono::duration<double>(Clock::now() - begin).count();
    best = std::min(best, seconds / static_cast<double>(repeats));
    if (seconds < kLeastSeconds && repeats < kMostRepeats) {
      repeats *= 4;
    } else {
      ++runs;
    }
  }
  return best;
}

absl::StatusOr<double> measureMatmulRate(DeviceFactory createDevice, program::DataType type) {
  // Multiples of 3 suit most tiles, and keep the rows out of each other's cache sets.
  constexpr int64_t kSmallest = 48;
  constexpr int64_t kLargest = 6144;
  constexpr double kEnoughSeconds = 4e-3;
  double best = 0;
  double seconds = 0;
  for (int64_t size = kSmallest; size <= kLargest && seconds < kEnoughSeconds; size *= 2) {
    MW_ASSIGN_OR_RETURN(seconds, timeInstruction(createDevice, squareProduct(type, size)));
    best = std::max(best, 2 * static_cast<double>(size * size * size) / seconds);
  }
  return best;
}

absl::StatusOr<double> measureCopyRate(DeviceFactory createDevice, int64_t touchedBytes) {
  const int64_t half = std::max<int64_t>(touchedBytes / 2, 1);
  program::Instruction instruction;
  program::Copy& copy = *instruction.mutable_copy();
  copy.mutable_source()->set_bytes(half);
  copy.mutable_destination()->set_offset(half);
  copy.mutable_destination()->set_bytes(half);
  MW_ASSIGN_OR_RETURN(const double seconds, timeInstruction(createDevice, instruction));
  return 2 * static_cast<double>(half) / seconds;
}

double MachineLimits::arithmeticSeconds(const Work& work) const {
  const auto rate = matmulRates.find(work.type);
  return rate == matmulRates.end() ? 0 : work.flops / rate->second;
}

double MachineLimits::memorySeconds(const Work& work) const {
  auto size = copyRates.upper_bound(static_cast<int64_t>(work.bytes));
  if (size != copyRates.begin()) --size;
  // A small copy on a GPU is slow for its launch, not for its memory.
  double best = 0;
  for (; size != copyRates.end(); ++size) best = std::max(best, size->second);
  return best == 0 ? 0 : work.bytes / best;
}

MachineLimits measureLimits(DeviceFactory createDevice, const program::Program& program,
                            const program::RankClass& rankClass) {
  std::set<program::DataType> types;
  double mostBytes = kSmallestCopy;
  for (const program::Task& task : rankClass.tasks()) {
    for (const program::Instruction& instruction : task.instructions()) {
      if (instruction.has_wait()) continue;
      const Work work = workOf(program, instruction);
      if (work.flops > 0) types.insert(work.type);
      mostBytes = std::max(mostBytes, work.bytes);
    }
  }
  MachineLimits limits;
  for (const program::DataType type : types) {
    if (const auto rate = measureMatmulRate(createDevice, type); rate.ok()) {
      limits.matmulRates[type] = *rate;
    }
  }
  const int64_t largest = std::min(kLargestCopy, static_cast<int64_t>(mostBytes));
  for (int64_t bytes = kSmallestCopy; bytes <= largest; bytes *= kCopyGrowth) {
    if (const auto rate = measureCopyRate(createDevice, bytes); rate.ok()) {
      limits.copyRates[bytes] = *rate;
    }
  }
  return limits;
}

}  // namespace meshwright
