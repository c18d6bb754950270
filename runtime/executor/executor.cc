#include "runtime/executor/executor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/program/data_type.h"
#include "runtime/program/direct_input.h"
#include "runtime/program/initial_values.h"
#include "runtime/program/instruction.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// State moves in parts of this size, which bounds the memory that a GPU pins for it.
constexpr int64_t kTransferBytes = 16 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> Executor::create(const RankContext& context,
                                                           Timing timing) {
  std::unique_ptr<Executor> executor(new Executor(context, timing));
  MW_RETURN_IF_ERROR(executor->load());
  return executor;
}

absl::Status Executor::load() {
  const program::RankClass& rankClass = context_.rankClass;
  MW_ASSIGN_OR_RETURN(operations_, prepareTasks(context_));
  MW_ASSIGN_OR_RETURN(arena_, context_.device.allocateArena(rankClass.arena_bytes()));
  MW_ASSIGN_OR_RETURN(train_, Sequence::resolve(context_, rankClass.train(), operations_, arena_));
  MW_ASSIGN_OR_RETURN(eval_, Sequence::resolve(context_, rankClass.eval(), operations_, arena_));
  placeTensors();
  findDirectReaders();
  metricValues_.resize(metricTensors_.size());
  // A timed step is over once it is queued, so queueing a second would delay the first's report.
  readbacks_.resize(timing_.isOn() ? 1 : context_.device.stepsInFlight());
  for (Readback& readback : readbacks_) {
    readback.metrics.resize(metricTensors_.size());
    readback.indexChecks.resize(rankClass.index_checks_size());
  }
  if (timing_.trace) traceEvents_.reserve(kMostTraceEvents);
  return uploadConstants();
}

void Executor::placeTensors() {
  const program::Program& program = context_.program;
  addresses_.resize(program.tensors_size());
  for (const program::RankClass::Placement& placement : context_.rankClass.placements()) {
    const program::Tensor& tensor = program.tensors(placement.tensor());
    const program::Mesh& mesh = program.meshes(tensor.mesh());
    const auto coordinates = meshCoordinates(mesh, rank());
    if (!coordinates) continue;
    addresses_[placement.tensor()] = arena_ + placement.offset();
    if (tensor.has_flat()) {
      const int64_t elements = partElements(heldPart(program, tensor, rank()));
      addresses_[placement.tensor()] +=
          flatPlace(mesh, tensor.flat(), *coordinates, elements).offset * byteWidth(tensor.type());
    }
    if (tensor.role() == program::Tensor::METRIC && mesh.ranks(0) == rank()) {
      metricTensors_.push_back(placement.tensor());
    } else if (tensor.role() == program::Tensor::INPUT) {
      addInput(placement.tensor());
    }
  }
}

void Executor::addInput(int index) {
  const program::Tensor& tensor = context_.program.tensors(index);
  const TensorPart part = heldPart(context_.program, tensor, rank());
  const size_t width = byteWidth(tensor.type());
  Input whole{index, addresses_[index], partElements(part) * width};
  forEachSharedRun(wholePart(tensor.shape()), part,
                   [&](const ElementRun& run) { whole.runs.push_back(run); });
  const auto isShort = [&](const ElementRun& run) { return run.count * width < kLeastDirectBytes; };
  if (!context_.device.readsHostMemory() || whole.runs.empty() ||
      whole.runs.size() > kMostDirectRuns || std::ranges::any_of(whole.runs, isShort)) {
    inputs_.push_back(std::move(whole));
    return;
  }
  // A rank's rows of each micro-batch lie apart, and each run may be read where it is.
  for (const auto [source, destination, count] : whole.runs) {
    inputs_.push_back(
        {index, whole.address + (destination * width), count * width, {{source, 0, count}}});
  }
}

void Executor::findDirectReaders() {
  if (!context_.device.readsHostMemory()) return;
  for (Input& input : inputs_) {
    if (input.bytes < kLeastDirectBytes || input.runs.size() != 1) continue;
    DeviceAddress own = addresses_[input.tensor];
    const std::span memory(input.address, input.bytes);
    const auto isAlias = [&](DeviceAddress other) {
      return other >= own && other < memory.data() + memory.size();
    };
    if (std::ranges::count_if(addresses_, isAlias) > 1) continue;
    input.readers = {train_.readersOf(memory), eval_.readersOf(memory)};
  }
}

