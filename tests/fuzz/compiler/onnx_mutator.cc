// Mutates an ONNX model's fields, or appends a node that follows its operator's schema.
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "frontend/onnx/import.h"
#include "onnx/defs/schema.h"
#include "tests/fuzz/compiler/message_mutator.h"

namespace meshwright::fuzz {
namespace {

using Attribute = onnx::AttributeProto;
using Tensor = onnx::TensorProto;

constexpr const char* kChoices[] = {
    "SAME_UPPER", "SAME_LOWER", "VALID",       "NOTSET",     "tanh",      "none",
    "add",        "mul",        "max",         "min",        "mean",      "sum",
    "linear",     "cubic",      "nearest",     "asymmetric", "floor",     "align_corners",
    "edge",       "reflect",    "wrap",        "CRD",        "reverse",   "bidirectional",
    "not_larger", "Relu",       "...ij,...jk", "ii->i",      "ij,jk->ik", "gated_delta"};

std::vector<const onnx::OpSchema*> importedOperators() {
  const std::string table = onnxOperatorTable();
  std::vector<const onnx::OpSchema*> schemas;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (absl::StrContains(table, " " + schema.Name() + ",") ||
        absl::StrContains(table, " " + schema.Name() + " |")) {
      schemas.push_back(onnx::OpSchemaRegistry::Schema(schema.Name(), schema.domain()));
    }
  }
  std::ranges::sort(schemas, {}, &onnx::OpSchema::Name);
  return schemas;
}

class NodeAdder {
 public:
  NodeAdder(MessageMutator& random, onnx::ModelProto& model)
      : random_(random), model_(model), graph_(*model.mutable_graph()) {
    for (const auto& input : graph_.input()) names_.push_back(input.name());
    for (const auto& node : graph_.node()) {
      names_.insert(names_.end(), node.output().begin(), node.output().end());
    }
    for (int rank = random_.below(5); rank > 0; --rank) shape_.push_back(size());
  }

  void add() {
    static const std::vector<const onnx::OpSchema*> kOperators = importedOperators();
    const onnx::OpSchema* schema = random_.pick(kOperators);
    if (model_.opset_import().empty()) {
      model_.add_opset_import()->set_version(random_.oneIn(2) ? 27 : 11 + random_.below(16));
    }
    const auto opset = static_cast<int>(model_.opset_import(0).version());
    if (const auto* older = onnx::OpSchemaRegistry::Schema(schema->Name(), opset)) schema = older;

    onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type(schema->Name());
    node.set_domain(schema->domain());
    for (const auto& formal : schema->inputs()) {
      for (int i = copiesOf(formal); i > 0; --i) node.add_input(inputFor(formal));
      if (formal.GetOption() == onnx::OpSchema::Optional && random_.oneIn(2)) {
        node.mutable_input()->rbegin()->clear();
      }
    }
    for (const auto& formal : schema->outputs()) {
      if (formal.GetOption() == onnx::OpSchema::Optional && random_.oneIn(3)) break;
      for (int i = copiesOf(formal); i > 0; --i) node.add_output(newName());
    }
    if (!node.output().empty()) graph_.add_output()->set_name(node.output(0));
    for (const auto& [name, formal] : schema->attributes()) {
      if (formal.required || random_.oneIn(3)) fill(*node.add_attribute(), name, formal.type);
    }
  }

 private:
  using Formal = onnx::OpSchema::FormalParameter;

  int64_t size() { return random_.oneIn(5) ? random_.integer() : 1 + random_.below(3); }
  std::string newName() { return absl::StrCat("v", random_.below(1 << 16)); }
  int copiesOf(const Formal& formal) {
    return formal.GetOption() == onnx::OpSchema::Variadic ? 1 + random_.below(3) : 1;
  }

