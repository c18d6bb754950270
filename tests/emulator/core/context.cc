#include "tests/emulator/core/context.h"

#include <unistd.h>

#include <cstdlib>
#include <set>
#include <utility>
#include <vector>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/settings.h"

namespace meshwright::emulator {
namespace {

struct Devices {
  pid_t process = 0;  // The one that called cuInit.
  std::vector<Context> contexts;
  std::set<const Resource*> resources;
};

thread_local const Context* current = nullptr;

Devices& devices() { return immortal<Devices>(); }

// A process that has failed may leave everything to the operating system.
void checkAtExit(int status, void* /*unused*/) {
  if (status != 0 || getpid() != devices().process) return;
  const Call call("exit");
  for (const Context& context : devices().contexts) requireNoLeaks(context.device);
}

}  // namespace

uintptr_t freshHandle() {
  static uintptr_t last = 0x1000;
  return last += 16;
}

bool initialize() {
  if (settings().gpus.empty()) return false;
  if (devices().process == 0) {
    devices().process = getpid();
    const int count = settings().gpus.size();
    for (Ordinal device = 0; device < count; ++device) devices().contexts.push_back({device});
    on_exit(checkAtExit, nullptr);
  }
  requireInitialized();
  return true;
}

void requireInitialized() {
  require(devices().process != 0, "cuInit has not succeeded yet");
  require(devices().process == getpid(), "this process was forked after cuInit, and must exec");
}

Context& contextOf(Ordinal device) {
  requireInitialized();
  require(device >= 0 && std::cmp_less(device, devices().contexts.size()), "there is no device ",
          device);
  return devices().contexts[device];
}

void setCurrentContext(const Context* context) { current = context; }

Ordinal currentDevice() {
  requireInitialized();
  require(current != nullptr, "no context is current on this thread; call cuCtxSetCurrent");
  require(current->retained > 0, "the current context, of device ", current->device,
          ", has been released");
  return current->device;
}

void requireCurrent(Ordinal owner, const char* kind) {
  require(owner == currentDevice(), "the ", kind, " belongs to device ", owner,
          ", but the current context is that of device ", currentDevice());
}

Resource::Resource(Ordinal device, std::string description)
    : device_(device), description_(std::move(description)) {
  devices().resources.insert(this);
}

Resource::~Resource() { release(); }

void Resource::release() const { devices().resources.erase(this); }

void requireNoLeaks(Ordinal device) {
  std::string leaks;
  for (const Resource* resource : devices().resources) {
    if (resource->device() == device) absl::StrAppend(&leaks, "\n  ", resource->description());
  }
  require(leaks.empty(), "leaked on device ", device, ":", leaks);
}

}  // namespace meshwright::emulator
