#include "runtime/program/initial_values.h"

#include <array>
#include <cstring>
#include <type_traits>

#include "runtime/program/conversion.h"
#include "runtime/program/data_type.h"
#include "runtime/program/random.h"
#include "runtime/support/half.h"

namespace meshwright {
namespace {

using program::Tensor;

template <typename Float>
class Drawer {
 public:
  Drawer(const Tensor& tensor, const TensorPart& part, std::byte* destination)
      : tensor_(tensor), part_(part), next_(destination) {}

  // Draws the part's elements whose indices before `dim` have the row-major position `outer`.
  void draw(int dim, uint64_t outer) {
    if (dim == tensor_.shape_size()) return drawElement(outer);
    for (const IndexRange& range : part_[dim]) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        draw(dim + 1, (outer * tensor_.shape(dim)) + index);
      }
    }
  }

 private:
  void drawElement(uint64_t position) {
    const Tensor::Draw& draw = tensor_.draw();
    const uint64_t bits = threefry(draw.key(), position);
    const bool isUniform = tensor_.initializer() == Tensor::UNIFORM;
    // Two statements, so that no compiler contracts them on only some machines.
    const double scaled = draw.scale() * (isUniform ? uniformNumber(bits) : normalNumber(bits));
    using Drawn = std::conditional_t<std::is_same_v<Float, double>, double, float>;
    auto drawn = static_cast<Drawn>(draw.offset() + scaled);
    if (draw.rounded_to() == program::F16) drawn = static_cast<Float16>(static_cast<float>(drawn));
    if (draw.rounded_to() == program::BF16) drawn = BFloat16(static_cast<float>(drawn));
    const auto value = static_cast<Float>(drawn);
    std::memcpy(next_, &value, sizeof value);
    next_ += sizeof value;
  }

  const Tensor& tensor_;
  const TensorPart& part_;
  std::byte* next_;
};

void fill(const Tensor& tensor, program::DataType type, std::span<std::byte> destination) {
  const bool isOwnType = std::ssize(tensor.element()) == byteWidth(tensor.type());
  std::array<std::byte, sizeof(double)> element{};
  convertElements(1, isOwnType ? tensor.type() : program::F32,
                  reinterpret_cast<const std::byte*>(tensor.element().data()), type,
                  element.data());
  const size_t width = byteWidth(type);
  for (size_t offset = 0; offset < destination.size(); offset += width) {
    std::memcpy(&destination[offset], element.data(), width);
  }
}

}  // namespace

void setDraw(Tensor& tensor, Tensor::Initializer distribution, double first, double second,
             int64_t seed, std::string_view stream) {
  tensor.set_initializer(distribution);
  Tensor::Draw& draw = *tensor.mutable_draw();
  draw.set_key(streamKey(seed, stream) - 1);
  draw.set_offset(first);
  draw.set_scale(distribution == Tensor::UNIFORM ? second - first : second);
}

bool isGenerated(const Tensor& tensor) {
  return tensor.initializer() == Tensor::FILLED || tensor.initializer() == Tensor::UNIFORM ||
         tensor.initializer() == Tensor::NORMAL;
}

void generateInitialValues(const Tensor& tensor, const Portion& portion, program::DataType type,
                           std::span<std::byte> destination) {
  if (tensor.initializer() == Tensor::FILLED) return fill(tensor, type, destination);
  for (const Box& box : boxesOf(portion)) {
    std::byte* const start = destination.data() + (box.offset * byteWidth(type));
    switch (type) {
      case program::F16:
        Drawer<Float16>(tensor, box.part, start).draw(0, 0);
        break;
      case program::BF16:
        Drawer<BFloat16>(tensor, box.part, start).draw(0, 0);
        break;
      case program::F32:
        Drawer<float>(tensor, box.part, start).draw(0, 0);
        break;
      default:
        Drawer<double>(tensor, box.part, start).draw(0, 0);
    }
  }
}

}  // namespace meshwright
