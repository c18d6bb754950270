// Batches of data for a program's inputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

// Each input has a tensor of its name that holds one batch or many: one after the other along
// dimension 0, or stacked in a new leading dimension. Nothing is copied or read here.
class Dataset {
 public:
  // The whole of one input for one step. Its type converts exactly to the input's.
  struct Batch {
    program::DataType type;
    const std::byte* data;
  };

  // Tensors that name no input are ignored.
  static absl::StatusOr<Dataset> bind(const program::Program& program, const TensorSet& tensors);

  // `input` is an index in Program.tensors. The position wraps around.
  Batch batch(int input, int64_t position) const;

 private:
  struct Column {
    HostTensor tensor;
    int64_t batches = 1;
  };

  std::map<int, Column> columns_;
};

}  // namespace meshwright
