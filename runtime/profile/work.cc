#include "runtime/profile/work.h"

#include <functional>
#include <numeric>

#include "runtime/program/attention.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"

namespace meshwright {
namespace {

double productOf(const auto& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

// Along a batch stride of 0 it is the same matrix.
double elementsOf(const auto& matrix, const auto& batch, int64_t rows, int64_t columns) {
  double elements = static_cast<double>(rows) * static_cast<double>(columns);
  for (int dim = 0; dim < batch.size(); ++dim) {
    if (matrix.batch_strides(dim) != 0) elements *= static_cast<double>(batch[dim]);
  }
  return elements;
}

Work workOf(const program::Program& program, const program::Launch& launch) {
  const program::Kernel& kernel = program.kernels(launch.kernel());
  Work work{.flops = 2 * static_cast<double>(kernel.arithmetic()),
            .bytes = static_cast<double>(kernel.touched_bytes())};
  if (work.bytes > 0) return work;
  for (const auto& operand : launch.operands()) work.bytes += static_cast<double>(operand.bytes());
  return work;
}

Work workOf(const program::Program& program, const program::Matmul& matmul) {
  const double read = elementsOf(matmul.lhs(), matmul.batch(), matmul.m(), matmul.k()) +
                      elementsOf(matmul.rhs(), matmul.batch(), matmul.k(), matmul.n());
  const double written = elementsOf(matmul.result(), matmul.batch(), matmul.m(), matmul.n());
  const double resultBytes = written * byteWidth(resultTypeOf(matmul));
  Work work{2 * written * static_cast<double>(matmul.k()), matmul.type(),
            (read * byteWidth(matmul.type())) + resultBytes};
  if (!matmul.has_epilogue()) return work;
  // The kernel finds the result in the cache.
  const Work epilogue = workOf(program, matmul.epilogue().launch());
  work.flops += epilogue.flops;
  work.bytes += epilogue.bytes - (resultBytes * (matmul.epilogue().transient() ? 2 : 1));
  return work;
}

double convolutionFlops(const program::Convolution& convolution) {
  const auto [x, w, y] = shapesOf(convolution);
  return 2 * productOf(y) * productOf(w) / static_cast<double>(w[0]);
}

}  // namespace

Work workOf(const program::Program& program, const program::Instruction& instruction) {
  if (instruction.has_matmul()) return workOf(program, instruction.matmul());
  if (instruction.has_launch()) return workOf(program, instruction.launch());
  if (instruction.has_attention()) {
    const program::Attention& attention = instruction.attention();
    return {static_cast<double>(flopsOf(attention)), attention.matrices(0).type(),
            static_cast<double>(bytesMovedBy(attention))};
  }
  Work work;
  for (const program::Operand* operand : operandsOf(instruction)) {
    work.bytes += static_cast<double>(operand->bytes());
  }
  if (instruction.has_convolution()) {
    work.flops = convolutionFlops(instruction.convolution());
    work.type = instruction.convolution().type();
  }
  return work;
}

std::string kindOf(const program::Instruction& instruction) {
  if (instruction.has_launch()) return "kernel";
  return std::string(
      program::Instruction::descriptor()->FindFieldByNumber(instruction.kind_case())->name());
}

}  // namespace meshwright
