#include "frontend/onnx/wire.h"

#include <climits>

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/LEB128.h"

namespace meshwright::onnx_import {
namespace {

/// Smaller tensors may be shapes, which ONNX's inliner reads.
constexpr size_t kMostBytesCopied = 4096;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

bool takeVarint(std::string_view& bytes, uint64_t& number) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  unsigned length = 0;
  const char* error = nullptr;
  number = llvm::decodeULEB128(start, &length, start + bytes.size(), &error);
  if (error) return false;
  bytes.remove_prefix(length);
  return true;
}

/// Merges the fields in `bytes` into `message`, but hands those of one `number` to `divert`.
bool mergeExcept(std::string_view bytes, google::protobuf::Message& message, uint64_t number,
                 llvm::function_ref<bool(std::string_view)> divert) {
  while (!bytes.empty()) {
    const std::string_view start = bytes;
    uint64_t tag = 0;
    uint64_t value = 0;
    if (!takeVarint(bytes, tag)) return false;
    const uint64_t type = tag & 7;
    if ((type == kVarint || type == kDelimited) && !takeVarint(bytes, value)) return false;
    uint64_t length = type == kDelimited ? value : 0;
    if (type == kFixed32 || type == kFixed64) length = type == kFixed32 ? 4 : 8;
    if (length > bytes.size()) return false;
    const std::string_view payload = bytes.substr(0, length);
    bytes.remove_prefix(length);
    if (type == kDelimited && tag >> 3 == number) {
      if (!divert(payload)) return false;
      continue;
    }
    const std::string_view field = start.substr(0, start.size() - bytes.size());
    if (field.size() > INT_MAX || !message.MergeFromString(field)) return false;
  }
  return true;
}

bool parseTensor(std::string_view bytes, onnx::TensorProto& tensor, RawData& raw) {
  std::string_view large;
  const auto takeData = [&](std::string_view data) {
    large = data.size() > kMostBytesCopied ? data : "";
    if (large.empty()) tensor.set_raw_data(data);
    return true;
  };
  if (!mergeExcept(bytes, tensor, onnx::TensorProto::kRawDataFieldNumber, takeData)) return false;
  if (!large.empty()) raw[tensor.name()] = large;
  return true;
}

}  // namespace

bool parseAroundWeights(std::string_view bytes, onnx::ModelProto& model, RawData& raw) {
  return mergeExcept(bytes, model, onnx::ModelProto::kGraphFieldNumber, [&](std::string_view all) {
    onnx::GraphProto& graph = *model.mutable_graph();
    return mergeExcept(all, graph, onnx::GraphProto::kInitializerFieldNumber,
                       [&](std::string_view tensor) {
                         return parseTensor(tensor, *graph.add_initializer(), raw);
                       });
  });
}

}  // namespace meshwright::onnx_import
