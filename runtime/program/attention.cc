#include "runtime/program/attention.h"

#include <algorithm>

#include "runtime/program/data_type.h"

namespace meshwright {

using program::Attention;

int positionOf(const Attention& attention, Attention::Role role) {
  for (int position = 0; position < attention.matrices_size(); ++position) {
    if (attention.matrices(position).role() == role) return position;
  }
  return -1;
}

std::pair<int64_t, int64_t> shapeOf(const Attention& attention, Attention::Role role) {
  switch (role) {
    case Attention::QUERY:
    case Attention::QUERY_GRADIENT:
      return {attention.queries(), attention.features()};
    case Attention::KEY:
    case Attention::KEY_GRADIENT:
      return {attention.keys(), attention.features()};
    case Attention::VALUE:
    case Attention::VALUE_GRADIENT:
      return {attention.keys(), attention.value_features()};
    case Attention::MASK:
    case Attention::KEPT:
      return {attention.queries(), attention.keys()};
    case Attention::STATISTICS:
      return {3, attention.queries()};
    default:
      return {attention.queries(), attention.value_features()};
  }
}

double flopsOf(const Attention& attention) {
  const auto keys = static_cast<double>(attention.keys());
  const auto queries = static_cast<double>(attention.queries());
  const double diagonal = attention.causal() ? std::min(queries, keys) : 0;
  double scores = (diagonal * (diagonal + 1) / 2) + ((queries - diagonal) * keys);
  for (const int64_t size : attention.batch()) scores *= static_cast<double>(size);
  const auto has = [&](Attention::Role role) { return positionOf(attention, role) >= 0; };
  int64_t depth = attention.features() + attention.value_features();
  if (has(Attention::QUERY_GRADIENT)) depth += attention.features();
  if (has(Attention::KEY_GRADIENT)) depth += attention.features();
  if (has(Attention::VALUE_GRADIENT)) depth += attention.value_features();
  return 2 * scores * static_cast<double>(depth);
}

double bytesMovedBy(const Attention& attention) {
  double total = 0;
  for (const Attention::Matrix& matrix : attention.matrices()) {
    const auto [rows, columns] = shapeOf(attention, matrix.role());
    auto bytes = static_cast<double>(columns * byteWidth(matrix.type()));
    if (matrix.row_stride() != 0) bytes *= static_cast<double>(rows);
    for (int dim = 0; dim < attention.batch_size(); ++dim) {
      if (matrix.batch_strides(dim) != 0) bytes *= static_cast<double>(attention.batch(dim));
    }
    total += bytes;
  }
  return total;
}

}  // namespace meshwright
