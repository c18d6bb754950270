// A model that Python is tracing.
#pragma once

#include "dialects/dist/ops.h"
#include "dialects/dist/sharding.h"
#include "frontend/model_file.h"
#include "frontend/python/native/binding.h"

namespace meshwright {
struct SearchResult;
}  // namespace meshwright

namespace meshwright::python {

/// Where ops go, and whom their errors blame. Only valid while its graph lives, as are values.
struct Place {
  Block* block;
  Location location;
};

struct Body {
  Block* block;
};

class Graph {
 public:
  Graph(const std::string& planText, const std::string& planName, const std::string& mesh,
        int64_t seed);

  MLIRContext& context() { return context_; }
  ModuleOp module() const { return *module_; }
  Block& main() const { return *main_; }
  const PlanFile& plan() const { return *plan_; }

  /// Throws the errors that have been emitted, if `result` is a failure.
  void require(LogicalResult result);
  template <typename T>
  T require(FailureOr<T> result) {
    require(LogicalResult(result));
    return std::move(*result);
  }
  std::vector<std::string> takeWarnings() { return std::exchange(warnings_, {}); }

  /// Builds at the end of the place's block. If that fails or builds what does not verify, it
  /// leaves nothing behind and throws. No float result is a value that was there before.
  std::vector<Value> build(const Place& place,
                           function_ref<FailureOr<SmallVector<Value>>(nn::Builder&)> builder);

  /// `kind` is input, parameter, frozen or buffer. The first name is the label.
  Value source(Location location, const std::string& kind, const std::vector<std::string>& names,
               RankedTensorType type);
  /// A copy that is a whole model.
  ImportedModel finished();

  /// The pipeline's `segment`, as the last compilation settled it.
  const std::string& segment() const { return segment_; }
  void setSegment(std::string segment) { segment_ = std::move(segment); }
  /// The parameters that the last compilation's step changes.
  const std::vector<std::string>& updated() const { return updated_; }
  void setUpdated(std::vector<std::string> labels) { updated_ = std::move(labels); }
  /// What came of the plan's `auto`; or null.
  const SearchResult* searched() const { return searched_.get(); }
  void setSearched(SearchResult result);

 private:
  void record(const Diagnostic& diagnostic);

  MLIRContext context_;
  OwningOpRef<ModuleOp> module_;
  Block* main_ = nullptr;
  Operation* lastSource_ = nullptr;
  std::optional<PlanFile> plan_;
  std::shared_ptr<const SearchResult> searched_;
  std::string segment_;
  std::vector<std::string> updated_;
  std::string errors_;
  std::vector<std::string> warnings_;
};

/// In the form that the ONNX import gives its ops.
Location inLayers(Location location, ArrayRef<std::string> scopes, ArrayRef<std::string> classes);

/// From NumPy's name.
Type elementTypeNamed(MLIRContext* context, const std::string& name);
DenseElementsAttr toAttribute(MLIRContext* context, const HostTensor& tensor);

/// Null, with an error at `place`, unless `text` is a sharding that fits `shape`, if that is given.
dist::ShardingAttr parseSharding(Location place, const std::string& text,
                                 std::optional<ArrayRef<int64_t>> shape);
/// Likewise for a mesh.
dist::MeshAttr parseMesh(Location place, const std::string& text);

/// Builds the function of that name.
std::vector<Value> callFunction(Graph& graph, const Place& place, const std::string& name,
                                const nb::tuple& arguments);
void bindCompilation(nb::class_<Graph>& graph);
void bindSplice(nb::class_<Graph>& graph);
void bindPipeline(nb::module_& module, nb::class_<Graph>& graph);
void bindShardings(nb::module_& module, nb::class_<Graph>& graph);

}  // namespace meshwright::python
