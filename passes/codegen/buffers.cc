#include "passes/codegen/buffers.h"

namespace meshwright {
namespace {

struct Slot {
  int64_t buffer;
  bool isEach = false;
  int64_t rowBytes = 0;  // If each micro-batch has a row of the buffer.
  int64_t firstRow = 0;
  std::optional<int64_t> input;  // Where the rows lie, if they are those of a model's input.
};
using Slots = SmallVector<Slot>;
using Sizes = DenseMap<int64_t, int64_t>;

Slots slotsOf(exec::TaskOp task, Sizes& sizes, InputPlace placeOf) {
  llvm::MapVector<int64_t, Slot> slots;
  const auto add = [&](Slot slot, int64_t bytes) {
    slots.insert({slot.buffer, slot});
    sizes[slot.buffer] = std::max(sizes[slot.buffer], bytes);
  };
  for (Operation& op : task.getOps()) {
    if (auto load = dyn_cast<exec::LoadOp>(op); load && load.getWhole()) {
      add({load.getBufferAttr().getInt(), false, bytesIn(load),
           static_cast<int64_t>(load.getFirst()), placeOf(load.getWhole())},
          0);
    } else if (load) {
      add({load.getBufferAttr().getInt(), load.getEach()}, bytesIn(load));
    } else if (auto store = dyn_cast<exec::StoreOp>(op)) {
      const int64_t bytes = bytesIn(store.getValue());
      add({store.getBufferAttr().getInt(), store.getEach(), store.getRows() ? bytes : 0,
           static_cast<int64_t>(store.getFirst())},
          bytes * static_cast<int64_t>(store.getRows().value_or(1)));
    } else if (auto finish = dyn_cast<exec::FinishOp>(op)) {
      add({finish.getSourceAttr().getInt(), true}, 0);
      add({finish.getBufferAttr().getInt(), true}, 0);
    } else if (isa<exec::MicroBatchOp>(op)) {
      add({exec::kMicroBatchBuffer}, 0);
    }
  }
  return llvm::to_vector(llvm::make_second_range(slots));
}

/// The slots of all calls, from the start of `arena`. Those of micro-batches' numbers hold the
/// number, and those within inputs their final offset.
Shape placeCalls(exec::ScheduleOp schedule, ArrayRef<Slots> tasks, const Sizes& sizes,
                 Arena& arena) {
  using Instance = std::pair<int64_t, int64_t>;
  const auto instanceOf = [](const Slot& slot, int64_t microBatch) {
    return Instance(slot.buffer, slot.isEach ? microBatch : 0);
  };
  const auto calls = llvm::enumerate(schedule.getTasks(), schedule.getMicroBatches());
  DenseMap<Instance, size_t> lastCall;
  for (auto [call, task, microBatch] : calls) {
    for (const Slot& slot : tasks[task]) lastCall[instanceOf(slot, microBatch)] = call;
  }
  Shape offsets;
  DenseMap<Instance, int64_t> live;
  for (auto [call, task, microBatch] : calls) {
    for (const Slot& slot : tasks[task]) {
      if (slot.input) {
        offsets.push_back(*slot.input + ((microBatch - slot.firstRow) * slot.rowBytes));
        continue;
      }
      auto [entry, isNew] = live.try_emplace(instanceOf(slot, microBatch));
      if (isNew) entry->second = arena.allocate(sizes.at(slot.buffer));
      const bool isNumber = slot.buffer == exec::kMicroBatchBuffer;
      offsets.push_back(isNumber ? microBatch
                                 : entry->second + ((microBatch - slot.firstRow) * slot.rowBytes));
    }
    for (const Slot& slot : tasks[task]) {
      const Instance instance = instanceOf(slot, microBatch);
      if (slot.input || lastCall.at(instance) != call) continue;
      arena.release(live.at(instance), sizes.at(slot.buffer));
    }
  }
  return offsets;
}

}  // namespace

void placeBuffers(exec::RankClassOp ranks, Arena& arena, InputPlace placeOf) {
  auto schedules = llvm::to_vector(ranks.getOps<exec::ScheduleOp>());
  if (schedules.empty()) return;
  Builder builder(ranks);
  SmallVector<Slots> tasks;
  SmallVector<Shape> offsets;
  int64_t bytes = 0;
  int64_t microBatches = 0;
  const auto all = llvm::to_vector(ranks.getOps<exec::TaskOp>());
  tasks.resize(all.size());
  for (exec::ScheduleOp schedule : schedules) {
    // Each schedule numbers its own buffers.
    Sizes sizes;
    for (const int64_t task :
         llvm::SmallSetVector<int64_t, 16>(llvm::from_range, schedule.getTasks())) {
      tasks[task] = slotsOf(all[task], sizes, placeOf);
      all[task]->setAttr(exec::kSlotsAttr,
                         builder.getDenseI64ArrayAttr(llvm::map_to_vector(
                             tasks[task], [](const Slot& slot) { return slot.buffer; })));
    }
    Arena own(arena.alignment());
    offsets.push_back(placeCalls(schedule, tasks, sizes, own));
    bytes = std::max(bytes, own.size());
    for (const int64_t number : schedule.getMicroBatches())
      microBatches = std::max(microBatches, number + 1);
  }
  const int64_t numbers = arena.allocate(microBatches * exec::kNumberStride);
  const int64_t base = arena.allocate(bytes);
  ranks->setAttr(exec::kNumbersAttr, builder.getDenseI64ArrayAttr({numbers, microBatches}));
  for (auto [schedule, slots] : llvm::zip_equal(schedules, offsets)) {
    int64_t* offset = slots.begin();
    for (const int64_t task : schedule.getTasks()) {
      for (const Slot& slot : tasks[task]) {
        if (slot.buffer == exec::kMicroBatchBuffer) {
          *offset = numbers + (*offset * exec::kNumberStride);
        } else if (!slot.input) {
          *offset += base;
        }
        ++offset;
      }
    }
    schedule.setSlots(ArrayRef(slots));
  }
}

int64_t slotOffset(exec::TaskOp task, int64_t buffer) {
  auto slots = task->getAttrOfType<DenseI64ArrayAttr>(exec::kSlotsAttr);
  const ArrayRef<int64_t> buffers = slots ? slots.asArrayRef() : ArrayRef<int64_t>();
  return (llvm::find(buffers, buffer) - buffers.begin() + 1) * exec::kSlotStride;
}

}  // namespace meshwright
