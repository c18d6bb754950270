// Mutates one of a Paddle model's files. A .pdmodel changes by fields, or gains an op of the table.
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frontend/paddle/ops/table.h"
#include "frontend/paddle/pdmodel.pb.h"
#include "tests/fuzz/compiler/driver.h"
#include "tests/fuzz/compiler/message_mutator.h"

namespace meshwright::fuzz {
namespace {

using namespace paddle_import;  // NOLINT(google-build-using-namespace)

// The settings that converters read, by kind.
constexpr std::string_view kFlags =
    "adaptive align_corners align_mode approximate asvector bias_after_scale ceil_mode descending "
    "exclusive flatten global_pooling keepdim largest lower reduce_all reverse soft_label "
    "trainable_statistics transpose_x transpose_y use_global_stats use_softmax";
constexpr std::string_view kIntegers =
    "axis begin_norm_axis diagonal groups ignore_index input_dim_idx k num num_classes num_columns "
    "num_rows out_h out_w output_dim_idx padding_idx repeats start_axis stop_axis upscale_factor";
constexpr std::string_view kLists =
    "axes decrease_axes decrease_axis dilations ends kernel_size output_padding output_size "
    "paddings perm repeat_times sections shape shifts starts steps strides";
constexpr std::string_view kNumbers =
    "alpha beta bias delta epsilon max mean min momentum offset p pad_value porder scale slope std "
    "threshold value values y";
constexpr std::pair<const char*, const char*> kTexts[] = {
    {"data_format", "NHWC"}, {"equation", "ij,jk->ik"}, {"equation", "...i,...i"},
    {"mode", "channel"},     {"mode", "reflect"},       {"mode", "circular"},
    {"pooling_type", "avg"}, {"reduction", "sum"},      {"padding_algorithm", "SAME"}};
constexpr int kFloat32 = 5;

std::vector<std::string> wordsOf(std::string_view text, const char* separators = " ") {
  return absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty());
}

void addSlot(google::protobuf::RepeatedPtrField<pdmodel::Op::Slot>& slots, const std::string& name,
             const std::string& variable) {
  pdmodel::Op::Slot& slot = *slots.Add();
  slot.set_name(name);
  slot.add_variables(variable);
}

class OpAdder {
 public:
  OpAdder(MessageMutator& random, pdmodel::Block& block) : random_(random), block_(block) {
    for (const pdmodel::Op& op : block.ops()) {
      if (op.outputs_size() > 0 && op.outputs(0).variables_size() > 0) {
        names_.push_back(op.outputs(0).variables(0));
      }
    }
    for (int rank = random_.below(6); rank > 0; --rank) shape_.push_back(size());
  }

  void add() {
    constexpr OpRows (*kFamilies[])() = {creationOps, elementwiseOps, indexingOps, layerOps,
                                         lossOps,     reductionOps,   shapeOps,    windowOps};
    const OpRow row = random_.pick(random_.pick(kFamilies)());
    const auto [arguments, results] = row.signature.split("->");
    pdmodel::Op op;
    op.set_type(random_.pick(wordsOf(row.names)));
    for (const std::string& operand : wordsOf(arguments.split(';').first)) {
      if (StringRef(operand).contains('?') && !random_.oneIn(5)) continue;
      addSlot(*op.mutable_inputs(), wordsOf(operand, "?=")[0], input());
      if (random_.oneIn(8)) op.mutable_inputs()->rbegin()->add_variables(input());
    }
    for (const std::string& result : wordsOf(results.empty() ? "out" : results)) {
      addSlot(*op.mutable_outputs(), wordsOf(result, "=")[0], declare({}));
    }
    addSettings(op);
    *block_.add_ops() = op;
    addBoundary("fetch", op.outputs(0).variables(0));
  }

 private:
  int64_t size() { return random_.oneIn(5) ? random_.integer() : 1 + random_.below(3); }

