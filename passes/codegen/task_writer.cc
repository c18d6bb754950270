#include "passes/codegen/task_writer.h"

#include <cstring>

#include "llvm/ADT/TypeSwitch.h"
#include "passes/codegen/cpu/epilogues.h"
#include "passes/codegen/group_writer.h"
#include "passes/codegen/offsets.h"
#include "passes/codegen/place.h"
#include "passes/codegen/program_writer.h"
#include "passes/locations.h"
#include "passes/settings.h"
#include "passes/update/own_parts.h"

namespace meshwright {
namespace {

class ClassWriter {
 public:
  explicit ClassWriter(ProgramTables& tables)
      : tables_(tables), class_(*tables.program.add_rank_classes()) {}

  LogicalResult write(exec::RankClassOp ranks) {
    if (!ranks.getArenaBytes()) return ranks.emitOpError("has no arena; run --plan-memory first");
    class_.mutable_ranks()->Assign(ranks.getRanks().begin(), ranks.getRanks().end());
    class_.set_arena_bytes(*ranks.getArenaBytes());
    if (ranks.getArenaBytes() >= exec::kSlotStride) {
      return emitError(ranks.getLoc()) << "a rank would need more than 16 TiB; shard more";
    }
    if (failed(writeSchedules(ranks))) return failure();
    writeShifts(ranks, class_);
    for (auto task : ranks.getOps<exec::TaskOp>()) {
      isEval_ = evalTasks_.contains(class_.tasks_size());
      task_ = class_.add_tasks();
      task_->set_name(task.getLabel().str());
      for (Operation& op : task.getOps()) {
        if (failed(writeOp(&op))) return failure();
      }
    }
    return success();
  }

 private:
  program::TaskCall& addCall(StringRef label, int64_t task) {
    if (label == exec::kEvalTask) evalTasks_.insert(task);
    program::TaskCall& call = *scheduleNamed(label).add_calls();
    call.set_task(static_cast<int32_t>(task));
    return call;
  }

  program::Schedule& scheduleNamed(StringRef label) {
    return label == exec::kEvalTask ? *class_.mutable_eval() : *class_.mutable_train();
  }

  LogicalResult writeSchedules(exec::RankClassOp ranks) {
    auto tasks = llvm::to_vector(ranks.getOps<exec::TaskOp>());
    for (auto [position, task] : llvm::enumerate(tasks)) {
      const StringRef label = task.getLabel();
      if (label == exec::kTrainTask || label == exec::kEvalTask)
        addCall(label, static_cast<int64_t>(position));
    }
    for (exec::ScheduleOp schedule : ranks.getOps<exec::ScheduleOp>()) {
      scheduleNamed(schedule.getLabel());
      ArrayRef<int64_t> slots = schedule.getSlots().value_or(ArrayRef<int64_t>());
      for (auto [task, microBatch] :
           llvm::zip_equal(schedule.getTasks(), schedule.getMicroBatches())) {
        auto buffers = tasks[task]->getAttrOfType<DenseI64ArrayAttr>(exec::kSlotsAttr);
        if (!buffers || buffers.size() > std::ssize(slots)) {
          return schedule.emitOpError("lacks slots; run --plan-memory first");
        }
        program::TaskCall& call = addCall(schedule.getLabel(), task);
        call.set_micro_batch(static_cast<int32_t>(microBatch));
        call.mutable_slots()->Assign(slots.begin(), slots.begin() + buffers.size());
        slots = slots.drop_front(buffers.size());
      }
    }
    if (auto numbers = ranks->getAttrOfType<DenseI64ArrayAttr>(exec::kNumbersAttr)) {
      std::string table(numbers[1] * exec::kNumberStride, '\0');
      for (const int64_t number : llvm::seq(numbers[1])) {
        std::memcpy(&table[number * exec::kNumberStride], &number, sizeof(number));
      }
      program::RankClass::Constant& constant = *class_.add_constants();
      constant.set_offset(numbers[0]);
      constant.add_data(table);
    }
    return success();
  }

  LogicalResult writeOp(Operation* op) {
    auto offsets = op->getAttrOfType<DenseI64ArrayAttr>(exec::kOffsetsAttr);
    if ((offsets ? offsets.size() : 0) != op->getNumResults()) {
      return op->emitOpError("needs an offset for each result; run --plan-memory first");
    }
    if (exec::roleOf(op)) return place(op);
    const bool isKnown =
        llvm::TypeSwitch<Operation*, bool>(op)
            .Case<exec::LaunchOp, exec::MatmulOp, exec::ConvolutionOp, exec::AttentionOp,
                  exec::CopyOp, exec::JoinOp, exec::StartOp, exec::WaitOp, exec::FinishOp,
                  exec::IndexCheckOp, exec::RankConstantOp, nn::ConstantOp>([&](auto known) {
              add(known);
              return true;
            })
            .Default(llvm::IsaPred<exec::ViewOp, nn::AssignOp, exec::LoadOp, exec::StoreOp,
                                   exec::MicroBatchOp>);
    return isKnown ? success() : op->emitOpError("is no instruction; run --fuse-kernels first");
  }

  LogicalResult place(Operation* op) {
    const auto named = tables_.tensors.find({exec::roleOf(op).value(), exec::labelOf(op)});
    if (named == tables_.tensors.end()) return op->emitOpError("has no exec.tensor");
    const bool isSource = isa<nn::Source>(op);
    for (const auto [tensor, start] : named->second) {
      program::RankClass::Placement*& placement = placements_[tensor];
      if (!placement) placement = class_.add_placements();
      placement->set_tensor(tensor);
      placement->set_offset(offsetOf(isSource ? op->getResult(0) : op->getOperand(0)) + start);
      if (isEval_ && !isSource) placement->set_written_by_eval(true);
    }
    return success();
  }

