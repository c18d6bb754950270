// Reading whole tensors from a session.
#include <algorithm>

#include "runtime/program/roles.h"
#include "runtime/session/session.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

using program::Tensor;

absl::Status Session::checkIsState(int tensor) const {
  if (tensor >= 0 && tensor < program_.tensors_size() && isState(program_.tensors(tensor).role())) {
    return absl::OkStatus();
  }
  return invalidInput("tensor ", tensor, " is not part of the program's state");
}

absl::StatusOr<HostTensor> Session::readWhole(int index) {
  const Tensor& tensor = program_.tensors(index);
  HostTensor whole{.type = tensor.type(), .shape = globalShape(tensor)};
  const bool collects = processes_->isFirst();
  const auto allocate = [&](HostTensor& values) {
    absl::StatusOr<std::span<std::byte>> bytes = allocateTensorData(values);
    // The other processes would wait for this one.
    if (!bytes.ok() && processes_->size() > 1) abort(processes_->inThisRank(bytes.status()));
    return bytes;
  };
  std::span<std::byte> wholeBytes;
  if (collects) {
    MW_ASSIGN_OR_RETURN(wholeBytes, allocate(whole));
  }
  const std::string purpose = absl::StrCat("collecting '", tensor.name(), "'");
  const std::vector<HeldPortion> parts = distinctPortions(program_, tensor);
  for (const auto& [portion, ranks] : parts) {
    const int rank = ranks.front();
    const auto local = std::ranges::find(localRanks_, rank);
    if (!collects && local == localRanks_.end()) continue;
    TensorPiece piece{portion, {.type = tensor.type(), .shape = {portion.elements()}}};
    std::span<std::byte> bytes = wholeBytes;
    if (!collects || parts.size() > 1) {
      MW_ASSIGN_OR_RETURN(bytes, allocate(piece.values));
    }
    absl::Status status;
    if (local != localRanks_.end()) {
      status = executors_[local - localRanks_.begin()]->read(index, bytes);
    }
    if (status.ok() && processes_->size() > 1)
      status = processes_->sendToFirst(rank, bytes, purpose);
    if (!status.ok()) {
      abort(processes_->inThisRank(status));
      return status;
    }
    processes_->activity().advance();
    if (collects && parts.size() > 1) {
      copyShared(piece, allOf(wholePart(whole.shape)), whole.type, wholeBytes);
    }
  }
  return whole;
}

absl::StatusOr<HostTensor> Session::readState(int tensor) {
  MW_RETURN_IF_ERROR(checkStateIsWhole());
  MW_RETURN_IF_ERROR(checkIsState(tensor));
  return readWhole(tensor);
}

absl::StatusOr<HostTensor> Session::salvageState(int tensor) {
  if (!failure_.isSet()) return readState(tensor);
  MW_RETURN_IF_ERROR(checkIsState(tensor));
  return readWhole(tensor);
}

absl::StatusOr<TensorSet> Session::readWeights() {
  TensorSet weights;
  for (int index = 0; index < program_.tensors_size(); ++index) {
    if (!isWeight(program_.tensors(index).role())) continue;
    MW_ASSIGN_OR_RETURN(weights[program_.tensors(index).name()], readState(index));
  }
  return weights;
}

absl::StatusOr<TensorSet> Session::readOutputs() {
  MW_RETURN_IF_ERROR(failure_.status());
  if (!lastStep_)
    return absl::FailedPreconditionError("there are no outputs before the first step");
  TensorSet outputs;
  for (int index = 0; index < program_.tensors_size(); ++index) {
    if (program_.tensors(index).role() != Tensor::OUTPUT || !isWritten(index, *lastStep_)) continue;
    MW_ASSIGN_OR_RETURN(outputs[program_.tensors(index).name()], readWhole(index));
  }
  return outputs;
}

}  // namespace meshwright
