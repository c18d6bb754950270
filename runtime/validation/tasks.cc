// Checks instructions one at a time, and their operands against the arena.
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"
#include "runtime/validation/collectives.h"
#include "runtime/validation/places.h"

namespace meshwright::validation {
namespace {

using program::Instruction;

absl::Status checkInstruction(const program::Program& program, CollectiveChecker& collectives,
                              const Instruction& instruction) {
  switch (instruction.kind_case()) {
    case Instruction::kLaunch:
      return checkIndex("kernel", instruction.launch().kernel(), program.kernels_size());
    case Instruction::kMatmul:
      return checkMatmul(program, instruction.matmul());
    case Instruction::kConvolution:
      return checkConvolution(program, instruction.convolution());
    case Instruction::kAttention:
      return checkAttention(program, instruction.attention());
    case Instruction::kCopy: {
      const program::Copy& copy = instruction.copy();
      if (copy.source().bytes() == copy.destination().bytes()) return absl::OkStatus();
      return invalidInput("it copies ", copy.source().bytes(), " bytes into ",
                          copy.destination().bytes());
    }
    case Instruction::kStart:
      return collectives.check(instruction.start());
    case Instruction::kWait:
      return absl::OkStatus();
    case Instruction::KIND_NOT_SET:
      break;
  }
  return invalidInput("its kind is unknown");
}

// Of the operand at `position` in operandsOf().
int64_t alignmentOf(const Instruction& instruction, size_t position) {
  const auto widthIn = [](const auto& product, bool isResult) {
    return byteWidth(isResult ? resultTypeOf(product) : product.type());
  };
  if (instruction.matmul().has_epilogue() && position > 2) return 1;
  if (instruction.has_matmul()) return widthIn(instruction.matmul(), position >= 2);
  if (instruction.has_attention()) {
    return byteWidth(instruction.attention().matrices(static_cast<int>(position)).type());
  }
  if (instruction.has_convolution()) {
    return widthIn(instruction.convolution(), position == writtenBy(instruction.convolution()));
  }
  return instruction.has_start() ? byteWidth(instruction.start().type()) : 1;
}

absl::Status checkOperands(const program::Program& program, const program::RankClass& rankClass,
                           const program::TaskCall& call, const Instruction& instruction) {
  size_t position = 0;
  for (const program::Operand* operand : operandsOf(instruction)) {
    const int64_t alignment = alignmentOf(instruction, position++);
    MW_RETURN_IF_ERROR(checkIndex("slot", operand->slot(), call.slots_size() + 1));
    MW_RETURN_IF_ERROR(
        checkInArena(rankClass, arenaOffset(*operand, call), operand->bytes(), alignment));
    MW_RETURN_IF_ERROR(checkShift(rankClass, call, *operand, alignment));
  }
  if (!instruction.has_start()) return absl::OkStatus();
  return checkTransferPlaces(program, rankClass, call, instruction.start());
}

template <typename Check>
absl::Status checkEachInstruction(const program::Program& program, const program::Task& task,
                                  Check check) {
  for (int index = 0; index < task.instructions_size(); ++index) {
    const Instruction& instruction = task.instructions(index);
    if (const absl::Status status = check(instruction); !status.ok()) {
      return invalidInput("instruction ", index, " of task '", task.name(), "'",
                          atLocation(program, instruction.location()), ": ", status.message());
    }
  }
  return absl::OkStatus();
}

absl::Status checkSchedule(const program::Program& program, const program::RankClass& rankClass,
                           const program::Schedule& schedule) {
  for (const program::TaskCall& call : schedule.calls()) {
    MW_RETURN_IF_ERROR(checkIndex("task", call.task(), rankClass.tasks_size()));
    for (uint64_t slot : call.slots()) {
      MW_RETURN_IF_ERROR(withPrefix(checkInArena(rankClass, slot, 0, 1), "a slot: "));
    }
    MW_RETURN_IF_ERROR(checkEachInstruction(
        program, rankClass.tasks(call.task()),
        [&](const Instruction& each) { return checkOperands(program, rankClass, call, each); }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status checkTasks(const program::Program& program, const program::RankClass& rankClass) {
  CollectiveChecker collectives(program, rankClass);
  for (const program::Task& task : rankClass.tasks()) {
    MW_RETURN_IF_ERROR(checkEachInstruction(program, task, [&](const Instruction& each) {
      MW_RETURN_IF_ERROR(checkInstruction(program, collectives, each));
      // A device prepares even a task that is never called. And no sum with a slot can overflow.
      for (const program::Operand* operand : operandsOf(each)) {
        MW_RETURN_IF_ERROR(checkInArena(rankClass, operand->offset(), operand->bytes(), 1));
      }
      return absl::OkStatus();
    }));
  }
  MW_RETURN_IF_ERROR(checkSchedule(program, rankClass, rankClass.train()));
  return checkSchedule(program, rankClass, rankClass.eval());
}

}  // namespace meshwright::validation
