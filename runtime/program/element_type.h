// The C++ type that stores each element type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "runtime/program/program.pb.h"
#include "runtime/support/half.h"

namespace meshwright {

// Calls `visit(std::type_identity<T>())`. BOOL is stored as uint8_t. `type` must name a type.
template <typename Visitor>
auto visitElementType(program::DataType type, Visitor visit) {
  switch (type) {
    case program::I8:
      return visit(std::type_identity<int8_t>());
    case program::I16:
      return visit(std::type_identity<int16_t>());
    case program::I32:
      return visit(std::type_identity<int32_t>());
    case program::I64:
      return visit(std::type_identity<int64_t>());
    case program::F16:
      return visit(std::type_identity<Float16>());
    case program::BF16:
      return visit(std::type_identity<BFloat16>());
    case program::F32:
      return visit(std::type_identity<float>());
    case program::F64:
      return visit(std::type_identity<double>());
    default:
      return visit(std::type_identity<uint8_t>());
  }
}

}  // namespace meshwright