absl::Status Executor::uploadConstants() {
  const auto& ranks = context_.rankClass.ranks();
  const int member = static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
  for (const program::RankClass::Constant& constant : context_.rankClass.constants()) {
    const std::string& data = constant.data(constant.data_size() == 1 ? 0 : member);
    MW_RETURN_IF_ERROR(context_.device.upload(
        arena_ + constant.offset(), data.size(),
        [&](std::span<std::byte> bytes) { std::memcpy(bytes.data(), data.data(), data.size()); }));
  }
  return absl::OkStatus();
}

Portion Executor::portionOf(int tensor) const {
  return heldPortion(context_.program, context_.program.tensors(tensor), rank());
}

absl::Status Executor::fill(int tensor,
                            absl::FunctionRef<void(const Portion&, std::span<std::byte>)> produce) {
  const Portion held = portionOf(tensor);
  const int64_t width = byteWidth(context_.program.tensors(tensor).type());
  for (int64_t first = 0; first < held.elements(); first += kTransferBytes / width) {
    const Portion chunk = held.slice(first, kTransferBytes / width);
    if (stagedBytes_ >= kTransferBytes) MW_RETURN_IF_ERROR(drain());
    stagedBytes_ += chunk.elements() * width;
    activity().advance();
    MW_RETURN_IF_ERROR(
        context_.device.upload(addresses_[tensor] + (first * width), chunk.elements() * width,
                               [&](std::span<std::byte> bytes) { produce(chunk, bytes); }));
  }
  return absl::OkStatus();
}

absl::Status Executor::write(int tensor, std::span<const TensorPiece> pieces) {
  const program::DataType type = context_.program.tensors(tensor).type();
  return fill(tensor, [&](const Portion& chunk, std::span<std::byte> bytes) {
    for (const TensorPiece& piece : pieces) copyShared(piece, chunk, type, bytes);
  });
}

absl::Status Executor::generate(int tensor, const program::Tensor& described) {
  return fill(tensor, [&](const Portion& chunk, std::span<std::byte> bytes) {
    generateInitialValues(described, chunk, context_.program.tensors(tensor).type(), bytes);
  });
}

absl::Status Executor::read(int tensor, std::span<std::byte> destination, int64_t first) {
  DeviceAddress source =
      addresses_[tensor] + (first * byteWidth(context_.program.tensors(tensor).type()));
  for (int64_t done = 0; done < std::ssize(destination); done += kTransferBytes) {
    const int64_t bytes = std::min(kTransferBytes, std::ssize(destination) - done);
    MW_RETURN_IF_ERROR(context_.device.download(source + done, destination.subspan(done, bytes)));
    MW_RETURN_IF_ERROR(drain());
    activity().advance();
  }
  return absl::OkStatus();
}

void Executor::discard(int tensor) {
  if (context_.program.target().kind() == program::Target::CUDA) return;
  const auto page = static_cast<int64_t>(sysconf(_SC_PAGESIZE));
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(addresses_[tensor]) % page);
  const int64_t bytes =
      (portionOf(tensor).elements() * byteWidth(context_.program.tensors(tensor).type())) - before;
  if (bytes >= page) madvise(addresses_[tensor] + before, bytes - (bytes % page), MADV_DONTNEED);
}

absl::Status Executor::enqueueStep(StepKind kind, const Dataset& data, int64_t position) {
  const bool trains = kind == StepKind::kTrain && context_.rankClass.has_train();
  if (timing_.isOn()) {
    MW_RETURN_IF_ERROR(runTimed(trains, data, position));
  } else {
    MW_RETURN_IF_ERROR(provideInputs(trains, data, position));
    MW_RETURN_IF_ERROR(context_.device.enqueueSequence(
        trains ? 0 : 1, [&] { return (trains ? train_ : eval_).enqueue(cursor_); }));
  }
  cursor_.moveTo(nullptr);
  return enqueueReadback(readbacks_[stepsQueued_++ % readbacks_.size()]);
}

