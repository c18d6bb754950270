// The driver's functions for versions, errors, devices and contexts.
#include <cuda.h>

#include <cstdio>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/scheduler.h"
#include "tests/emulator/core/settings.h"

using namespace meshwright::emulator;

namespace {

constexpr int kOldDriverVersion = 11040;

struct ErrorText {
  CUresult error;
  const char* name;
  const char* meaning;
};

// Only these are ever returned: any other error ends the process.
constexpr ErrorText kErrors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {CUDA_ERROR_ECC_UNCORRECTABLE, "CUDA_ERROR_ECC_UNCORRECTABLE",
     "uncorrectable ECC error encountered"},
    {CUDA_ERROR_INVALID_PTX, "CUDA_ERROR_INVALID_PTX", "the PTX does not compile"},
    {CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
     "the PTX is newer than the driver"},
    {CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {CUDA_ERROR_NOT_READY, "CUDA_ERROR_NOT_READY", "device not ready"},
    {CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED",
     "a captured stream has work that was not joined back"},
};

CUresult describe(CUresult error, const char* ErrorText::* part, const char*& result) {
  result = nullptr;
  for (const ErrorText& text : kErrors) {
    if (text.error == error) result = text.*part;
  }
  return result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Those of an A100.
int attributeValue(CUdevice_attribute attribute, Ordinal device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 8;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 108;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return settings().gpus[device];
    default:
      violation("attribute ", static_cast<int>(attribute), " is not emulated");
  }
}

}  // namespace

CUresult cuDriverGetVersion(int* version) {
  const Call call;
  output(version) = strikes(Fault::kOldDriver) ? kOldDriverVersion : CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  const Call call;
  require(flags == 0, "the flags must be 0");
  return initialize() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return describe(error, &ErrorText::name, output(name));
}

CUresult cuGetErrorString(CUresult error, const char** meaning) {
  return describe(error, &ErrorText::meaning, output(meaning));
}

CUresult cuDeviceGetCount(int* count) {
  const Call call;
  requireInitialized();
  output(count) = settings().gpus.size();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  const Call call;
  requireInitialized();
  if (ordinal < 0 || std::cmp_greater_equal(ordinal, settings().gpus.size())) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  output(device) = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  const Call call;
  contextOf(device);
  require(name != nullptr && length > 0, "there is no room for the name");
  std::snprintf(name, length, "Emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const Call call;
  output(value) = attributeValue(attribute, contextOf(device).device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* result, CUdevice device) {
  const Call call;
  Context& context = contextOf(device);
  ++context.retained;
  output(result) = reinterpret_cast<CUcontext>(&context);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  const Call call;
  Context& context = contextOf(device);
  require(context.retained > 0, "the context of device ", device, " is not retained");
  if (--context.retained > 0) return CUDA_SUCCESS;
  requireNoLeaks(device);
  const Clock work = workOf(device);
  awaitWork(work);
  hostLearns(work);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  const Call call;
  requireInitialized();
  const Context* found = nullptr;
  for (Ordinal device = 0; std::cmp_less(device, settings().gpus.size()); ++device) {
    if (handle == reinterpret_cast<CUcontext>(&contextOf(device))) found = &contextOf(device);
  }
  require(!handle || (found && found->retained > 0), "the context is released, or never existed");
  setCurrentContext(found);
  return CUDA_SUCCESS;
}
