#include "frontend/onnx/tensors.h"

#include <cstring>

#include "frontend/absent_weights.h"
#include "frontend/functions/checks.h"
#include "frontend/import/imported_model.h"
#include "runtime/io/folder_member.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

using Proto = onnx::TensorProto;

struct ElementType {
  Proto::DataType code;
  program::DataType stored;
};

constexpr std::array<ElementType, 9> kElementTypes{{{Proto::BOOL, program::BOOL},
                                                    {Proto::INT8, program::I8},
                                                    {Proto::INT16, program::I16},
                                                    {Proto::INT32, program::I32},
                                                    {Proto::INT64, program::I64},
                                                    {Proto::FLOAT16, program::F16},
                                                    {Proto::BFLOAT16, program::BF16},
                                                    {Proto::FLOAT, program::F32},
                                                    {Proto::DOUBLE, program::F64}}};

absl::StatusOr<ElementType> findElementType(int64_t code) {
  for (const ElementType& type : kElementTypes) {
    if (type.code == code) return type;
  }
  return invalidInput("the type ", onnxTypeName(code), ", which is not supported; ",
                      "use a float of 16 bits or more, bool or a signed integer");
}

/// Copies one of the typed lists. Narrow integers are listed as int32, whose low bytes come first.
template <typename List>
absl::Status copyListed(const List& values, HostTensor& tensor) {
  const int64_t count = elementsIn(tensor.shape);
  if (values.size() != count) {
    return invalidInput("it holds ", values.size(), " values, but its shape ",
                        formatShape(tensor.shape), " needs ", count, "; export the model again");
  }
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> data, allocateTensorData(tensor));
  const int64_t width = byteWidth(tensor.type);
  for (int i = 0; i < count; ++i) std::memcpy(&data[i * width], &values[i], width);
  return absl::OkStatus();
}

absl::Status copyListedValues(const Proto& proto, HostTensor& tensor) {
  if (tensor.type == program::F32) return copyListed(proto.float_data(), tensor);
  if (tensor.type == program::F64) return copyListed(proto.double_data(), tensor);
  if (tensor.type == program::I64) return copyListed(proto.int64_data(), tensor);
  return copyListed(proto.int32_data(), tensor);
}

/// A node's tensor may have an initializer's name, and then must not get its values.
bool hasOwnValues(const Proto& proto) {
  return proto.has_raw_data() || !proto.float_data().empty() || !proto.double_data().empty() ||
         !proto.int64_data().empty() || !proto.int32_data().empty();
}

absl::Status wrongSize(size_t found, size_t needed, const HostTensor& tensor) {
  return invalidInput("it holds ", found, " bytes, but ", dataTypeName(tensor.type), " of shape ",
                      formatShape(tensor.shape), " needs ", needed, "; export the model again");
}

}  // namespace

absl::StatusOr<Type> elementTypeFromOnnx(MLIRContext* context, int64_t code) {
  MW_ASSIGN_OR_RETURN(const ElementType type, findElementType(code));
  return elementTypeOf(context, type.stored);
}

Proto::DataType elementTypeToOnnx(Type element) {
  for (const ElementType& type : kElementTypes) {
    if (elementTypeOf(element.getContext(), type.stored) == element) return type.code;
  }
  return Proto::UNDEFINED;
}

std::string onnxTypeName(int64_t code) {
  if (!std::in_range<int>(code) || !Proto::DataType_IsValid(static_cast<int>(code))) {
    return absl::StrCat("number ", code);
  }
  return StringRef(Proto::DataType_Name(static_cast<int>(code))).lower();
}

DenseElementsAttr toAttribute(const HostTensor& tensor, RankedTensorType type) {
  const std::string_view bytes = asText(tensor.data);
  if (tensor.type != program::BOOL) {
    return DenseElementsAttr::getFromRawBuffer(type, ArrayRef(bytes.data(), bytes.size()));
  }
  return DenseElementsAttr::get(type,
                                ArrayRef<bool>(SmallVector<bool>(bytes.begin(), bytes.end())));
}

absl::StatusOr<HostTensor> describeTensor(const Proto& proto) {
  const absl::StatusOr<ElementType> type = findElementType(proto.data_type());
  if (!type.ok()) return withPrefix(type.status(), "it has ");
  HostTensor tensor{type->stored, {proto.dims().begin(), proto.dims().end()}};
  if (const std::string fault = fn::shapeFault(tensor.shape); !fault.empty()) {
    return invalidInput("its shape ", formatShape(tensor.shape), " ", fault,
                        "; export the model again");
  }
  return tensor;
}

absl::StatusOr<HostTensor> TensorReader::read(const Proto& proto) {
  MW_ASSIGN_OR_RETURN(HostTensor tensor, describeTensor(proto));
  if (file_.absent.contains(proto.name()) && !hasOwnValues(proto)) {
    return invalidInput("it has no value, without which what the exporter's optimizer has done ",
                        "cannot be undone; export the model with optimize=False");
  }
  const size_t bytes = elementsIn(tensor.shape) * byteWidth(tensor.type);
  if (proto.data_location() == Proto::EXTERNAL) {
    MW_RETURN_IF_ERROR(mapExternal(proto, bytes, tensor));
  } else if (proto.has_raw_data()) {
    if (proto.raw_data().size() != bytes) return wrongSize(proto.raw_data().size(), bytes, tensor);
    tensor.data = asBytes(proto.raw_data());
    tensor.owner = file_.model;
  } else if (const auto kept = file_.contents.find(proto.name());
             kept != file_.contents.end() && !hasOwnValues(proto)) {
    if (kept->second.data.size() != bytes)
      return wrongSize(kept->second.data.size(), bytes, tensor);
    tensor.data = kept->second.data;
    tensor.owner = kept->second.owner;
  } else {
    MW_RETURN_IF_ERROR(copyListedValues(proto, tensor));
  }
  return tensor;
}

absl::Status TensorReader::mapExternal(const Proto& proto, size_t bytes, HostTensor& tensor) {
  std::string location;
  size_t offset = 0;
  size_t length = bytes;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    if (!llvm::to_integer(entry.value(), entry.key() == "offset" ? offset : length, 10)) {
      return invalidInput("its external data has the ", entry.key(), " '", entry.value(),
                          "', which is not a number of bytes; export the model again");
    }
  }
  if (length != bytes) return wrongSize(length, bytes, tensor);
  std::shared_ptr<const MappedFile>& data = mapped_[location];
  if (!data) {
    MW_ASSIGN_OR_RETURN(data, openBesideModel(location));
  }
  const size_t size = data->bytes().size();
  if (offset > size || length > size - offset) {
    return invalidInput("it takes ", length, " bytes from offset ", offset, " of '", location,
                        "', which has only ", size, "; that file is truncated or another model's, ",
                        "so copy it again");
  }
  tensor.data = data->bytes().subspan(offset, length);
  tensor.owner = data;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const MappedFile>> TensorReader::openBesideModel(
    const std::string& location) {
  const absl::StatusOr<std::string> path = folderMember(file_.path, location);
  if (path.ok()) return MappedFile::open(*path);
  if (!absl::IsNotFound(path.status())) {
    return withPrefix(path.status(), "its external data must be a file in the model's folder: ");
  }
  return invalidInput("its data is missing (", path.status().message(),
                      "); the exporter wrote that file beside the model, so copy both, ",
                      kWithoutWeightsRemedy.str());
}

}  // namespace meshwright::onnx_import