absl::Status Executor::runTimed(bool trains, const Dataset& data, int64_t position) {
  StepTimes& times = stepTimes_;
  if (!times.isWarm || times.trains != trains) {
    times = {.isWarm = times.steps > 0 && times.trains == trains, .trains = trains};
  }
  ++times.steps;
  using Seconds = std::chrono::duration<double>;
  const Clock::time_point begin = Clock::now();
  MW_RETURN_IF_ERROR(provideInputs(trains, data, position));
  MW_RETURN_IF_ERROR(drain());
  times.inputSeconds += Seconds(Clock::now() - begin).count();
  size_t next = 0;
  const auto record = [&](const TraceEvent& event) {
    if (timing_.trace && traceEvents_.size() < kMostTraceEvents) traceEvents_.push_back(event);
    if (next == times.instructionSeconds.size()) times.instructionSeconds.push_back(0);
    times.instructionSeconds[next++] += Seconds(event.end - event.begin).count();
  };
  return (trains ? train_ : eval_).enqueueTimed(cursor_, [&] { return drain(); }, record);
}

absl::Status Executor::provideInputs(bool trains, const Dataset& data, int64_t position) {
  for (const Input& input : inputs_) {
    cursor_.enter(StepCursor::Phase::kReading);
    if (const auto& readers = input.readers[trains ? 0 : 1]) {
      const std::byte* stored = data.find(input.tensor, position, input.runs.front());
      (trains ? train_ : eval_).redirect(*readers, stored ? stored : input.address);
      if (stored != nullptr) continue;
    }
    absl::Status read;
    MW_RETURN_IF_ERROR(
        context_.device.upload(input.address, input.bytes, [&](std::span<std::byte> bytes) {
          read = data.read(input.tensor, position, input.runs, bytes.data());
        }));
    MW_RETURN_IF_ERROR(read);
  }
  cursor_.enter(StepCursor::Phase::kRunning);
  return absl::OkStatus();
}

absl::Status Executor::enqueueReadback(Readback& readback) {
  Device& device = context_.device;
  for (size_t index = 0; int tensor : metricTensors_) {
    const int64_t width = byteWidth(context_.program.tensors(tensor).type());
    MW_RETURN_IF_ERROR(
        device.download(addresses_[tensor], std::span(readback.metrics[index++]).first(width)));
  }
  for (size_t index = 0; const auto& check : context_.rankClass.index_checks()) {
    MW_RETURN_IF_ERROR(device.download(
        arena_ + check.offset(), std::as_writable_bytes(std::span(readback.indexChecks[index++]))));
  }
  MW_ASSIGN_OR_RETURN(readback.fence, device.enqueueFence());
  return absl::OkStatus();
}

absl::StatusOr<Executor::Outcome> Executor::finishStep() {
  const Readback& readback = readbacks_[stepsFinished_++ % readbacks_.size()];
  cursor_.enter(StepCursor::Phase::kRunning);
  MW_RETURN_IF_ERROR(await(readback.fence));
  cursor_.enter(StepCursor::Phase::kReporting);
  for (size_t index = 0; index < metricTensors_.size(); ++index) {
    copyRun({.count = 1}, context_.program.tensors(metricTensors_[index]).type(),
            readback.metrics[index].data(), program::F64,
            reinterpret_cast<std::byte*>(&metricValues_[index]));
  }
  return Outcome{metricValues_, findIndexError(readback)};
}

absl::Status Executor::findIndexError(const Readback& readback) const {
  for (size_t index = 0; const auto& check : context_.rankClass.index_checks()) {
    const auto [failed, value] = readback.indexChecks[index++];
    if (failed == 0) continue;
    const std::vector<std::string> inputs(check.inputs().begin(), check.inputs().end());
    const std::string origin =
        inputs.empty()
            ? ""
            : absl::StrCat(" from the input", inputs.size() > 1 ? "s " : " ", formatNames(inputs));
    return absl::OutOfRangeError(
        absl::StrCat("the index ", value, origin, " is out of range for ", check.subject(),
                     atLocation(context_.program, check.location()), "; correct the ",
                     inputs.empty() ? "model" : "data",
                     " so that each index is at least 0 and less than ", check.bound()));
  }
  return absl::OkStatus();
}

absl::Status Executor::await(Device::Fence fence) {
  return context_.device.await(fence, [&] { return context_.communicator.poll(); });
}

absl::Status Executor::drain() {
  stagedBytes_ = 0;
  MW_ASSIGN_OR_RETURN(const Device::Fence fence, context_.device.enqueueFence());
  return await(fence);
}

}  // namespace meshwright
