// Devices, each with its primary context, and what must be released before one goes.
#pragma once

#include <string>

namespace meshwright::emulator {

// The device's number among those that this process sees.
using Ordinal = int;

struct Context {
  Ordinal device = 0;
  int retained = 0;
};

// Says whether there is any device.
bool initialize();
void requireInitialized();

Context& contextOf(Ordinal device);
// For the calling thread. May be null.
void setCurrentContext(const Context* context);
// The device of the current context, which there must be.
Ordinal currentDevice();
void requireCurrent(Ordinal owner, const char* kind);

// Counts as a leak if it still exists when its context is released for the last time, or when the
// process ends with status 0.
class Resource {
 public:
  Resource(Ordinal device, std::string description);
  ~Resource();
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  Ordinal device() const { return device_; }
  const std::string& description() const { return description_; }
  // The program has destroyed it, although queued work may still refer to it.
  void release() const;

 private:
  Ordinal device_;
  std::string description_;
};

void requireNoLeaks(Ordinal device);

}  // namespace meshwright::emulator