  std::string declare(ArrayRef<int64_t> shape) {
    pdmodel::Variable& variable = *block_.add_variables();
    variable.set_name("v" + std::to_string(random_.below(1 << 16)));
    pdmodel::TensorType& type = *variable.mutable_kind()->mutable_dense()->mutable_type();
    type.set_element(random_.oneIn(3) ? random_.below(7) : kFloat32);
    for (const int64_t each : shape) type.add_shape(random_.oneIn(8) ? size() : each);
    return variable.name();
  }

  void addBoundary(const std::string& type, const std::string& variable) {
    pdmodel::Op& op = *block_.add_ops();
    op.set_type(type);
    addSlot(type == "feed" ? *op.mutable_outputs() : *op.mutable_inputs(), "X", variable);
    setting(op, "col").set_int32_value(0);
  }

  std::string input() {
    if (!names_.empty() && random_.oneIn(2)) return random_.pick(names_);
    const std::string name = declare(
        ArrayRef(shape_).drop_front(random_.oneIn(3) ? random_.below(shape_.size() + 1) : 0));
    addBoundary("feed", name);
    return name;
  }

  static pdmodel::Attribute& setting(pdmodel::Op& op, const std::string& name) {
    pdmodel::Attribute& attribute = *op.add_attributes();
    attribute.set_name(name);
    return attribute;
  }

  void addSettings(pdmodel::Op& op) {
    for (const std::string& name : wordsOf(kFlags)) {
      if (random_.oneIn(4)) setting(op, name).set_flag(random_.oneIn(2));
    }
    for (const std::string& name : wordsOf(kIntegers)) {
      if (!random_.oneIn(4)) setting(op, name).set_int64_value(random_.integer());
    }
    const int rank = static_cast<int>(shape_.size());
    const int lengths[] = {1, rank, 2 * rank, std::max(rank - 2, 0), 6};
    const int length = random_.pick(lengths);
    for (const std::string& name : wordsOf(kLists)) {
      if (random_.oneIn(4)) continue;
      pdmodel::Attribute& list = setting(op, name);
      for (int i = 0; i < length; ++i) {
        list.add_int64_list(random_.oneIn(2) ? size() : random_.integer());
      }
    }
    for (const std::string& name : wordsOf(kNumbers)) {
      if (!random_.oneIn(6)) setting(op, name).set_double_value(random_.real());
    }
    for (const auto& [name, text] : kTexts) {
      if (random_.oneIn(4)) setting(op, name).set_text(text);
    }
  }

  MessageMutator& random_;
  pdmodel::Block& block_;
  std::vector<std::string> names_;
  Shape shape_;
};

void mutateBytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

// Other numbers leave JSON well formed.
void mutateJson(MessageMutator& random, std::string& text) {
  const size_t first = text.find_first_of("-0123456789", random.below(text.size()));
  if (first == std::string::npos || random.oneIn(2)) return mutateBytes(text);
  text.replace(first, text.find_first_not_of("-0123456789", first) - first,
               std::to_string(random.oneIn(4) ? random.below(40) : random.integer()));
}

std::string mutated(std::string_view input, MessageMutator& random) {
  std::vector<std::string> files;
  const bool startsAfresh = random.oneIn(6);
  for (const std::string_view file : filesIn(startsAfresh ? "" : input)) files.emplace_back(file);
  pdmodel::Model model;
  if (!startsAfresh && random.oneIn(6)) {
    mutateBytes(files[random.below(files.size())]);
  } else if (files[0].starts_with('{')) {
    mutateJson(random, files[0]);
  } else {
    if (!model.ParseFromString(files[0]) || model.blocks().empty() || random.oneIn(6)) {
      OpAdder(random, model.blocks().empty() ? *model.add_blocks() : *model.mutable_blocks(0))
          .add();
    } else {
      random.mutate(model);
    }
    files[0] = model.SerializeAsString();
  }
  return absl::StrJoin(files, kNextFile);
}

}  // namespace
}  // namespace meshwright::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  meshwright::fuzz::MessageMutator random(seed);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  return meshwright::fuzz::offer(meshwright::fuzz::mutated(input, random), data, size, room);
}
