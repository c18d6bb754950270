#include "runtime/cuda/nccl_collective.h"

#include <algorithm>
#include <utility>

#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

using program::Start;

ncclDataType_t ncclType(const Collective& collective) {
  if (const int64_t key = keyWidth(collective.type, collective.reduction)) {
    return key == 4 ? ncclInt32 : ncclInt64;
  }
  switch (collective.type) {
    case program::I8:
      return ncclInt8;
    case program::I32:
      return ncclInt32;
    case program::I64:
      return ncclInt64;
    case program::F16:
      return ncclFloat16;
    case program::BF16:
      return ncclBfloat16;
    case program::F32:
      return ncclFloat32;
    case program::F64:
      return ncclFloat64;
    default:
      return ncclUint8;
  }
}

ncclRedOp_t ncclOperation(const Collective& collective) {
  switch (collective.reduction) {
    case Start::MAX:
      return ncclMax;
    case Start::MIN:
      return ncclMin;
    case Start::PROD:
      return ncclProd;
    default:
      return collective.type == program::BOOL ? ncclMax : ncclSum;
  }
}

}  // namespace

bool reduces(const Collective& collective) {
  return collective.kind == Start::ALL_REDUCE || collective.kind == Start::REDUCE_SCATTER;
}

bool usesWorld(const Collective& collective) { return collective.kind == Start::SEND_RECV; }

NcclCollective::NcclCollective(const Collective& collective, int member,
                               std::optional<KeyCodec> codec)
    : collective_(collective),
      member_(member),
      codec_(codec),
      width_(byteWidth(collective.type)),
      reducedWidth_(codec ? keyWidth(collective.type, collective.reduction) : width_),
      longest_(collective.counts.empty() ? 0 : std::ranges::max(collective.counts)),
      even_(std::ranges::count(collective.counts, longest_) == std::ssize(collective.counts)),
      staged_(reduces(collective) && (codec || !even_)) {
  if (collective.kind == Start::SEND_RECV) {
    pickOwnPieces();
  } else if (collective.kind == Start::ALL_TO_ALL ||
             (collective.kind == Start::ALL_GATHER && !even_)) {
    cutIntoPieces();
  }
}

void NcclCollective::cutIntoPieces() {
  const size_t members = collective_.members.size();
  const bool gathers = collective_.kind == Start::ALL_GATHER;
  const auto bytes = [&](size_t from, size_t to) -> size_t {
    return collective_.counts[gathers ? from : from * members + to] * width_;
  };
  DeviceAddress source = collective_.source;
  DeviceAddress destination = collective_.destination;
  for (size_t peer = 0; peer < members; ++peer) {
    sent_.push_back({source, bytes(member_, peer)});
    received_.push_back({destination, bytes(peer, member_)});
    if (!gathers) source += sent_.back().bytes;
    destination += received_.back().bytes;
  }
}

void NcclCollective::pickOwnPieces() {
  sent_.resize(collective_.members.size());
  received_.resize(collective_.members.size());
  for (const program::Piece& piece : collective_.pieces) {
    const size_t bytes = piece.count() * width_;
    if (std::cmp_equal(piece.sender(), member_)) {
      sent_[piece.receiver()] = {collective_.source + piece.source_offset() * width_, bytes};
    }
    if (std::cmp_equal(piece.receiver(), member_)) {
      received_[piece.sender()] = {collective_.destination + piece.destination_offset() * width_,
                                   bytes};
    }
  }
}

size_t NcclCollective::scratchBytes() const {
  return staged_ ? collective_.counts.size() * longest_ * reducedWidth_ : 0;
}

DeviceAddress NcclCollective::slot(DeviceAddress scratch, size_t index) const {
  return scratch + index * longest_ * reducedWidth_;
}

absl::Status NcclCollective::enqueueBefore(DeviceAddress scratch, CUstream stream) const {
  if (!sent_.empty()) {
    return enqueueCopy(sent_[member_].address, received_[member_].address, sent_[member_].bytes,
                       stream);
  }
  if (!staged_) return absl::OkStatus();
  // The padding keeps whatever it holds, since nothing reads its result.
  DeviceAddress piece = collective_.source;
  for (size_t index = 0; int64_t count : collective_.counts) {
    DeviceAddress padded = slot(scratch, index++);
    MW_RETURN_IF_ERROR(codec_ ? codec_->encode.enqueue(piece, padded, count, stream)
                              : enqueueCopy(piece, padded, count * width_, stream));
    piece += count * width_;
  }
  return absl::OkStatus();
}

absl::Status NcclCollective::callNccl(DeviceAddress scratch, ncclComm_t comm,
                                      CUstream stream) const {
  if (reduces(collective_)) return reduce(scratch, comm, stream);
  if (!sent_.empty()) return sendAndReceive(comm, stream);
  return MW_NCCL_CALL(ncclAllGather, collective_.source, collective_.destination, longest_ * width_,
                      ncclUint8, comm, stream);
}

absl::Status NcclCollective::reduce(DeviceAddress scratch, ncclComm_t comm, CUstream stream) const {
  DeviceAddress source = staged_ ? scratch : collective_.source;
  DeviceAddress destination = staged_ ? slot(scratch, ownIndex()) : collective_.destination;
  const ncclDataType_t type = ncclType(collective_);
  const ncclRedOp_t operation = ncclOperation(collective_);
  if (collective_.kind == Start::ALL_REDUCE) {
    return MW_NCCL_CALL(ncclAllReduce, source, destination, longest_, type, operation, comm,
                        stream);
  }
  return MW_NCCL_CALL(ncclReduceScatter, source, destination, longest_, type, operation, comm,
                      stream);
}

absl::Status NcclCollective::sendAndReceive(ncclComm_t comm, CUstream stream) const {
  for (size_t peer = 0; peer < sent_.size(); ++peer) {
    if (peer == member_) continue;
    const int rank = usesWorld(collective_) ? collective_.members[peer] : static_cast<int>(peer);
    if (auto [address, bytes] = sent_[peer]; bytes > 0) {
      MW_RETURN_IF_ERROR(MW_NCCL_CALL(ncclSend, address, bytes, ncclUint8, rank, comm, stream));
    }
    if (auto [address, bytes] = received_[peer]; bytes > 0) {
      MW_RETURN_IF_ERROR(MW_NCCL_CALL(ncclRecv, address, bytes, ncclUint8, rank, comm, stream));
    }
  }
  return absl::OkStatus();
}

absl::Status NcclCollective::enqueueAfter(DeviceAddress scratch, CUstream stream) const {
  if (!staged_) return absl::OkStatus();
  DeviceAddress result = slot(scratch, ownIndex());
  const int64_t count = collective_.counts[ownIndex()];
  return codec_ ? codec_->decode.enqueue(result, collective_.destination, count, stream)
                : enqueueCopy(result, collective_.destination, count * width_, stream);
}

}  // namespace meshwright::cuda
