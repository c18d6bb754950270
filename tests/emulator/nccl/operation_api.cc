// NCCL's collectives, sends, receives and groups.
#include <nccl.h>

#include <algorithm>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/nccl/elements.h"
#include "tests/emulator/nccl/group.h"

using namespace meshwright::emulator;

namespace {

Range bufferOf(const Communicator& communicator, const void* pointer, uint64_t count,
               ncclDataType_t type) {
  if (count == 0) return {};
  const uint64_t address = addressOf(pointer);
  const uint64_t bytes = std::min(count, kDeviceBytes + 1) * elementBytes(type);
  resolve(communicator.resource.device(), address, bytes, "the call");
  require(address % elementBytes(type) == 0, "a buffer is not aligned to its elements");
  return {address, address + bytes};
}

// In place, the smaller buffer is exactly this rank's piece of the larger.
void requireApartOrInPlace(const Request& request) {
  const auto [source, destination] = std::pair(request.source, request.destination);
  if (source.end <= destination.begin || destination.end <= source.begin) return;
  const uint64_t ownPiece =
      request.communicator->rank * request.signature.count * elementBytes(request.signature.type);
  const Kind kind = request.signature.kind;
  require(source.begin + (kind == Kind::kReduceScatter ? ownPiece : 0) ==
              destination.begin + (kind == Kind::kAllGather ? ownPiece : 0),
          "the buffers overlap, but not as an operation in place");
}

ncclResult_t issue(const Signature& signature, const void* source, const void* destination,
                   int peer, ncclComm_t handle, cudaStream_t streamHandle) {
  const auto communicator = Handles<Communicator>::get(handle);
  if (communicator->error != ncclSuccess) return communicator->error;
  communicator->requireIdle();
  require(communicator->self().state == Member::State::kJoined, "the communicator is finalized");
  const auto stream = Stream::get(streamHandle);
  require(stream->device() == communicator->resource.device(), "the stream is of device ",
          stream->device(), " and the communicator of device ", communicator->resource.device());
  require(peer >= 0 && peer < communicator->size, "there is no rank ", peer, " among ",
          communicator->size);
  require(signature.reduction <= ncclMin, "reduction ", static_cast<int>(signature.reduction),
          " is not emulated");
  const Kind kind = signature.kind;
  const uint64_t whole = signature.count * communicator->size;
  Request request = {.communicator = communicator, .signature = signature, .peer = peer};
  if (kind != Kind::kReceive) {
    request.source =
        bufferOf(*communicator, source, kind == Kind::kReduceScatter ? whole : signature.count,
                 signature.type);
  }
  if (kind != Kind::kSend) {
    request.destination =
        bufferOf(*communicator, destination, kind == Kind::kAllGather ? whole : signature.count,
                 signature.type);
  }
  requireApartOrInPlace(request);
  return addToGroup(std::move(request), stream);
}

}  // namespace

ncclResult_t ncclGroupStart() {
  const Call call;
  openGroup();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Call call;
  return closeGroup();
}

ncclResult_t ncclAllReduce(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  return issue({Kind::kAllReduce, type, reduction, count}, source, destination, 0, communicator,
               stream);
}

ncclResult_t ncclAllGather(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  return issue({Kind::kAllGather, type, ncclSum, count}, source, destination, 0, communicator,
               stream);
}

ncclResult_t ncclReduceScatter(const void* source, void* destination, size_t count,
                               ncclDataType_t type, ncclRedOp_t reduction, ncclComm_t communicator,
                               cudaStream_t stream) {
  const Call call;
  return issue({Kind::kReduceScatter, type, reduction, count}, source, destination, 0, communicator,
               stream);
}

ncclResult_t ncclSend(const void* source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  return issue({Kind::kSend, type, ncclSum, count}, source, nullptr, peer, communicator, stream);
}

ncclResult_t ncclRecv(void* destination, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  return issue({Kind::kReceive, type, ncclSum, count}, nullptr, destination, peer, communicator,
               stream);
}
