#include "runtime/executor/dataset.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/executor/data_conversion.h"
#include "runtime/executor/shuffle.h"
#include "runtime/program/data_type.h"
#include "runtime/program/layout.h"
#include "runtime/support/checked_size.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using LastBatch = DataOptions::LastBatch;
using Sizes = std::span<const int64_t>;

std::string inFile(const std::string& path) {
  return path.empty() ? "" : absl::StrCat("in '", path, "', ");
}

std::string inFiles(std::span<const TensorFile> files) {
  if (files.size() <= 1) return files.empty() ? "" : inFile(files[0].path);
  return absl::StrCat("in '", files[0].path, "' and the other data, ");
}

absl::Status checkAllPresent(const program::Program& program, std::span<const TensorFile> files) {
  TensorSet all;
  for (const TensorFile& file : files) all.insert(file.tensors.begin(), file.tensors.end());
  std::vector<std::string> missing;
  for (const program::Tensor& input : program.tensors()) {
    if (input.role() == program::Tensor::INPUT && !all.contains(input.name())) {
      missing.push_back(input.name());
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return invalidInput(inFiles(files), "there is no tensor for the input",
                      missing.size() > 1 ? "s " : " ", formatNames(missing), "; the data holds ",
                      formatNames(tensorNames(all)),
                      "; store each input under its name in the model");
}

absl::Status wrongShape(const program::Tensor& input, Sizes given, std::string_view remedy) {
  return invalidInput("'", input.name(), "' has the shape ", formatShape(given),
                      ", and the program takes batches of ", formatShape(input.shape()), "; ",
                      remedy);
}

absl::StatusOr<int64_t> countEntries(const program::Tensor& input, const HostTensor& tensor,
                                     Sizes entry) {
  if (elementWidth(tensor) == 0) {
    return invalidInput("'", input.name(), "' is ", elementTypeName(tensor),
                        ", and the program takes ", dataTypeName(input.type()), "; convert it to ",
                        dataTypeName(input.type()));
  }
  MW_RETURN_IF_ERROR(checkDataSize(input.name(), tensor));
  const Sizes given = tensor.shape;
  if (!given.empty() && std::ranges::equal(given.subspan(1), entry)) return given[0];
  if (std::ranges::equal(given, input.shape())) return 1;
  return wrongShape(input, given,
                    "only dimension 0 may differ, so reshape the data, or compile the model for "
                    "this shape");
}

std::vector<int64_t> coordinatesOf(int64_t index, Sizes shape) {
  std::vector<int64_t> coordinates(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; index /= shape[dim]) {
    coordinates[dim] = index % shape[dim];
  }
  return coordinates;
}

}  // namespace

std::string Dataset::Column::describe() const {
  return absl::StrCat(
      "'", name, "' holds ", entries / batchEntries, " batches",
      entries % batchEntries == 0 ? "" : absl::StrCat(" and ", entries % batchEntries, " rows"));
}

absl::StatusOr<Dataset::Column> Dataset::bindColumn(const program::Tensor& input,
                                                    std::span<const TensorFile> files) const {
  Column column{.name = input.name(), .type = input.type()};
  Sizes entry = input.shape();
  bool isStacked = entry.empty() || entry[0] == 0;
  for (const TensorFile& file : files) {
    const auto found = file.tensors.find(input.name());
    if (found == file.tensors.end()) continue;
    std::vector<int64_t>& shape = column.parts.emplace_back(file.path, found->second).tensor.shape;
    // Labels often come as a column.
    if (entry.size() == 1 && entry[0] > 1 && shape.size() == 2 && shape[1] == 1) shape.pop_back();
    isStacked |= shape.size() > entry.size();
  }
  if (!isStacked) {
    column.batchEntries = entry[0];
    entry = entry.subspan(1);
  }
  column.entryElements = std::reduce(entry.begin(), entry.end(), int64_t{1}, std::multiplies());
  for (Part& part : column.parts) {
    const absl::StatusOr<int64_t> entries = countEntries(input, part.tensor, entry);
    MW_RETURN_IF_ERROR(withPrefix(entries.status(), inFile(part.path)));
    const std::optional<int64_t> total = checkedSum(column.entries, *entries);
    if (!total)
      return invalidInput(inFiles(files), "'", input.name(), "' has too many rows to count");
    part.firstEntry = std::exchange(column.entries, *total);
  }
  std::vector<int64_t> whole = {column.entries};
  whole.insert(whole.end(), entry.begin(), entry.end());
  absl::Status status;
  if (column.entries < column.batchEntries) {
    status = wrongShape(input, whole, "give it at least one");
  } else if (column.entries % column.batchEntries != 0 &&
             options_.lastBatch == LastBatch::kRefuse) {
    status =
        wrongShape(input, whole,
                   absl::StrCat("cut or pad dimension 0 to a multiple of ", column.batchEntries));
  }
  if (status.ok()) return column;
  return withPrefix(status, inFiles(files));
}

absl::Status Dataset::checkInStep(const Column& first, const Column& other) const {
  if (first.entries == other.entries && first.batchEntries == other.batchEntries) {
    return absl::OkStatus();
  }
  if (first.entries % first.batchEntries != 0 || other.entries % other.batchEntries != 0 ||
      first.entries / first.batchEntries != other.entries / other.batchEntries) {
    return invalidInput(first.describe(), " and ", other.describe(),
                        "; give them equally many, or one for all steps");
  }
  if (!options_.shuffleSeed) return absl::OkStatus();
  return invalidInput("shuffling reorders dimension 0, where '", first.name, "' has the size ",
                      first.entries, " and '", other.name, "' has ", other.entries,
                      "; store both a sample to a row, or both a batch to a row");
}

absl::StatusOr<Dataset> Dataset::bind(const program::Program& program, const TensorSet& tensors) {
  const TensorFile file{.tensors = tensors};
  return bind(program, {&file, 1}, {});
}

absl::StatusOr<Dataset> Dataset::bind(const program::Program& program,
                                      std::span<const TensorFile> files,
                                      const DataOptions& options) {
  MW_RETURN_IF_ERROR(checkAllPresent(program, files));
  Dataset dataset;
  dataset.options_ = options;
  const Column* first = nullptr;
  for (int index = 0; index < program.tensors_size(); ++index) {
    if (program.tensors(index).role() != program::Tensor::INPUT) continue;
    Column& column = dataset.columns_[index];
    MW_ASSIGN_OR_RETURN(column, dataset.bindColumn(program.tensors(index), files));
    if (column.isShared()) continue;
    if (first == nullptr) first = &column;
    if (dataset.batchRows_ == 0 && program.tensors(index).shape_size() > 0) {
      dataset.batchRows_ = program.tensors(index).shape(0);
    }
    MW_RETURN_IF_ERROR(withPrefix(dataset.checkInStep(*first, column), inFiles(files)));
    dataset.leftoverRows_ = column.entries % column.batchEntries;
  }
  return dataset;
}

int64_t Dataset::wholeBatches() const {
  for (const auto& [input, column] : columns_) {
    if (!column.isShared()) return column.entries / column.batchEntries;
  }
  return 1;
}

bool Dataset::shiftRows(int64_t rows) {
  const bool isByRows = std::ranges::all_of(columns_, [&](const auto& entry) {
    return entry.second.isShared() || entry.second.batchEntries == batchRows_;
  });
  if (!isByRows || options_.lastBatch == LastBatch::kDrop) return false;
  shift_ = rows;
  return true;
}

int64_t Dataset::entryAt(const Column& column, int64_t position, int64_t index) const {
  if (column.isShared()) return index;
  const uint64_t perEpoch =
      column.entries - (options_.lastBatch == LastBatch::kDrop ? leftoverRows_ : 0);
  const uint64_t taken = (static_cast<uint64_t>(position) * column.batchEntries) + shift_ + index;
  const auto entry = static_cast<int64_t>(taken % perEpoch);
  if (!options_.shuffleSeed) return entry;
  return shuffledEntry(*options_.shuffleSeed, taken / perEpoch, column.entries, entry);
}

const std::byte* Dataset::find(int input, int64_t position, const ElementRun& run) const {
  const Column& column = columns_.at(input);
  const int64_t size = column.entryElements;
  const int64_t first = run.source / size;
  const int64_t entries = ((run.source + run.count - 1) / size) - first + 1;
  const int64_t entry = entryAt(column, position, first);
  for (int64_t next = 1; next < entries; ++next) {
    if (entryAt(column, position, first + next) != entry + next) return nullptr;
  }
  const Part& part =
      *std::prev(std::ranges::upper_bound(column.parts, entry, {}, &Part::firstEntry));
  const int64_t width = byteWidth(column.type);
  const int64_t begin = ((entry - part.firstEntry) * size) + (run.source % size);
  if (part.tensor.type != column.type ||
      (begin + run.count) * width > std::ssize(part.tensor.data)) {
    return nullptr;
  }
  const std::byte* bytes = part.tensor.data.data() + (begin * width);
  return reinterpret_cast<uintptr_t>(bytes) % width == 0 ? bytes : nullptr;
}

absl::Status Dataset::read(int input, int64_t position, std::span<const ElementRun> runs,
                           std::byte* destination) const {
  const Column& column = columns_.at(input);
  const int64_t size = column.entryElements;
  const int64_t width = byteWidth(column.type);
  int64_t index = -1;
  int64_t entry = 0;
  const Part* part = nullptr;
  for (ElementRun run : runs) {
    while (run.count > 0) {
      if (run.source / size != index) {
        index = run.source / size;
        entry = entryAt(column, position, index);
        part = &*std::prev(std::ranges::upper_bound(column.parts, entry, {}, &Part::firstEntry));
      }
      const int64_t offset = run.source % size;
      const int64_t count = std::min(run.count, size - offset);
      const auto unfit = convertData(part->tensor, ((entry - part->firstEntry) * size) + offset,
                                     count, column.type, destination + (run.destination * width));
      if (unfit) {
        return invalidInput(inFile(part->path), "'", column.name, "' is ",
                            elementTypeName(part->tensor), " and holds ", unfit->value, " at ",
                            formatShape(coordinatesOf(unfit->index, part->tensor.shape)),
                            ", which the program's ", dataTypeName(column.type),
                            " cannot hold; correct the data, or give the model's input that type");
      }
      run = {run.source + count, run.destination + count, run.count - count};
    }
  }
  return absl::OkStatus();
}

}  // namespace meshwright
