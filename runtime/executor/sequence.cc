#include "runtime/executor/sequence.h"

#include <algorithm>
#include <map>

#include "runtime/program/attention.h"
#include "runtime/program/instruction.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

uint64_t placeOf(const RankContext& context, const program::Operand& operand,
                 const program::TaskCall& call) {
  if (operand.shift() == 0) return arenaOffset(operand, call);
  const auto& ranks = context.rankClass.ranks();
  const auto member = std::ranges::find(ranks, context.rank) - ranks.begin();
  return arenaOffset(operand, call) + shiftOf(operand, context.rankClass, static_cast<int>(member));
}

Collective collectiveOf(const RankContext& context, const program::Instruction& instruction,
                        const program::TaskCall& call, DeviceAddress arena) {
  const program::Start& start = instruction.start();
  const auto& group = *findGroup(context.program.group_sets(start.group_set()), context.rank);
  return {.kind = start.kind(),
          .members = {group.ranks().begin(), group.ranks().end()},
          .type = start.type(),
          .reduction = start.reduction(),
          .counts = {start.counts().begin(), start.counts().end()},
          .pieces = {group.pieces().begin(), group.pieces().end()},
          .source = arena + placeOf(context, start.source(), call),
          .destination = arena + placeOf(context, start.destination(), call),
          .description = absl::StrCat("the ", instructionName(context.program, instruction),
                                      atLocation(context.program, instruction.location()))};
}

// Of the operand at that place in operandsOf(). What a kernel writes is not known.
bool isWrittenByLibrary(const program::Instruction& instruction, size_t place) {
  if (instruction.has_convolution()) return place == writtenBy(instruction.convolution());
  if (instruction.has_attention()) {
    const program::Attention& attention = instruction.attention();
    return isWritten(attention, attention.matrices(static_cast<int>(place)).role());
  }
  return (instruction.has_copy() && place == 1) || (instruction.has_matmul() && place == 2);
}

}  // namespace

absl::StatusOr<TaskOperations> prepareTasks(const RankContext& context) {
  TaskOperations tasks;
  for (const program::Task& task : context.rankClass.tasks()) {
    auto& operations = tasks.emplace_back();
    for (const program::Instruction& instruction : task.instructions()) {
      std::unique_ptr<DeviceOperation>& slot = operations.emplace_back();
      if (instruction.has_start() || instruction.has_wait()) continue;
      auto operation = context.device.prepare(instruction);
      if (!operation.ok()) {
        return withPrefix(operation.status(),
                          absl::StrCat("cannot run ", instructionName(context.program, instruction),
                                       atLocation(context.program, instruction.location()), ": "));
      }
      slot = *std::move(operation);
      context.activity.advance();
    }
  }
  return tasks;
}

absl::StatusOr<Sequence> Sequence::resolve(const RankContext& context,
                                           const program::Schedule& schedule,
                                           const TaskOperations& operations, DeviceAddress arena) {
  Sequence sequence;
  sequence.arena_ = arena;
  std::map<std::pair<int, int>, Action> starts;  // Under way, by micro-batch and transfer.
  for (const program::TaskCall& call : schedule.calls()) {
    const program::Task& task = context.rankClass.tasks(call.task());
    for (int index = 0; index < task.instructions_size(); ++index) {
      const program::Instruction& instruction = task.instructions(index);
      Action action{.call = &call, .instruction = &instruction};
      if (instruction.has_start()) {
        MW_ASSIGN_OR_RETURN(
            sequence.transfers_.emplace_back(),
            context.communicator.prepare(collectiveOf(context, instruction, call, arena)));
        action.transfer = sequence.transfers_.back().get();
        starts[{call.micro_batch(), instruction.start().transfer()}] = action;
      } else if (instruction.has_wait()) {
        action = starts.extract({call.micro_batch(), instruction.wait().transfer()}).mapped();
        action.isWait = true;
        action.call = &call;
      } else {
        action.operation = operations[call.task()][index].get();
        action.firstOperand = sequence.operands_.size();
        for (const program::Operand* operand : operandsOf(instruction)) {
          sequence.operands_.push_back(arena + placeOf(context, *operand, call));
        }
      }
      action.beginsCall = index == 0;
      sequence.actions_.push_back(action);
    }
  }
  return sequence;
}

absl::Status Sequence::perform(const Action& action, StepCursor& cursor) const {
  cursor.moveTo(action.instruction);
  absl::Status status;
  if (action.operation != nullptr) {
    status = action.operation->enqueue(operands_.data() + action.firstOperand);
  } else {
    status = action.isWait ? action.transfer->wait() : action.transfer->start();
  }
  if (status.ok()) return status;
  return withPrefix(status, absl::StrCat("in ", cursor.describe(*action.instruction), ": "));
}

absl::Status Sequence::enqueue(StepCursor& cursor) const {
  for (const Action& action : actions_) MW_RETURN_IF_ERROR(perform(action, cursor));
  return absl::OkStatus();
}

absl::Status Sequence::enqueueTimed(StepCursor& cursor, absl::FunctionRef<absl::Status()> drain,
                                    absl::FunctionRef<void(const TraceEvent&)> record) const {
  for (const Action& action : actions_) {
    const Clock::time_point begin = Clock::now();
    MW_RETURN_IF_ERROR(perform(action, cursor));
    MW_RETURN_IF_ERROR(drain());
    record(
        {action.call, action.instruction, action.isWait, action.beginsCall, begin, Clock::now()});
  }
  return absl::OkStatus();
}

std::optional<std::vector<Sequence::Reader>> Sequence::readersOf(
    std::span<std::byte> memory) const {
  const auto begin = static_cast<uint64_t>(memory.data() - arena_);
  const uint64_t end = begin + memory.size();
  std::vector<Reader> readers;
  for (const Action& action : actions_) {
    if (action.isWait) continue;
    size_t position = action.firstOperand;
    for (const program::Operand* operand : operandsOf(*action.instruction)) {
      const uint64_t offset = arenaOffset(*operand, *action.call);
      if (offset < end && offset + operand->bytes() > begin) {
        if (action.operation == nullptr || offset < begin || offset + operand->bytes() > end ||
            isWrittenByLibrary(*action.instruction, position - action.firstOperand)) {
          return std::nullopt;
        }
        readers.push_back({position, offset - begin});
      }
      ++position;
    }
  }
  return readers;
}

void Sequence::redirect(std::span<const Reader> readers, const std::byte* memory) {
  for (const auto [operand, offset] : readers) {
    operands_[operand] = const_cast<std::byte*>(memory) + offset;
  }
}

}  // namespace meshwright