  std::string inputFor(const Formal& formal) {
    const auto takes = [&](std::string_view type) {
      return std::ranges::any_of(formal.GetTypes(), [&](auto each) { return *each == type; });
    };
    const bool isData = takes("tensor(float)") || takes("seq(tensor(float))");
    if (!names_.empty() && random_.oneIn(isData ? 3 : 10)) return random_.pick(names_);
    const int other = takes("tensor(int64)") ? Tensor::INT64 : Tensor::INT32;
    const int type = isData                                                   ? element_
                     : formal.GetTypes().size() == 1 && takes("tensor(bool)") ? Tensor::BOOL
                                                                              : other;
    const std::string name = newName();
    if (random_.oneIn(isData ? 4 : 1)) {
      fill(*graph_.add_initializer(), type);
      graph_.mutable_initializer()->rbegin()->set_name(name);
      return name;
    }
    onnx::ValueInfoProto& input = *graph_.add_input();
    input.set_name(name);
    input.mutable_type()->mutable_tensor_type()->set_elem_type(type);
    auto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    const size_t dropped = random_.oneIn(3) ? random_.below(shape_.size() + 1) : 0;
    for (size_t dim = dropped; dim < shape_.size(); ++dim) {
      shape.add_dim()->set_dim_value(random_.oneIn(6) ? size() : shape_[dim]);
    }
    return name;
  }

  int listLength() {
    const int rank = static_cast<int>(shape_.size());
    const int likely[] = {1, 2, rank, 2 * rank, std::max(rank - 2, 0), 2 * std::max(rank - 2, 0)};
    return random_.pick(likely);
  }

  void fill(Tensor& tensor, int type) {
    tensor.set_data_type(type);
    int count = 1;
    if (!random_.oneIn(3)) tensor.add_dims(count = listLength());
    for (; count > 0; --count) {
      if (type == Tensor::FLOAT) {
        tensor.add_float_data(static_cast<float>(random_.real()));
      } else if (type == Tensor::DOUBLE) {
        tensor.add_double_data(random_.real());
      } else if (type == Tensor::INT64) {
        tensor.add_int64_data(random_.integer());
      } else {
        tensor.add_int32_data(static_cast<int32_t>(random_.integer()));
      }
    }
  }

  void fill(Attribute& attribute, const std::string& name, Attribute::AttributeType type) {
    attribute.set_name(name);
    attribute.set_type(type);
    if (type == Attribute::INT) attribute.set_i(random_.integer());
    if (type == Attribute::FLOAT) attribute.set_f(static_cast<float>(random_.real()));
    if (type == Attribute::STRING) attribute.set_s(random_.pick(kChoices));
    if (type == Attribute::TENSOR) fill(*attribute.mutable_t(), element_);
    for (int count = listLength(); count > 0; --count) {
      if (type == Attribute::INTS)
        attribute.add_ints(random_.oneIn(2) ? size() : random_.integer());
      if (type == Attribute::FLOATS) attribute.add_floats(static_cast<float>(random_.real()));
      if (type == Attribute::STRINGS) attribute.add_strings(random_.pick(kChoices));
    }
  }

  static constexpr int kElements[] = {Tensor::DOUBLE, Tensor::FLOAT16, Tensor::BFLOAT16,
                                      Tensor::INT64,  Tensor::INT32,   Tensor::INT8,
                                      Tensor::BOOL};

  MessageMutator& random_;
  onnx::ModelProto& model_;
  onnx::GraphProto& graph_;
  std::vector<std::string> names_;
  std::vector<int64_t> shape_;
  int element_ = random_.oneIn(3) ? random_.pick(kElements) : Tensor::FLOAT;
};

}  // namespace
}  // namespace meshwright::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  meshwright::fuzz::MessageMutator random(seed);
  onnx::ModelProto model;
  if (random.oneIn(20)) return LLVMFuzzerMutate(data, size, room);
  if (random.oneIn(6) || !model.ParseFromArray(data, static_cast<int>(size))) model.Clear();
  if (!model.has_graph() || random.oneIn(6)) {
    meshwright::fuzz::NodeAdder(random, model).add();
  } else {
    random.mutate(model);
  }
  return meshwright::fuzz::offer(model.SerializeAsString(), data, size, room);
}
