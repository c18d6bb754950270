// Streams, events and stream capture.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tests/emulator/core/clock.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/scheduler.h"

namespace meshwright::emulator {

// Captured work. Its lanes are its own, numbered from 0: one for each stream that took part.
struct Recording {
  struct Node {
    Work work;
    Lane lane;
    Clock predecessors;
  };

  std::vector<Node> nodes;
  std::vector<std::string> laneNames;
};

struct Capture {
  enum class Mode { kGlobal, kThreadLocal, kRelaxed };

  Mode mode = Mode::kGlobal;
  std::thread::id thread = std::this_thread::get_id();
  bool isOpen = true;
  // By the fault. It then passes as joined, so that the fault always shows as a race.
  bool hasLostWaits = false;
  Recording recording;
};

struct Event {
  static constexpr const char* kKind = "event";

  explicit Event(Ordinal device) : resource(device, "an event") {}

  Resource resource;
  Clock work;
  std::shared_ptr<Capture> capture;  // If set, `work` is in its lanes.
};

class Stream {
 public:
  static constexpr const char* kKind = "stream";

  // The stream behind a handle. The default stream is refused.
  static std::shared_ptr<Stream> get(const void* handle);
  // The same, for calls that need the stream's context to be current.
  static std::shared_ptr<Stream> current(const void* handle);

  explicit Stream(Ordinal device);

  const Resource& resource() const { return resource_; }
  Ordinal device() const { return resource_.device(); }
  bool isCapturing() const { return capture_ && capture_->isOpen; }
  // All that is sure to have been queued.
  Clock work() const;

  void enqueue(const Work& work);
  void record(Event& event);
  void wait(const Event& event);

  void beginCapture(Capture::Mode mode);
  // Nothing if the work of another stream was not joined back.
  std::optional<Recording> endCapture();
  // Queues a recording behind `previous`, which is its last launch on the same `lanes`. Returns
  // this launch.
  Clock launch(const Recording& recording, const std::vector<Lane>& lanes, const Clock& previous);

  // For a non-blocking NCCL call. While the result lives, the work may not have reached the stream:
  // the host cannot wait for it, and must queue nothing else.
  std::shared_ptr<void> enqueueSoon(const Work& work);

 private:
  bool isHeld() const { return hold_.use_count() > 1; }
  void requireFree() const;
  void join(std::shared_ptr<Capture> capture);

  Lane lane_ = newLane();
  Resource resource_;
  Clock work_;
  Clock workBeforeHold_;
  std::shared_ptr<void> hold_ = std::make_shared<char>();
  std::shared_ptr<Capture> capture_;
  Lane capturedLane_ = 0;
  Clock capturedWork_;
};

// For calls that a capture cannot record, such as allocation and synchronization.
void requireNoCapture();

}  // namespace meshwright::emulator
