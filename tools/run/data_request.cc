#include "tools/run/data_request.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/same_inputs.h"

namespace meshwright {

using enum DataOptions::LastBatch;

absl::StatusOr<DataRequest> DataRequest::parse(const CommandLine& line) {
  DataRequest request{.paths = line.texts("--data")};
  request.namesOrder = line.has("--shuffle");
  if (request.namesOrder && line.text("--shuffle") != "none") {
    MW_ASSIGN_OR_RETURN(request.options.shuffleSeed, line.integer("--shuffle", 0, 0, INT64_MAX));
  }
  const std::string last = absl::AsciiStrToLower(line.text("--last-batch"));
  if (!last.empty() && last != "wrap" && last != "drop" && last != "refuse") {
    return invalidInput("--last-batch is '", last, "'; choose from wrap, drop and refuse");
  }
  request.options.lastBatch = last == "drop" ? kDrop : last == "refuse" ? kRefuse : kWrap;
  return request;
}

absl::StatusOr<Dataset> DataRequest::bind(const program::Program& program,
                                          ProcessGroup* processes) const {
  MW_ASSIGN_OR_RETURN(const std::vector<TensorFile> files, readDataFiles(paths));
  if (processes != nullptr) MW_RETURN_IF_ERROR(checkSameData("--data", files, program, *processes));
  absl::StatusOr<Dataset> data = Dataset::bind(program, files, options);
  if (!data.ok()) return withPrefix(data.status(), paths.empty() ? "--data FILE is needed: " : "");
  if (processes != nullptr && processes->isFirst() && data->leftoverRows() > 0) {
    absl::FPrintF(stderr, "dist-run: note: the data's last batch is partial, with %d rows; %s\n",
                  data->leftoverRows(),
                  options.lastBatch == kDrop
                      ? "each epoch drops that many"
                      : "the next epoch's first rows fill it, unless you add --last-batch drop");
  }
  return data;
}

void DataRequest::inheritSeed(const DataOrder& earlier, bool tells) {
  if (options.shuffleSeed == earlier.shuffleSeed) return;
  if (!namesOrder) options.shuffleSeed = earlier.shuffleSeed;
  if (!tells) return;
  absl::FPrintF(stderr, "dist-run: note: the checkpoint's run had --shuffle %s%s\n",
                earlier.shuffleSeed ? absl::StrCat(*earlier.shuffleSeed) : "none",
                namesOrder ? "; in another order, this epoch repeats some rows and misses others"
                           : ", and so has this one");
}

void DataRequest::carryOn(Progress& progress, Dataset& data, bool tells) const {
  const DataOrder earlier = progress.dataOrder.value_or(DataOrder());
  DataOrder order{.shuffleSeed = options.shuffleSeed, .batchRows = data.batchRows()};
  if (earlier.batchRows > 0 && order.batchRows > 0 &&
      progress.dataPosition <= (INT64_MAX - earlier.extraRows) / earlier.batchRows) {
    const int64_t rows = (progress.dataPosition * earlier.batchRows) + earlier.extraRows;
    progress.dataPosition = rows / order.batchRows;
    if (data.shiftRows(rows % order.batchRows)) order.extraRows = rows % order.batchRows;
    if (tells && earlier.batchRows != order.batchRows) {
      absl::FPrintF(stderr,
                    "dist-run: note: the checkpoint's run took %d rows in batches of %d; this one "
                    "goes on after %d rows, in batches of %d\n",
                    rows, earlier.batchRows,
                    (progress.dataPosition * order.batchRows) + order.extraRows, order.batchRows);
    }
  }
  progress.dataOrder = order;
}

}  // namespace meshwright
