#include "frontend/calibration/library_probes.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"

namespace meshwright::planner {
namespace {

using program::Convolution;
using Sizes = std::vector<int64_t>;

/// Square windows over square images, padded to keep their size.
Probe convolutionProbe(int kind, int64_t groups, int64_t inputs, int64_t outputs, int64_t taps,
                       int64_t windows) {
  constexpr int64_t kSide = 16;
  Probe probe;
  Convolution& convolution = *probe.instruction.mutable_convolution();
  convolution.set_kind(static_cast<Convolution::Kind>(Convolution::FORWARD + kind));
  convolution.set_type(program::F32);
  convolution.set_groups(groups);
  convolution.set_inputs(inputs);
  convolution.set_outputs(outputs);
  const int64_t side = windows < kSide * kSide ? std::lround(std::sqrt(windows)) : kSide;
  convolution.set_batch(windows / (side * side));
  for (int along = 0; along < 2; ++along) {
    Convolution::Dim& dim = *convolution.add_dims();
    dim.set_x_size(side);
    dim.set_y_size(side);
    dim.set_w_size(std::lround(std::sqrt(taps)));
    dim.set_stride(1);
    dim.set_dilation(1);
    dim.set_padding_before(dim.w_size() / 2);
    dim.set_padding_after(dim.w_size() / 2);
  }
  const std::array operands{convolution.mutable_x(), convolution.mutable_w(),
                            convolution.mutable_y()};
  OperandPlacer placer;
  for (size_t index = 0; const Sizes& shape : shapesOf(convolution)) {
    placer.place(*operands[index],
                 std::reduce(shape.begin(), shape.end(), sizeof(float), std::multiplies()),
                 index == writtenBy(convolution));
    ++index;
  }
  return probe;
}

Probe attentionProbe(bool backward, int64_t queries, int64_t keys, int64_t width) {
  using program::Attention;
  Probe probe;
  Attention& attention = *probe.instruction.mutable_attention();
  attention.set_queries(queries);
  attention.set_keys(keys);
  attention.set_features(width);
  attention.set_value_features(width);
  attention.set_scale(1);
  OperandPlacer placer;
  const auto add = [&](Attention::Role role, int64_t rows, bool isWritten) {
    Attention::Matrix& matrix = *attention.add_matrices();
    matrix.set_role(role);
    matrix.set_type(program::F32);
    matrix.set_row_stride(width);
    matrix.set_column_stride(1);
    placer.place(*matrix.mutable_data(), rows * width * sizeof(float), isWritten);
  };
  add(Attention::QUERY, queries, false);
  add(Attention::KEY, keys, false);
  add(Attention::VALUE, keys, false);
  add(backward ? Attention::OUTPUT_GRADIENT : Attention::OUTPUT, queries, !backward);
  if (backward) {
    add(Attention::QUERY_GRADIENT, queries, true);
    add(Attention::KEY_GRADIENT, keys, true);
    add(Attention::VALUE_GRADIENT, keys, true);
  }
  return probe;
}

/// Calls `visit` at each point of the table, in row-major order.
void forEachPoint(const plan::Cluster::Table& table, Sizes& point,
                  const std::function<void(const Sizes&)>& visit) {
  if (std::ssize(point) == table.axis_size()) return visit(point);
  for (const double size : table.axis(static_cast<int>(point.size())).sizes()) {
    point.push_back(std::lround(size));
    forEachPoint(table, point, visit);
    point.pop_back();
  }
}

}  // namespace

plan::Cluster::Table emptyTable(TableId id, const std::vector<std::vector<double>>& axes) {
  plan::Cluster::Table table;
  table.set_name(kTableKinds[static_cast<size_t>(id)].name);
  for (const std::vector<double>& sizes : axes) {
    table.add_axis()->mutable_sizes()->Assign(sizes.begin(), sizes.end());
  }
  return table;
}

Probe productProbe(program::DataType type, int layout, int64_t m, int64_t n, int64_t k) {
  Probe probe;
  program::Matmul& matmul = *probe.instruction.mutable_matmul();
  matmul.set_type(type);
  if (type != program::F32) matmul.set_result_type(program::F32);
  matmul.set_m(m);
  matmul.set_n(n);
  matmul.set_k(k);
  OperandPlacer placer;
  const auto lay = [&](program::Matmul::Matrix& matrix, int64_t rows, int64_t columns,
                       bool isTransposed) {
    const bool isResult = &matrix == &matmul.result();
    matrix.set_row_stride(isTransposed ? 1 : columns);
    matrix.set_column_stride(isTransposed ? rows : 1);
    placer.place(*matrix.mutable_data(), rows * columns * byteWidth(isResult ? program::F32 : type),
                 isResult);
  };
  lay(*matmul.mutable_lhs(), m, k, layout == 2);
  lay(*matmul.mutable_rhs(), k, n, layout == 1);
  lay(*matmul.mutable_result(), m, n, false);
  return probe;
}

void addLibraryProbes(plan::Cluster::Cpu& cpu, std::vector<Probe>& probes) {
  const auto add = [&](TableId id, const std::vector<std::vector<double>>& axes,
                       const std::function<Probe(const Sizes&)>& probeAt) {
    Sizes point;
    forEachPoint(*cpu.add_table() = emptyTable(id, axes), point,
                 [&](const Sizes& at) { probes.push_back(probeAt(at)); });
  };
  const std::vector<double> sizes{1, 8, 32, 128, 480};
  const std::vector<double> fewSizes{1, 32, 128, 480};
  const std::vector<double> channels{3, 16, 64};
  const std::vector<double> taps{1, 9, 25};
  const std::vector<double> windows{64, 1024};
  for (const int third : {0, 1, 2}) {
    add(TableId::ProductNn + third, {sizes, sizes, sizes},
        [&](const Sizes& at) { return productProbe(program::F32, third, at[0], at[1], at[2]); });
    add(TableId::HalfProductNn + third, {fewSizes, fewSizes, fewSizes},
        [&](const Sizes& at) { return productProbe(program::BF16, third, at[0], at[1], at[2]); });
    add(TableId::Convolution + third, {channels, channels, taps, windows},
        [&](const Sizes& at) { return convolutionProbe(third, 1, at[0], at[1], at[2], at[3]); });
    add(TableId::Depthwise + third, {{8, 32}, {9, 25}, windows},
        [&](const Sizes& at) { return convolutionProbe(third, at[0], 1, 1, at[1], at[2]); });
  }
  const std::vector<double> lengths{8, 64, 256};
  for (const bool backward : {false, true}) {
    add(backward ? TableId::AttentionGradient : TableId::Attention,
        {lengths, lengths, {8, 32, 128}},
        [&](const Sizes& at) { return attentionProbe(backward, at[0], at[1], at[2]); });
  }
}

}  // namespace meshwright::planner
