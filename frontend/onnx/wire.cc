#include "frontend/onnx/wire.h"

#include "dialects/limits.h"
#include "google/protobuf/io/coded_stream.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/LEB128.h"
#include "runtime/io/file.h"
#include "runtime/io/mapped_pages.h"

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostBytesCopied = 4096;
/// A subgraph is three messages deep. This lets a model pass its own limit and be told so.
constexpr int kDeepestMessage = 4 * limits::kDeepestNesting;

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

bool mergeField(std::string_view field, google::protobuf::Message& message) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(field.data()),
                                                static_cast<int>(field.size()));
  stream.SetRecursionLimit(kDeepestMessage);
  return message.MergeFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

class WireReader {
 public:
  explicit WireReader(RawData& raw) : raw_(raw) {}

  Parsed parseModel(std::string_view bytes, onnx::ModelProto& model) {
    const auto takeTensor = [&](std::string_view tensor) {
      return parseTensor(tensor, *model.mutable_graph()->add_initializer());
    };
    const auto takeGraph = [&](std::string_view graph) {
      return mergeExcept(graph, *model.mutable_graph(), onnx::GraphProto::kInitializerFieldNumber,
                         takeTensor);
    };
    if (mergeExcept(bytes, model, onnx::ModelProto::kGraphFieldNumber, takeGraph)) {
      return Parsed::Whole;
    }
    return bytesLeft_ < 0 ? Parsed::TooLarge : Parsed::Broken;
  }

 private:
  bool mayCopy(std::string_view bytes) { return (bytesLeft_ -= std::ssize(bytes)) >= 0; }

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
      const std::string_view field = start.substr(0, start.size() - bytes.size());
      const bool isDiverted = type == kDelimited && tag >> 3 == number;
      const bool isRead =
          isDiverted ? divert(payload) : mayCopy(field) && mergeField(field, message);
      if (!isRead) return false;
      trail_.passed(asBytes(field));
    }
    return true;
  }

  bool parseTensor(std::string_view bytes, onnx::TensorProto& tensor) {
    std::optional<std::string_view> data;
    const auto takeData = [&](std::string_view latest) {
      data = latest;
      return true;
    };
    if (!mergeExcept(bytes, tensor, onnx::TensorProto::kRawDataFieldNumber, takeData)) return false;
    if (!data) return true;
    if (data->size() > kMostBytesCopied) {
      raw_[tensor.name()] = *data;
      return true;
    }
    tensor.set_raw_data(*data);
    return mayCopy(*data);
  }

  RawData& raw_;
  PageTrail trail_;
  int64_t bytesLeft_ = limits::kMostOnnxGraphBytes;
};

}  // namespace

Parsed parseAroundWeights(std::string_view bytes, onnx::ModelProto& model, RawData& raw) {
  return WireReader(raw).parseModel(bytes, model);
}

}  // namespace meshwright::onnx_import
