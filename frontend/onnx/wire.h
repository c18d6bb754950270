// Parses a model without copying the weights that lie inside its file.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

using RawData = std::map<std::string, std::string_view>;

enum class Parsed : uint8_t { Whole, Broken, TooLarge };

/// The main graph's large initializers get no `raw_data`: it is listed in `raw`, by their names, as
/// a part of `bytes`.
Parsed parseAroundWeights(std::string_view bytes, onnx::ModelProto& model, RawData& raw);

}  // namespace meshwright::onnx_import