  int locationOf(Operation* op) {
    const std::string text = placeOf(op);
    auto [entry, isNew] = tables_.locations.try_emplace(text, tables_.program.locations_size());
    if (isNew) tables_.program.add_locations(text);
    return entry->second;
  }

  program::Instruction& instruction(Operation* op) {
    program::Instruction& added = *task_->add_instructions();
    added.set_location(locationOf(op));
    return added;
  }

  void add(exec::LaunchOp op) {
    const auto kernel = tables_.kernels.find(op.getKernel().getLeafReference());
    if (kernel == tables_.kernels.end() || isEpilogue(op)) return;
    writeLaunch(op, tables_.kernels, *instruction(op).mutable_launch());
  }

  void add(exec::MatmulOp op) {
    writeMatmul(op, tables_.kernels, *instruction(op).mutable_matmul());
  }

  void add(exec::ConvolutionOp op) { writeConvolution(op, *instruction(op).mutable_convolution()); }

  void add(exec::AttentionOp op) {
    writeAttention(op, tables_.kernels, *instruction(op).mutable_attention());
  }

  void add(exec::CopyOp op) {
    if (bytesIn(op) == 0) return;
    program::Copy& copy = *instruction(op).mutable_copy();
    writeOperand(op.getInput(), *copy.mutable_source());
    writeOperand(op.getResult(), *copy.mutable_destination());
  }

  void add(exec::JoinOp op) {
    for (int64_t offset = offsetOf(op); const Value input : op.getInputs()) {
      if (offsetOf(input) != offset) {
        program::Copy& copy = *instruction(op).mutable_copy();
        writeOperand(input, *copy.mutable_source());
        writeOperand(offset, bytesIn(input), *copy.mutable_destination());
      }
      offset += bytesIn(input);
    }
  }

  int groupSetOf(exec::StartOp op) {
    const DenseIntElementsAttr pieces = op.getPiecesAttr();
    auto [entry, isNew] = tables_.groupSets.try_emplace({op.getGroupsAttr(), pieces},
                                                        tables_.program.group_sets_size());
    if (isNew) {
      *tables_.program.add_group_sets() =
          pieces ? groupsConnectedBy(pieces) : groupsInRows(op.getGroupsAttr());
    }
    return entry->second;
  }

  void add(exec::StartOp op) {
    using Start = program::Start;
    constexpr std::array kKinds{Start::ALL_REDUCE, Start::ALL_GATHER, Start::REDUCE_SCATTER,
                                Start::ALL_TO_ALL, Start::SEND_RECV};
    constexpr std::array kReductions{Start::SUM, Start::MAX, Start::MIN, Start::PROD};
    Start& start = *instruction(op).mutable_start();
    start.set_kind(kKinds[static_cast<size_t>(op.getKind())]);
    start.set_group_set(groupSetOf(op));
    start.set_type(dataTypeOf(op.getType().getElementType()));
    start.set_reduction(kReductions[static_cast<size_t>(op.getReduction())]);
    const ArrayRef<int64_t> counts = op.getCounts().value_or(ArrayRef<int64_t>());
    start.mutable_counts()->Assign(counts.begin(), counts.end());
    writeOperand(op.getSource(), *start.mutable_source());
    writeOperand(op.getResult(), *start.mutable_destination());
    auto store = dyn_cast<exec::StoreOp>(*op->user_begin());
    start.set_transfer(store ? transferInto(store.getBuffer())
                             : transfers_.try_emplace(op, 2 * transfers_.size()).first->second);
  }

  /// Transfers within a task have even numbers.
  static int transferInto(uint64_t buffer) { return static_cast<int>((2 * buffer) + 1); }

  void add(exec::FinishOp op) {
    instruction(op).mutable_wait()->set_transfer(transferInto(op.getBuffer()));
  }

  void add(exec::WaitOp op) {
    instruction(op).mutable_wait()->set_transfer(transfers_.at(op.getPending()));
  }

  void add(exec::IndexCheckOp op) {
    program::RankClass::IndexCheck& check = *class_.add_index_checks();
    check.set_offset(offsetOf(op));
    check.set_bound(static_cast<int64_t>(op.getBound()));
    check.set_location(locationOf(op));
    check.set_subject(op.getSubject().str());
    for (const StringRef input : op.getInputs().getAsValueRange<StringAttr>()) {
      check.add_inputs(input.str());
    }
  }

  void addConstant(Value value, ArrayRef<std::string> data) {
    if (bytesIn(value) == 0 || !constants_.insert(offsetOf(value)).second) return;
    program::RankClass::Constant& constant = *class_.add_constants();
    constant.set_offset(offsetOf(value));
    constant.mutable_data()->Assign(data.begin(), data.end());
  }

  void add(nn::ConstantOp op) { addConstant(op, bytesOf(cast<DenseElementsAttr>(op.getValue()))); }

  void add(exec::RankConstantOp op) {
    addConstant(op, llvm::map_to_vector(op.getValues(), [&](int64_t value) {
                  return bytesOf(DenseElementsAttr::get(op.getType(), value));
                }));
  }

  ProgramTables& tables_;
  program::RankClass& class_;
  program::Task* task_ = nullptr;
  bool isEval_ = false;
  DenseSet<int64_t> evalTasks_;
  DenseMap<int, program::RankClass::Placement*> placements_;
  DenseMap<Value, int> transfers_;
  DenseSet<int64_t> constants_;  // Their offsets.
};

}  // namespace

LogicalResult writeRankClass(exec::RankClassOp ranks, ProgramTables& tables) {
  return ClassWriter(tables).write(ranks);
}

}  // namespace meshwright
