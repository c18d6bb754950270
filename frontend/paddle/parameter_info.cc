// NAME.pdiparams.info: a pickled dictionary of dictionaries of texts and flags. Only the opcodes
// that build those are known here, so nothing in the file can name code to run.
#include <cstring>
#include <optional>

#include "frontend/paddle/saved_model.h"
#include "runtime/support/errors.h"

namespace meshwright::paddle_import {
namespace {

struct Object {
  std::string_view text;
  bool flag = false;
  std::map<std::string_view, size_t> entries;  // Indices of other objects.
};

class PlainPickle {
 public:
  explicit PlainPickle(std::string_view bytes) : rest_(bytes) {}

  /// Null unless the pickle is whole, and holds plain data only.
  const Object* read() {
    while (!isBroken_) {
      const auto opcode = static_cast<char>(number(1));
      if (opcode == '.') return stack_.size() == 1 ? &objects_[stack_[0]] : nullptr;
      execute(opcode);
    }
    return nullptr;
  }

  const Object* find(const Object& dictionary, std::string_view key) const {
    const auto entry = dictionary.entries.find(key);
    return entry == dictionary.entries.end() ? nullptr : &objects_[entry->second];
  }

  size_t bytesLeft() const { return rest_.size(); }

 private:
  void execute(char opcode) {
    switch (opcode) {
      case '\x80':  // The protocol's version.
        return static_cast<void>(take(1));
      case '\x95':  // The length of a frame.
        return static_cast<void>(take(8));
      case '}':
        return push({});
      case '\x88':
      case '\x89':
        return push({.flag = opcode == '\x88'});
      case 'U':
      case '\x8c':
      case 'X':
        return push({.text = take(number(opcode == 'X' ? 4 : 1))});
      case 'q':
      case 'r':
        return remember(number(opcode == 'r' ? 4 : 1));
      case '\x94':
        return remember(memo_.size());
      case 'h':
      case 'j':
        return recall(number(opcode == 'j' ? 4 : 1));
      case '(':
        return marks_.push_back(stack_.size());
      case 's':
        return setEntries(stack_.size() - 2);
      case 'u':
        setEntries(marks_.empty() ? 0 : marks_.back());
        if (!marks_.empty()) marks_.pop_back();
        return;
      default:
        isBroken_ = true;
    }
  }

  std::string_view take(size_t count) {
    isBroken_ |= count > rest_.size();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  size_t number(size_t bytes) {
    const std::string_view taken = take(bytes);
    uint32_t value = 0;
    if (!isBroken_) std::memcpy(&value, taken.data(), taken.size());
    return value;
  }

  void push(Object object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }

  void remember(size_t key) {
    isBroken_ |= stack_.empty();
    if (!isBroken_) memo_[key] = stack_.back();
  }

  void recall(size_t key) {
    isBroken_ |= !memo_.contains(key);
    if (!isBroken_) stack_.push_back(memo_[key]);
  }

  /// Moves the keys and values from `first` on into the dictionary below them.
  void setEntries(size_t first) {
    isBroken_ |= first == 0 || first > stack_.size();
    if (isBroken_) return;
    for (size_t key = first; key + 1 < stack_.size(); key += 2) {
      objects_[stack_[first - 1]].entries[objects_[stack_[key]].text] = stack_[key + 1];
    }
    stack_.resize(first);
  }

  std::string_view rest_;
  bool isBroken_ = false;
  std::vector<Object> objects_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, size_t> memo_;
};

}  // namespace

absl::Status applyParameterInfo(std::string_view pickle, SavedModel& model) {
  PlainPickle reader(pickle);
  const Object* all = reader.read();
  if (!all) {
    return invalidInput("at byte ", pickle.size() - reader.bytesLeft(), " it is truncated, or ",
                        "holds more than names and flags; ", kSaveAgain);
  }
  for (auto& [name, tensor] : model.stored) {
    const Object* info = reader.find(*all, name);
    if (!info) {
      return invalidInput("it says nothing of '", name,
                          "'; use the files that one paddle.jit.save wrote");
    }
    if (const Object* structured = reader.find(*info, "structured_name")) {
      // One text may serve for every tensor, and each gets a copy.
      constexpr size_t kLongestName = 4096;
      if (structured->text.size() <= kLongestName) tensor.structuredName = structured->text;
    }
    const Object* stops = reader.find(*info, "stop_gradient");
    const bool isParameter = reader.find(*info, "trainable") != nullptr;
    using enum StoredTensor::Role;
    tensor.role = !isParameter ? Buffer : stops && stops->flag ? Frozen : Trained;
  }
  return absl::OkStatus();
}

}  // namespace meshwright::paddle_import
