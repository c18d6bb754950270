// Setting a session's state.
#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/initial_values.h"
#include "runtime/program/roles.h"
#include "runtime/session/session.h"
#include "runtime/session/tied_copies.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using program::Tensor;

absl::StatusOr<std::vector<TensorPiece>> asOnePiece(
    const Tensor& tensor, const HostTensor& value,
    std::shared_ptr<const CheckedBytes> checksums = nullptr) {
  if (!std::ranges::equal(value.shape, tensor.shape())) {
    return invalidInput("'", tensor.name(), "' has the shape ", formatShape(value.shape),
                        ", and the program needs ", formatShape(tensor.shape()),
                        "; use the weights of the model that was compiled");
  }
  if (std::ranges::count(value.shape, 0) > 0) return std::vector<TensorPiece>();
  return std::vector<TensorPiece>{{allOf(wholePart(value.shape)), value, std::move(checksums)}};
}

absl::Status checkPieces(const Tensor& tensor, std::span<const TensorPiece> pieces) {
  std::vector<Portion> portions;
  for (const TensorPiece& piece : pieces) portions.push_back(piece.portion);
  if (!portionsTile(portions, tensor.shape())) {
    return invalidInput("the pieces of '", tensor.name(), "' do not make up its shape ",
                        formatShape(tensor.shape()));
  }
  for (const TensorPiece& piece : pieces) {
    if (!setsState(piece.values.type, tensor.type())) {
      return invalidInput("'", tensor.name(), "' is ", elementTypeName(piece.values),
                          ", and the program needs ", dataTypeName(tensor.type()),
                          "; convert it to ", dataTypeName(tensor.type()));
    }
    if (checkedByteSize(1, piece.values.shape) != piece.portion.elements()) {
      return invalidInput("a piece of '", tensor.name(), "' has the shape ",
                          formatShape(piece.values.shape), " for ", piece.portion.elements(),
                          " elements");
    }
    MW_RETURN_IF_ERROR(checkDataSize(tensor.name(), piece.values));
  }
  return absl::OkStatus();
}

// Takes all of the tensor's names out of `weights`. Nothing if none is there.
absl::StatusOr<std::optional<std::vector<TensorPiece>>> takeWeight(const Tensor& tensor,
                                                                   TensorSet& weights) {
  std::vector<std::string> names = {tensor.name()};
  names.insert(names.end(), tensor.aliases().begin(), tensor.aliases().end());
  std::optional<std::vector<TensorPiece>> found;
  std::string_view first;
  for (const std::string& name : names) {
    const auto entry = weights.extract(name);
    if (entry.empty()) continue;
    MW_ASSIGN_OR_RETURN(std::vector<TensorPiece> pieces, asOnePiece(tensor, entry.mapped()));
    MW_RETURN_IF_ERROR(checkPieces(tensor, pieces));
    if (found) {
      MW_RETURN_IF_ERROR(
          checkCopiesAgree({first, tensor.shape(), *found}, {name, tensor.shape(), pieces}));
    } else {
      first = name;
      found = std::move(pieces);
    }
  }
  return found;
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

void Session::findState() {
  std::map<std::string_view, int> parameters;
  for (int index = 0; index < program_.tensors_size(); ++index) {
    const Tensor& tensor = program_.tensors(index);
    if (tensor.role() == Tensor::PARAMETER) parameters[tensor.name()] = index;
    if (isState(tensor.role()) && tensor.initializer() != Tensor::ZEROS) unsetState_.insert(index);
  }
  for (int index = 0; index < program_.tensors_size(); ++index) {
    const Tensor& master = program_.tensors(index);
    if (master.master_of().empty()) continue;
    const int parameter = parameters.at(master.master_of());
    masters_[parameter] = index;
    // A master is set along with its parameter.
    unsetState_.erase(index);
  }
}

std::optional<int> Session::masterOf(int parameter) const {
  const auto found = masters_.find(parameter);
  return found == masters_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status Session::setInitialValues() {
  StatePieces stored;
  std::map<int, const Tensor*> generated;
  for (int index : unsetState_) {
    const Tensor& tensor = program_.tensors(index);
    if (isGenerated(tensor)) {
      generated[index] = &tensor;
      if (const std::optional<int> master = masterOf(index)) {
        const Tensor& own = program_.tensors(*master);
        generated[*master] = isGenerated(own) ? &own : &tensor;
      }
    } else if (tensor.initializer() == Tensor::STORED) {
      const auto value = stored_.find(tensor.name());
      if (value == stored_.end()) {
        return invalidInput("the program lacks the stored value of '", tensor.name(),
                            "'; compile it again");
      }
      MW_ASSIGN_OR_RETURN(stored[index], asOnePiece(tensor, value->second, storedChecksums_));
    }
  }
  MW_RETURN_IF_ERROR(setState(std::move(stored)));
  stored_.clear();
  storedChecksums_.reset();
  std::erase_if(unsetState_, [&](int tensor) { return generated.contains(tensor); });
  return onEveryRank([&](Executor& executor) -> absl::Status {
    for (const auto& [tensor, described] : generated) {
      MW_RETURN_IF_ERROR(executor.generate(tensor, *described));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<std::string>> Session::setWeights(const TensorSet& weights) {
  StatePieces state;
  TensorSet unused = weights;
  std::vector<std::string> missing;
  for (int index = 0; index < program_.tensors_size(); ++index) {
    const Tensor& tensor = program_.tensors(index);
    if (!isWeight(tensor.role())) continue;
    MW_ASSIGN_OR_RETURN(auto pieces, takeWeight(tensor, unused));
    if (pieces) {
      state[index] = *std::move(pieces);
    } else if (tensor.role() == Tensor::PARAMETER) {
      missing.push_back(tensor.name());
    }
  }
  if (!missing.empty()) return missingWeights(missing, tensorNames(unused));
  MW_RETURN_IF_ERROR(setState(std::move(state)));
  return tensorNames(unused);
}

absl::Status Session::verify(const StatePieces& state) {
  const bool hasChecksums = std::ranges::any_of(state, [](const auto& entry) {
    return !entry.second.empty() && entry.second.front().checksums != nullptr;
  });
  if (!hasChecksums) return absl::OkStatus();
  constexpr std::string_view kVerifying = "verifying the checksums";
  FirstError damage;
  MW_RETURN_IF_ERROR(onEveryRank(
      [&](Executor& executor) {
        for (const auto& [tensor, pieces] : state) {
          const Portion held = executor.portionOf(tensor);
          for (const TensorPiece& piece : pieces) {
            if (!damage.isSet()) damage.record(verifyShared(piece, held));
            executor.activity().advance();
          }
        }
        return absl::OkStatus();
      },
      kVerifying));
  return processes_->agree(damage.status(), kVerifying);
}

absl::Status Session::setState(StatePieces state) {
  for (const auto& [tensor, pieces] : state) {
    MW_RETURN_IF_ERROR(checkIsState(tensor));
    MW_RETURN_IF_ERROR(checkPieces(program_.tensors(tensor), pieces));
  }
  for (const auto& [parameter, master] : masters_) {
    if (state.contains(parameter)) state.try_emplace(master, state[parameter]);
    if (state.contains(master)) state.try_emplace(parameter, state[master]);
  }
  MW_RETURN_IF_ERROR(verify(state));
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
                   "; load weights or a checkpoint first (dist-run --load), or compile it with "
                   "`init` rules in the plan, which say how they start"));
}

}  // namespace meshwright
