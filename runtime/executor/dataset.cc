#include "runtime/executor/dataset.h"

#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/layout.h"
#include "runtime/program/pieces.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

absl::StatusOr<int64_t> countBatches(const program::Tensor& input, std::span<const int64_t> given) {
  const std::vector<int64_t> shape = globalShape(input);
  const std::span<const int64_t> wanted = shape;
  if (std::ranges::equal(given, wanted)) return 1;
  const std::string problem =
      absl::StrCat("'", input.name(), "' has the shape ", formatShape(given),
                   ", and the program takes batches of ", formatShape(wanted));
  if (!given.empty() && given[0] == 0) return invalidInput(problem, "; give it at least one");
  if (!given.empty() && std::ranges::equal(given.subspan(1), wanted)) return given[0];
  if (given.empty() || wanted.empty() || wanted[0] == 0 ||
      !std::ranges::equal(given.subspan(1), wanted.subspan(1))) {
    return invalidInput(problem, "; only dimension 0 may differ, so reshape the data, or compile ",
                        "the model for this shape");
  }
  if (given[0] % wanted[0] != 0) {
    return invalidInput(problem, "; cut or pad dimension 0 to a multiple of ", wanted[0]);
  }
  return given[0] / wanted[0];
}

absl::Status checkAllPresent(const program::Program& program, const TensorSet& tensors) {
  std::vector<std::string> missing;
  for (const program::Tensor& input : program.tensors()) {
    if (input.role() == program::Tensor::INPUT && !tensors.contains(input.name())) {
      missing.push_back(input.name());
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return invalidInput("there is no tensor for the input", missing.size() > 1 ? "s " : " ",
                      formatNames(missing), "; the data holds ", formatNames(tensorNames(tensors)),
                      "; store each input under its name in the model");
}

}  // namespace

absl::StatusOr<Dataset> Dataset::bind(const program::Program& program, const TensorSet& tensors) {
  MW_RETURN_IF_ERROR(checkAllPresent(program, tensors));
  Dataset dataset;
  std::string longestName;
  int64_t longest = 1;
  for (int index = 0; index < program.tensors_size(); ++index) {
    const program::Tensor& input = program.tensors(index);
    if (input.role() != program::Tensor::INPUT) continue;
    const HostTensor& tensor = tensors.at(input.name());
    if (!convertsExactly(tensor.type, input.type())) {
      return invalidInput("'", input.name(), "' is ", elementTypeName(tensor),
                          ", and the program takes ", dataTypeName(input.type()),
                          "; convert it to ", dataTypeName(input.type()));
    }
    MW_RETURN_IF_ERROR(checkDataSize(input.name(), tensor));
    MW_ASSIGN_OR_RETURN(const int64_t batches, countBatches(input, tensor.shape));
    if (batches > 1 && longest > 1 && batches != longest) {
      return invalidInput("'", longestName, "' holds ", longest, " batches and '", input.name(),
                          "' holds ", batches, "; give them equally many, or one for all steps");
    }
    if (batches > 1) {
      longest = batches;
      longestName = input.name();
    }
    dataset.columns_[index] = {tensor, batches};
  }
  return dataset;
}

Dataset::Batch Dataset::batch(int input, int64_t position) const {
  const Column& column = columns_.at(input);
  const size_t batchBytes = column.tensor.data.size() / column.batches;
  return {column.tensor.type, column.tensor.data.data() + position % column.batches * batchBytes};
}

}  // namespace meshwright
