#include "tools/run/data_request.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

using enum DataOptions::LastBatch;

absl::StatusOr<DataRequest> DataRequest::parse(const CommandLine& line) {
  DataRequest request{.paths = line.texts("--data")};
  if (line.has("--shuffle")) {
    MW_ASSIGN_OR_RETURN(request.options.shuffleSeed, line.integer("--shuffle", 0, 0, INT64_MAX));
  }
  const std::string last = absl::AsciiStrToLower(line.text("--last-batch"));
  if (!last.empty() && last != "wrap" && last != "drop" && last != "refuse") {
    return invalidInput("--last-batch is '", last, "'; choose from wrap, drop and refuse");
  }
  request.options.lastBatch = last == "drop" ? kDrop : last == "refuse" ? kRefuse : kWrap;
  return request;
}

absl::StatusOr<Dataset> DataRequest::bind(const program::Program& program, bool tells) const {
  MW_ASSIGN_OR_RETURN(const std::vector<TensorFile> files, readDataFiles(paths));
  absl::StatusOr<Dataset> data = Dataset::bind(program, files, options);
  if (!data.ok()) return withPrefix(data.status(), paths.empty() ? "--data FILE is needed: " : "");
  if (tells && data->leftoverRows() > 0) {
    absl::FPrintF(stderr, "dist-run: note: the data's last batch is partial, with %d rows; %s\n",
                  data->leftoverRows(),
                  options.lastBatch == kDrop
                      ? "each epoch drops that many"
                      : "the next epoch's first rows fill it, unless you add --last-batch drop");
  }
  return data;
}

}  // namespace meshwright
