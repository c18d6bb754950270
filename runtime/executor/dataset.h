// Batches of data for a program's inputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/pieces.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

struct DataOptions {
  // What becomes of rows that do not fill a last batch. With kWrap the next epoch's first fill it.
  enum class LastBatch : uint8_t { kRefuse, kWrap, kDrop };

  LastBatch lastBatch = LastBatch::kRefuse;
  std::optional<int64_t> shuffleSeed;
};

// Each input has tensors of its name that hold one batch or many. An *entry* is an index of their
// dimension 0: a row, or a whole batch if they are stacked in a new leading dimension.
class Dataset {
 public:
  // Tensors that name no input are ignored. Nothing is copied or read here.
  static absl::StatusOr<Dataset> bind(const program::Program& program, const TensorSet& tensors);
  // A tensor that is in several files goes on from one to the next.
  static absl::StatusOr<Dataset> bind(const program::Program& program,
                                      std::span<const TensorFile> files,
                                      const DataOptions& options);

  // Copies runs of the batch at `position`, which wraps around, and reads nothing else. `input` is
  // an index in Program.tensors. Fails at a value that the input's type cannot hold.
  absl::Status read(int input, int64_t position, std::span<const ElementRun> runs,
                    std::byte* destination) const;
  // Where such a run already lies in one piece, in the input's type and aligned for it; or null.
  const std::byte* find(int input, int64_t position, const ElementRun& run) const;

  // How many rows an epoch has beyond its whole batches.
  int64_t leftoverRows() const { return leftoverRows_; }
  // How many whole batches an epoch has.
  int64_t wholeBatches() const;
  // Dimension 0 of the inputs that change from step to step, or 0 if none does.
  int64_t batchRows() const { return batchRows_; }
  // Starts every batch that many rows later. False if the batches are stacked or some rows dropped.
  bool shiftRows(int64_t rows);

 private:
  struct Part {
    std::string path;
    HostTensor tensor;
    int64_t firstEntry = 0;
  };

  struct Column {
    bool isShared() const { return entries == batchEntries; }
    std::string describe() const;

    std::string name;
    program::DataType type = program::DATA_TYPE_UNSPECIFIED;
    std::vector<Part> parts;
    int64_t entries = 0;
    int64_t batchEntries = 1;
    int64_t entryElements = 1;
  };

  absl::StatusOr<Column> bindColumn(const program::Tensor& input,
                                    std::span<const TensorFile> files) const;
  absl::Status checkInStep(const Column& first, const Column& other) const;
  int64_t entryAt(const Column& column, int64_t position, int64_t index) const;

  DataOptions options_;
  std::map<int, Column> columns_;
  int64_t leftoverRows_ = 0;
  int64_t batchRows_ = 0;
  int64_t shift_ = 0;
};

}  // namespace meshwright
