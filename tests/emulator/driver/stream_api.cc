// The driver's functions for streams and events.
#include <cuda.h>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/scheduler.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/core/stream.h"

using namespace meshwright::emulator;

namespace {

CUresult query(const Clock& work) {
  requireNoCapture();
  if (!hasEnded(work)) return CUDA_ERROR_NOT_READY;
  hostLearns(work);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuStreamCreateWithPriority(CUstream* result, unsigned flags, int /*priority*/) {
  const Call call;
  require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags ", flags);
  Handles<Stream>::add(result, std::make_shared<Stream>(currentDevice()));
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
  const Call call;
  const auto stream = Handles<Stream>::remove(handle);
  require(!stream->isCapturing(), "the stream is being captured");
  stream->resource().release();
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
  const Call call;
  return query(Stream::get(handle)->work());
}

CUresult cuStreamSynchronize(CUstream handle) {
  const Call call;
  requireNoCapture();
  const Clock work = Stream::get(handle)->work();
  awaitWork(work);
  hostLearns(work);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  const Call call;
  require(flags == CU_EVENT_WAIT_DEFAULT, "flags ", flags, " are not emulated");
  Stream::get(stream)->wait(*Handles<Event>::get(event));
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* result, unsigned flags) {
  const Call call;
  require((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0, "flags ", flags,
          " are not emulated");
  Handles<Event>::add(result, std::make_shared<Event>(currentDevice()));
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  const Call call;
  Handles<Event>::remove(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const Call call;
  Stream::get(stream)->record(*Handles<Event>::get(event));
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
  const Call call;
  const auto event = Handles<Event>::get(handle);
  require(!event->capture, "the event was last recorded in a capture");
  const CUresult result = query(Clock(event->work));
  const bool isExposed = settings().gpus[event->resource.device()] == kFaultyGpu;
  if (result != CUDA_SUCCESS || !isExposed || !strikes(Fault::kDeviceError)) return result;
  return CUDA_ERROR_ECC_UNCORRECTABLE;
}
