#include "frontend/html_report/temporaries.h"

#include "runtime/program/attention.h"
#include "runtime/program/instruction.h"

namespace meshwright::html {
namespace {

using Operands = SmallVector<const program::Operand*>;

/// A set of addresses.
class Live {
 public:
  explicit Live(uint64_t start) : start_(start) {}

  int64_t bytes() const { return static_cast<int64_t>(bytes_); }

  void add(const program::Operand& operand) {
    if (!isTemporary(operand)) return;
    remove(operand);
    keep(operand.offset(), operand.offset() + operand.bytes());
  }

  void remove(const program::Operand& operand) {
    if (!isTemporary(operand)) return;
    const uint64_t begin = operand.offset();
    const uint64_t end = begin + operand.bytes();
    for (auto next = begins_.upper_bound(begin); next != begins_.end() && next->second < end;) {
      const auto [last, first] = *next;
      next = begins_.erase(next);
      bytes_ -= last - first;
      keep(first, begin);
      keep(end, last);
    }
  }

 private:
  bool isTemporary(const program::Operand& operand) const {
    return operand.slot() == 0 && operand.offset() >= start_ && operand.bytes() > 0;
  }

  void keep(uint64_t begin, uint64_t end) {
    if (begin >= end) return;
    begins_[end] = begin;
    bytes_ += end - begin;
  }

  uint64_t start_;
  std::map<uint64_t, uint64_t> begins_;  // Of disjoint ranges, by their ends.
  uint64_t bytes_ = 0;
};

/// Tells what an instruction writes. A launch does not say so, but the op that it came from does.
class Writes {
 public:
  Writes(const program::Program& program, exec::TaskOp task) : program_(program) {
    for (exec::LaunchOp launch : task.getOps<exec::LaunchOp>()) {
      results_[launch.getKernel().getLeafReference().getValue()] =
          static_cast<int>(launch->getNumResults());
    }
  }

  Operands of(const program::Instruction& instruction) const {
    if (instruction.has_launch()) return of(instruction.launch());
    if (instruction.has_copy()) return {&instruction.copy().destination()};
    if (instruction.has_start()) return {&instruction.start().destination()};
    if (instruction.has_convolution()) {
      return {operandsOf(instruction)[writtenBy(instruction.convolution())]};
    }
    Operands written;
    if (instruction.has_matmul()) {
      const program::Matmul& matmul = instruction.matmul();
      written.push_back(&matmul.result().data());
      if (!matmul.has_epilogue()) return written;
      const program::Launch& epilogue = matmul.epilogue().launch();
      llvm::append_range(written, of(epilogue));
      if (matmul.epilogue().position() < epilogue.operands_size()) {
        written.push_back(&epilogue.operands(matmul.epilogue().position()));
      }
    }
    for (const program::Attention::Matrix& matrix : instruction.attention().matrices()) {
      if (isWritten(instruction.attention(), matrix.role())) written.push_back(&matrix.data());
    }
    return written;
  }

 private:
  Operands of(const program::Launch& launch) const {
    const int count = results_.lookup(program_.kernels(launch.kernel()).symbol());
    Operands written;
    for (const int index : llvm::seq(launch.operands_size() - count, launch.operands_size())) {
      written.push_back(&launch.operands(index));
    }
    return written;
  }

  const program::Program& program_;
  llvm::StringMap<int> results_;  // By kernel.
};

}  // namespace

Shape liveTemporaries(const ClassView& view, int task, uint64_t start) {
  const auto& instructions = view.ranks.tasks(task).instructions();
  std::map<int, const program::Instruction*> starts;  // By transfer.
  for (const program::Instruction& instruction : instructions) {
    if (instruction.has_start()) starts[instruction.start().transfer()] = &instruction;
  }
  const Writes writes(view.program, view.tasks[task]);
  Live live(start);
  Shape bytes(instructions.size());
  for (const int index : llvm::reverse(llvm::seq(instructions.size()))) {
    const program::Instruction& instruction = instructions[index];
    // A transfer holds both its ends until it is waited for.
    const auto awaited =
        instruction.has_wait() ? starts.find(instruction.wait().transfer()) : starts.end();
    const std::vector<const program::Operand*> operands =
        operandsOf(awaited == starts.end() ? instruction : *awaited->second);
    for (const program::Operand* operand : operands) live.add(*operand);
    bytes[index] = live.bytes();
    const Operands written = writes.of(instruction);
    for (const program::Operand* operand : written) live.remove(*operand);
    for (const program::Operand* operand : operands) {
      if (!llvm::is_contained(written, operand)) live.add(*operand);
    }
  }
  return bytes;
}

}  // namespace meshwright::html
