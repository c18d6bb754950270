#include "tests/emulator/core/stream.h"

#include <set>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/settings.h"

namespace meshwright::emulator {
namespace {

std::set<const Capture*>& openCaptures() { return immortal<std::set<const Capture*>>(); }

}  // namespace

std::shared_ptr<Stream> Stream::get(const void* handle) {
  require(handle != nullptr, "the default stream is not emulated; use a stream of your own");
  return Handles<Stream>::get(handle);
}

std::shared_ptr<Stream> Stream::current(const void* handle) {
  std::shared_ptr<Stream> stream = get(handle);
  requireCurrent(stream->device(), kKind);
  return stream;
}

Stream::Stream(Ordinal device) : resource_(device, absl::StrCat("stream ", lane_)) {}

Clock Stream::work() const {
  require(!isCapturing(), resource_.description(), " is being captured");
  return isHeld() ? workBeforeHold_ : work_;
}

void Stream::enqueue(const Work& work) {
  requireFree();
  if (!isCapturing()) {
    work_ = submit(device(), lane_, work, resource_.description(), work_);
    return;
  }
  capture_->recording.nodes.push_back({work, capturedLane_, capturedWork_});
  capturedWork_.raise(capturedLane_, capturedWork_.at(capturedLane_) + 1);
}

std::shared_ptr<void> Stream::enqueueSoon(const Work& work) {
  workBeforeHold_ = work_;
  enqueue(work);
  return hold_;
}

void Stream::record(Event& event) {
  requireFree();
  require(event.resource.device() == device(), "the event is of device ", event.resource.device(),
          " and the stream of device ", device());
  event.capture = isCapturing() ? capture_ : nullptr;
  event.work = isCapturing() ? capturedWork_ : work_;
}

void Stream::wait(const Event& event) {
  requireFree();
  if (event.capture) {
    require(event.capture->isOpen, "the event was last recorded in a capture that has ended");
    if (!isCapturing()) join(event.capture);
    require(capture_ == event.capture, "the event and the stream are in different captures");
  } else {
    require(!isCapturing() || event.work.ticks().empty(),
            "a stream that is being captured waits for an event from outside the capture");
  }
  if (!strikes(Fault::kDropEventWait)) {
    (isCapturing() ? capturedWork_ : work_).merge(event.work);
  } else if (isCapturing()) {
    capture_->hasLostWaits = true;
  }
}

void Stream::beginCapture(Capture::Mode mode) {
  requireFree();
  require(!isCapturing(), resource_.description(), " is already being captured");
  join(std::make_shared<Capture>(mode));
  openCaptures().insert(capture_.get());
}

std::optional<Recording> Stream::endCapture() {
  requireFree();
  require(isCapturing() && capturedLane_ == 0, "no capture began on ", resource_.description());
  require(
      capture_->mode == Capture::Mode::kRelaxed || capture_->thread == std::this_thread::get_id(),
      "the capture began on another thread");
  capture_->isOpen = false;
  openCaptures().erase(capture_.get());
  Recording recording = std::move(capture_->recording);
  if (capture_->hasLostWaits) return recording;
  for (const Recording::Node& node : recording.nodes) {
    if (capturedWork_.at(node.lane) <= node.predecessors.at(node.lane)) return std::nullopt;
  }
  return recording;
}

Clock Stream::launch(const Recording& recording, const std::vector<Lane>& lanes,
                     const Clock& previous) {
  requireFree();
  work_.merge(previous);
  const Clock start = work();
  for (const Recording::Node& node : recording.nodes) {
    Clock after = start;
    for (const auto& [lane, tick] : node.predecessors.ticks()) {
      after.raise(lanes[lane], start.at(lanes[lane]) + tick);
    }
    const std::string place = absl::StrCat(recording.laneNames[node.lane], " in a graph");
    work_.merge(submit(device(), lanes[node.lane], node.work, place, std::move(after)));
  }
  return work_;
}

void Stream::requireFree() const {
  require(!isHeld(), resource_.description(), " is used while an NCCL call on it is in progress; ",
          "poll ncclCommGetAsyncError until it gives ncclSuccess");
}

void Stream::join(std::shared_ptr<Capture> capture) {
  capture_ = std::move(capture);
  capturedLane_ = capture_->recording.laneNames.size();
  capturedWork_ = {};
  capture_->recording.laneNames.push_back(resource_.description());
}

void requireNoCapture() {
  for (const Capture* capture : openCaptures()) {
    if (capture->thread == std::this_thread::get_id()) {
      require(capture->mode == Capture::Mode::kRelaxed,
              "this call is forbidden while the thread captures a stream");
    } else {
      require(capture->mode != Capture::Mode::kGlobal,
              "this call is forbidden while any thread captures a stream in global mode");
    }
  }
}

}  // namespace meshwright::emulator
