#include "passes/codegen/task_writer.h"

#include <cstring>

#include "dialects/exec/attention.h"
#include "llvm/ADT/TypeSwitch.h"
#include "passes/codegen/cpu/epilogues.h"
#include "passes/codegen/group_writer.h"
#include "passes/codegen/in_place.h"
#include "passes/codegen/offsets.h"
#include "passes/codegen/place.h"
#include "passes/codegen/program_writer.h"
#include "passes/locations.h"
#include "passes/settings.h"
#include "passes/update/own_parts.h"

namespace meshwright {
namespace {

void writeOperand(int64_t offset, int64_t bytes, program::Operand& out) {
  const int64_t slot = offset / exec::kSlotStride;
  slot < kFirstShiftSlot ? out.set_slot(slot) : out.set_shift(slot - kFirstShiftSlot + 1);
  out.set_offset(offset % exec::kSlotStride);
  out.set_bytes(bytes);
}

void writeOperand(Value value, program::Operand& out) {
  writeOperand(offsetOf(value), bytesIn(value), out);
}

void writeMatrix(Value tensor, const exec::MatrixAccess& access, auto& out) {
  const int64_t width = byteWidthOf(typeOf(tensor).getElementType());
  writeOperand(offsetOf(tensor) + (access.offset * width), access.span() * width,
               *out.mutable_data());
  out.set_row_stride(access.rowStride);
  out.set_column_stride(access.columnStride);
  out.mutable_batch_strides()->Assign(access.batchStrides.begin(), access.batchStrides.end());
}

/// Of a matmul or a convolution.
void writeTypes(Operation* op, auto& out) {
  const Type given = typeOf(op->getOperand(0)).getElementType();
  const Type written = typeOf(op->getResult(0)).getElementType();
  out.set_type(dataTypeOf(given));
  if (written != given) out.set_result_type(dataTypeOf(written));
}

void writeConvolution(exec::ConvolutionOp op, program::Convolution& out) {
  using program::Convolution;
  constexpr std::array kKinds{Convolution::FORWARD, Convolution::INPUT_GRADIENT,
                              Convolution::WEIGHT_GRADIENT};
  const auto [x, w, y] = op.getTensors();
  out.set_kind(kKinds[static_cast<size_t>(op.getKind())]);
  writeTypes(op, out);
  out.set_widened(op.getWidened());
  out.set_batch(shapeOf(x)[0]);
  out.set_inputs(shapeOf(w)[1]);
  out.set_groups(shapeOf(x)[1] / out.inputs());
  out.set_outputs(shapeOf(w)[0] / out.groups());
  for (const size_t along : llvm::seq(op.getStrides().size())) {
    Convolution::Dim& dim = *out.add_dims();
    dim.set_x_size(shapeOf(x)[along + 2]);
    dim.set_w_size(shapeOf(w)[along + 2]);
    dim.set_y_size(shapeOf(y)[along + 2]);
    dim.set_stride(op.getStrides()[along]);
    dim.set_dilation(op.getDilations()[along]);
    dim.set_padding_before(op.getBefore()[along]);
    dim.set_padding_after(op.getAfter()[along]);
  }
  writeOperand(x, *out.mutable_x());
  writeOperand(w, *out.mutable_w());
  writeOperand(y, *out.mutable_y());
}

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
    writeLaunch(op, *instruction(op).mutable_launch());
  }

  void writeLaunch(exec::LaunchOp op, program::Launch& launch) const {
    launch.set_kernel(tables_.kernels.lookup_or(op.getKernel().getLeafReference(), -1));
    for (const Value input : op.getInputs()) writeOperand(input, *launch.add_operands());
    for (const Value output : op.getOutputs()) writeOperand(output, *launch.add_operands());
  }

  void writeEpilogue(exec::MatmulOp op, exec::LaunchOp launch, program::Matmul& matmul) const {
    program::Matmul::Epilogue& epilogue = *matmul.mutable_epilogue();
    writeLaunch(launch, *epilogue.mutable_launch());
    const auto inputs = launch.getInputs();
    const auto product =
        llvm::find_if(inputs, [&](Value input) { return ownerOf(input) == op.getResult(); });
    epilogue.set_position(static_cast<int32_t>(product - inputs.begin()));
    epilogue.set_columns(kEpilogueColumns);
    epilogue.set_transient(isTransient(op));
    if (!epilogue.transient() || product == inputs.end()) return;
    matmul.mutable_result()->clear_data();
    epilogue.mutable_launch()->mutable_operands(epilogue.position())->Clear();
  }

  void add(exec::MatmulOp op) {
    program::Matmul& matmul = *instruction(op).mutable_matmul();
    const auto [lhs, rhs, result] = op.getAccesses();
    writeTypes(op, matmul);
    matmul.mutable_batch()->Assign(result.sizes.begin(), result.sizes.end());
    matmul.set_m(result.rows);
    matmul.set_n(result.columns);
    matmul.set_k(lhs.columns);
    writeMatrix(op.getLhs(), lhs, *matmul.mutable_lhs());
    writeMatrix(op.getRhs(), rhs, *matmul.mutable_rhs());
    writeMatrix(op.getResult(), result, *matmul.mutable_result());
    constexpr std::array kActivations{program::Matmul::IDENTITY, program::Matmul::RELU,
                                      program::Matmul::GELU_TANH};
    matmul.set_activation(kActivations[static_cast<size_t>(op.getActivation())]);
    if (op.getBias()) writeOperand(op.getBias(), *matmul.mutable_bias());
    if (const exec::LaunchOp epilogue = epilogueOf(op)) writeEpilogue(op, epilogue, matmul);
    if (const SymbolRefAttr fallback = op.getFallbackAttr()) {
      matmul.set_fallback_kernel(tables_.kernels.lookup_or(fallback.getLeafReference(), -1));
    }
  }

  void add(exec::ConvolutionOp op) { writeConvolution(op, *instruction(op).mutable_convolution()); }

  void add(exec::AttentionOp op) {
    program::Attention& attention = *instruction(op).mutable_attention();
    const ArrayRef<int64_t> sizes = op.getSizes().take_back(4);
    attention.mutable_batch()->Assign(op.getSizes().begin(), sizes.begin());
    attention.set_queries(sizes[0]);
    attention.set_keys(sizes[1]);
    attention.set_features(sizes[2]);
    attention.set_value_features(sizes[3]);
    attention.set_scale(op.getScale().convertToDouble());
    attention.set_causal(op.getCausal());
    attention.set_zero_nans(op.getZeroNans());
    for (const exec::AttentionMatrix& matrix : exec::matricesOf(op)) {
      program::Attention::Matrix& out = *attention.add_matrices();
      out.set_role(static_cast<program::Attention::Role>(matrix.role));
      out.set_type(dataTypeOf(typeOf(matrix.tensor).getElementType()));
      writeMatrix(matrix.tensor, matrix.access, out);
    }
    if (!op.getKernelsAttr()) return;
    for (const auto kernel : op.getKernelsAttr().getAsRange<SymbolRefAttr>()) {
      attention.add_kernels(tables_.kernels.lookup_or(kernel.getLeafReference(), -1));
    }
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
