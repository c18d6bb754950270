// Setting a session's state, and reading whole tensors from it.
#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/initial_values.h"
#include "runtime/program/roles.h"
#include "runtime/session/session.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using program::Tensor;

absl::StatusOr<std::vector<TensorPiece>> asOnePiece(const Tensor& tensor, const HostTensor& value) {
  if (!std::ranges::equal(value.shape, tensor.shape())) {
    return invalidInput("'", tensor.name(), "' has the shape ", formatShape(value.shape),
                        ", and the program needs ", formatShape(tensor.shape()),
                        "; use the weights of the model that was compiled");
  }
  if (std::ranges::count(value.shape, 0) > 0) return std::vector<TensorPiece>();
  return std::vector<TensorPiece>{{wholePart(value.shape), value}};
}

absl::Status checkPieces(const Tensor& tensor, std::span<const TensorPiece> pieces) {
  std::vector<TensorPart> parts;
  for (const TensorPiece& piece : pieces) parts.push_back(piece.part);
  if (!partsTile(parts, tensor.shape())) {
    return invalidInput("the pieces of '", tensor.name(), "' do not make up its shape ",
                        formatShape(tensor.shape()));
  }
  for (const TensorPiece& piece : pieces) {
    if (!convertsExactly(piece.values.type, tensor.type())) {
      return invalidInput("'", tensor.name(), "' is ", elementTypeName(piece.values),
                          ", and the program needs ", dataTypeName(tensor.type()),
                          "; convert it to ", dataTypeName(tensor.type()));
    }
    if (piece.values.shape != partShape(piece.part)) {
      return invalidInput("a piece of '", tensor.name(), "' has the shape ",
                          formatShape(piece.values.shape), " for a part of ",
                          formatShape(partShape(piece.part)));
    }
    MW_RETURN_IF_ERROR(checkDataSize(tensor.name(), piece.values));
  }
  return absl::OkStatus();
}

absl::Status checkIsState(const program::Program& program, int tensor) {
  if (tensor >= 0 && tensor < program.tensors_size() && isState(program.tensors(tensor).role())) {
    return absl::OkStatus();
  }
  return invalidInput("tensor ", tensor, " is not part of the program's state");
}

absl::Status missingWeights(std::span<const std::string> missing,
                            std::span<const std::string> unused) {
  const std::vector<std::string> similar = similarNames(missing.front(), unused);
  const std::span<const std::string> shown = similar.empty() ? unused : similar;
  return invalidInput("the parameter", missing.size() > 1 ? "s " : " ", formatNames(missing),
                      missing.size() > 1 ? " are" : " is", " missing",
                      shown.empty() ? "" : ", and nothing uses " + formatNames(shown),
                      "; store every parameter under its name in the model");
}

}  // namespace

absl::Status Session::initializeState(const TensorSet& stored) {
  StatePieces state;
  for (int index = 0; index < program_.tensors_size(); ++index) {
    const Tensor& tensor = program_.tensors(index);
    if (!isState(tensor.role()) || tensor.initializer() == Tensor::ZEROS || isGenerated(tensor)) {
      continue;
    }
    if (tensor.initializer() == Tensor::NONE) {
      unsetState_.push_back(index);
    } else if (const auto value = stored.find(tensor.name()); value != stored.end()) {
      MW_ASSIGN_OR_RETURN(state[index], asOnePiece(tensor, value->second));
    } else {
      return invalidInput("the program lacks the stored value of '", tensor.name(),
                          "'; compile it again");
    }
  }
  return setState(state);
}

absl::StatusOr<std::vector<std::string>> Session::setWeights(const TensorSet& weights) {
  StatePieces state;
  TensorSet unused = weights;
  std::vector<std::string> missing;
  for (int index = 0; index < program_.tensors_size(); ++index) {
    const Tensor& tensor = program_.tensors(index);
    if (!isWeight(tensor.role())) continue;
    if (unused.erase(tensor.name()) > 0) {
      MW_ASSIGN_OR_RETURN(state[index], asOnePiece(tensor, weights.at(tensor.name())));
    } else if (tensor.role() == Tensor::PARAMETER) {
      missing.push_back(tensor.name());
    }
  }
  if (!missing.empty()) return missingWeights(missing, tensorNames(unused));
  MW_RETURN_IF_ERROR(setState(state));
  return tensorNames(unused);
}

absl::Status Session::setState(const StatePieces& state) {
  for (const auto& [tensor, pieces] : state) {
    MW_RETURN_IF_ERROR(checkIsState(program_, tensor));
    MW_RETURN_IF_ERROR(checkPieces(program_.tensors(tensor), pieces));
  }
  std::erase_if(unsetState_, [&](int tensor) { return state.contains(tensor); });
  return onEveryRank([&](Executor& executor) -> absl::Status {
    for (const auto& [tensor, pieces] : state) MW_RETURN_IF_ERROR(executor.write(tensor, pieces));
    return absl::OkStatus();
  });
}

absl::Status Session::checkStateIsWhole() const {
  if (failure_.isSet() || unsetState_.empty()) return failure_.status();
  std::vector<std::string> names;
  names.reserve(unsetState_.size());
  for (int tensor : unsetState_) names.push_back(program_.tensors(tensor).name());
  return absl::FailedPreconditionError(
      absl::StrCat("the program stores no value for ", formatNames(names),
                   "; load weights or a checkpoint first (dist-run --load)"));
}

absl::StatusOr<HostTensor> Session::readWhole(int index) {
  const Tensor& tensor = program_.tensors(index);
  HostTensor whole{.type = tensor.type(), .shape = globalShape(tensor)};
  const bool collects = processes_->isFirst();
  std::span<std::byte> wholeBytes;
  if (collects) {
    MW_ASSIGN_OR_RETURN(wholeBytes, allocateTensorData(whole));
  }
  const std::string purpose = absl::StrCat("collecting '", tensor.name(), "'");
  const std::vector<OwnedPart> parts = distinctParts(program_, tensor);
  for (const auto& [part, rank] : parts) {
    const auto local = std::ranges::find(localRanks_, rank);
    if (!collects && local == localRanks_.end()) continue;
    TensorPiece piece{part, {.type = tensor.type(), .shape = partShape(part)}};
    std::span<std::byte> bytes = wholeBytes;
    if (!collects || parts.size() > 1) {
      MW_ASSIGN_OR_RETURN(bytes, allocateTensorData(piece.values));
    }
    absl::Status status;
    if (local != localRanks_.end()) {
      status = executors_[local - localRanks_.begin()]->read(index, bytes);
    }
    if (status.ok() && processes_->size() > 1)
      status = processes_->sendToFirst(rank, bytes, purpose);
    if (!status.ok()) {
      abort(status);
      return status;
    }
    if (collects && parts.size() > 1) {
      copyShared(piece, wholePart(whole.shape), whole.type, wholeBytes);
    }
  }
  return whole;
}

absl::StatusOr<HostTensor> Session::readState(int tensor) {
  MW_RETURN_IF_ERROR(checkStateIsWhole());
  MW_RETURN_IF_ERROR(checkIsState(program_, tensor));
  return readWhole(tensor);
}

absl::StatusOr<HostTensor> Session::salvageState(int tensor) {
  if (!failure_.isSet()) return readState(tensor);
  MW_RETURN_IF_ERROR(checkIsState(program_, tensor));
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
