#include "frontend/onnx/tensors.h"

#include <cstring>
#include <filesystem>

#include "frontend/absent_weights.h"
#include "frontend/functions/checks.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

namespace fs = std::filesystem;
using Proto = onnx::TensorProto;

struct ElementType {
  Proto::DataType code;
  program::DataType stored;
  unsigned bits;
};

constexpr std::array<ElementType, 9> kElementTypes{{{Proto::BOOL, program::BOOL, 1},
                                                    {Proto::INT8, program::I8, 8},
                                                    {Proto::INT16, program::I16, 16},
                                                    {Proto::INT32, program::I32, 32},
                                                    {Proto::INT64, program::I64, 64},
                                                    {Proto::FLOAT16, program::F16, 16},
                                                    {Proto::BFLOAT16, program::BF16, 16},
                                                    {Proto::FLOAT, program::F32, 32},
                                                    {Proto::DOUBLE, program::F64, 64}}};

absl::StatusOr<ElementType> findElementType(int64_t code) {
  for (const ElementType& type : kElementTypes) {
    if (type.code == code) return type;
  }
  return invalidInput("the type ", onnxTypeName(code), ", which is not supported; ",
                      "use a float of 16 bits or more, bool or a signed integer");
}

Type mlirType(MLIRContext* context, const ElementType& type) {
  if (!isFloatingPoint(type.stored)) return IntegerType::get(context, type.bits);
  if (type.stored == program::F16) return Float16Type::get(context);
  if (type.stored == program::BF16) return BFloat16Type::get(context);
  return type.bits == 32 ? Type(Float32Type::get(context)) : Float64Type::get(context);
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

absl::Status wrongSize(size_t found, size_t needed, const HostTensor& tensor) {
  return invalidInput("it holds ", found, " bytes, but ", dataTypeName(tensor.type), " of shape ",
                      formatShape(tensor.shape), " needs ", needed, "; export the model again");
}

}  // namespace

absl::StatusOr<Type> elementTypeFromOnnx(MLIRContext* context, int64_t code) {
  MW_ASSIGN_OR_RETURN(const ElementType type, findElementType(code));
  return mlirType(context, type);
}

Proto::DataType elementTypeToOnnx(Type element) {
  for (const ElementType& type : kElementTypes) {
    if (mlirType(element.getContext(), type) == element) return type.code;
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

bool leavesFolder(const fs::path& location) {
  return location.empty() || location.is_absolute() || llvm::is_contained(location, "..");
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
  if (file_.absent.contains(proto.name())) {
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
  } else if (const auto kept = file_.contents.find(proto.name()); kept != file_.contents.end()) {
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
  const auto outside = [&] {
    return invalidInput("its external data '", location, "' is not inside the model's folder; ",
                        "put that file beside the model, and not a link to it");
  };
  if (leavesFolder(location)) return outside();
  const fs::path model = fs::path(".") / file_.path;
  const fs::path named = (model.parent_path() / location).lexically_normal();
  std::error_code error;
  const fs::path real = fs::canonical(model.parent_path() / location, error);
  if (error || !fs::is_regular_file(real, error)) {
    return invalidInput("its data is in '", named.string(), "', which cannot be read (",
                        error ? error.message() : "not a file",
                        "); the exporter wrote that file beside the model, so copy both, ",
                        kWithoutWeightsRemedy.str());
  }
  // In a download cache, the model and its data are both links into one folder of blobs.
  if (leavesFolder(real.lexically_relative(fs::canonical(model.parent_path(), error))) &&
      real.parent_path() != fs::canonical(model, error).parent_path()) {
    return outside();
  }
  return MappedFile::open(real.string());
}

}  // namespace meshwright::onnx_import
