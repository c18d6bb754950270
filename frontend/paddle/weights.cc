// NAME.pdiparams: the stored tensors one after another, without names, in the order of their names.
#include <cstring>
#include <optional>

#include "frontend/paddle/pdmodel.pb.h"
#include "frontend/paddle/saved_model.h"
#include "runtime/io/file.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::paddle_import {
namespace {

constexpr std::string_view kUseItsOwn = "use the two files that one paddle.jit.save wrote";

class TensorStream {
 public:
  explicit TensorStream(std::string_view bytes) : rest_(bytes), size_(bytes.size()) {}

  size_t bytesLeft() const { return rest_.size(); }

  absl::StatusOr<HostTensor> next(const Variable& expected) {
    name_ = expected.name;
    // Each tensor has a version, tables of sequence lengths, a version again, and its type.
    MW_ASSIGN_OR_RETURN(const uint32_t version, number<uint32_t>());
    if (version != 0) return malformed();
    MW_ASSIGN_OR_RETURN(uint64_t tables, number<uint64_t>());
    for (; tables > 0; --tables) MW_RETURN_IF_ERROR(counted<uint64_t>().status());
    MW_RETURN_IF_ERROR(number<uint32_t>().status());
    MW_ASSIGN_OR_RETURN(const std::string_view description, counted<uint32_t>());
    pdmodel::TensorType type;
    if (!type.ParseFromString(description)) return malformed();

    HostTensor tensor{typeOfCode(type.element()), {type.shape().begin(), type.shape().end()}};
    if (tensor.type != expected.type || tensor.shape != expected.shape) {
      return invalidInput("it holds ", dataTypeName(tensor.type), " ", formatShape(tensor.shape),
                          " for '", name_, "', which the model has as ",
                          dataTypeName(expected.type), " ", formatShape(expected.shape), "; ",
                          kUseItsOwn);
    }
    const std::optional<int64_t> size = checkedByteSize(byteWidth(tensor.type), tensor.shape);
    if (!size) return malformed();
    MW_ASSIGN_OR_RETURN(const std::string_view data, take(*size));
    tensor.data = asBytes(data);
    trail_.passed(tensor.data);
    return tensor;
  }

 private:
  absl::Status malformed() const {
    return invalidInput("the header of '", name_, "', before byte ", size_ - rest_.size(),
                        ", is malformed; ", kSaveAgain);
  }

  absl::StatusOr<std::string_view> take(uint64_t count) {
    if (count > rest_.size()) {
      return invalidInput("it is truncated: its ", size_, " bytes end within '", name_, "'; ",
                          kSaveAgain);
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <typename T>
  absl::StatusOr<T> number() {
    MW_ASSIGN_OR_RETURN(const std::string_view bytes, take(sizeof(T)));
    T value = 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  /// Bytes that follow their count.
  template <typename Count>
  absl::StatusOr<std::string_view> counted() {
    MW_ASSIGN_OR_RETURN(const Count count, number<Count>());
    return take(count);
  }

  std::string_view rest_;
  size_t size_;
  std::string name_;
  PageTrail trail_;
};

}  // namespace

absl::StatusOr<TensorSet> parseWeights(std::string_view bytes,
                                       const std::shared_ptr<const void>& owner,
                                       const SavedModel& model) {
  TensorStream stream(bytes);
  TensorSet weights;
  for (const auto& [name, stored] : model.stored) {
    MW_ASSIGN_OR_RETURN(weights[name], stream.next(model.variables[stored.first]));
    weights[name].owner = owner;
  }
  if (stream.bytesLeft() == 0) return weights;
  return invalidInput("it has ", stream.bytesLeft(), " more bytes after the model's ",
                      weights.size(), " tensors; ", kUseItsOwn);
}

}  // namespace meshwright::paddle_import
