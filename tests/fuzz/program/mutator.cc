// Changes a program field by field, since few changes of its bytes leave a message.
#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "tests/fuzz/program/forms.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace meshwright::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

class FieldMutator {
 public:
  explicit FieldMutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  void mutate(Message& root) {
    std::vector<Message*> messages;
    collect(root, messages);
    Message& message = *messages[below(messages.size())];
    // Sizes, strides and counts must change together to stay valid.
    do {
      const auto* type = message.GetDescriptor();
      change(message, *type->field(static_cast<int>(below(type->field_count()))));
    } while (below(3) == 0);
  }

 private:
  static void collect(Message& message, std::vector<Message*>& all) {
    all.push_back(&message);
    const auto& access = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    access.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
      if (!field->is_repeated()) collect(*access.MutableMessage(&message, field), all);
      for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i) {
        collect(*access.MutableRepeatedMessage(&message, field, i), all);
      }
    }
  }

  uint64_t changed(uint64_t number) {
    const uint64_t power = uint64_t{1} << below(64);
    const std::array<uint64_t, 12> choices = {0,          1,          below(4),   below(12),
                                              below(300), number + 1, number - 1, number * 2,
                                              number / 2, power,      power - 1,  -power};
    return choices[below(choices.size())];
  }

  void change(Message& message, const FieldDescriptor& field) {
    const auto& access = *message.GetReflection();
    if (!field.is_repeated()) {
      return below(8) == 0 ? access.ClearField(&message, &field) : changeValue(message, field);
    }
    const int size = access.FieldSize(message, &field);
    const auto any = [&] { return static_cast<int>(below(size)); };
    const size_t choice = size == 0 ? 0 : below(4);
    if (choice == 0) return append(message, field, size == 0 ? -1 : any());
    if (choice == 1) return access.SwapElements(&message, &field, any(), any());
    // The last goes, and perhaps another takes its place.
    const int victim = any();
    access.SwapElements(&message, &field, victim, size - 1);
    if (choice == 3) {
      append(message, field, size - 1);
      access.SwapElements(&message, &field, size - 1, size);
    }
    access.RemoveLast(&message, &field);
    if (choice == 3) access.SwapElements(&message, &field, victim, size - 1);
  }

  template <typename Number>
  void appendNumber(Message& message, const FieldDescriptor& field, int model) {
    const auto list = message.GetReflection()->GetMutableRepeatedFieldRef<Number>(&message, &field);
    list.Add(static_cast<Number>(changed(model < 0 ? 0 : list.Get(model))));
  }

  // Something like the element at `model`, if that is not negative.
  void append(Message& message, const FieldDescriptor& field, int model) {
    const auto& access = *message.GetReflection();
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE: {
        Message& added = *access.AddMessage(&message, &field);
        if (model >= 0) added.CopyFrom(access.GetRepeatedMessage(message, &field, model));
        return;
      }
      case FieldDescriptor::CPPTYPE_STRING:
        return access.AddString(&message, &field, text());
      case FieldDescriptor::CPPTYPE_INT32:
        return appendNumber<int32_t>(message, field, model);
      case FieldDescriptor::CPPTYPE_INT64:
        return appendNumber<int64_t>(message, field, model);
      default:
        return appendNumber<uint64_t>(message, field, model);
    }
  }

  std::string text() {
    constexpr std::array kTexts = {"", "w", "x", "ab", "loss", "up", "12345678", "random.step"};
    return kTexts[below(kTexts.size())];
  }

  void changeValue(Message& message, const FieldDescriptor& field) {
    const auto& access = *message.GetReflection();
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        access.MutableMessage(&message, &field);
        return;
      case FieldDescriptor::CPPTYPE_STRING:
        return access.SetString(&message, &field, text());
      case FieldDescriptor::CPPTYPE_BOOL:
        return access.SetBool(&message, &field, !access.GetBool(message, &field));
      case FieldDescriptor::CPPTYPE_ENUM:
        return access.SetEnumValue(&message, &field,
                                   below(field.enum_type()->value_count() + 2) - 1);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return access.SetDouble(&message, &field, std::bit_cast<double>(changed(0)));
      case FieldDescriptor::CPPTYPE_INT32:
        return access.SetInt32(&message, &field, changed(access.GetInt32(message, &field)));
      case FieldDescriptor::CPPTYPE_UINT32:
        return access.SetUInt32(&message, &field, changed(access.GetUInt32(message, &field)));
      case FieldDescriptor::CPPTYPE_INT64:
        return access.SetInt64(&message, &field, changed(access.GetInt64(message, &field)));
      default:
        return access.SetUInt64(&message, &field, changed(access.GetUInt64(message, &field)));
    }
  }

  std::minstd_rand random_;
};

size_t mutateProgram(uint8_t* data, size_t size, size_t room, unsigned seed) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  FieldMutator mutator(seed);
  const bool keepsForm = mutator.below(isProgramFile(bytes) ? 2 : 20) == 0;
  std::optional<program::Program> program = keepsForm ? std::nullopt : decodeProgram(bytes);
  if (!program) return LLVMFuzzerMutate(data, size, room);
  program->clear_kernel_image();
  do {
    mutator.mutate(*program);
  } while (mutator.below(3) == 0);
  const size_t length = program->ByteSizeLong();
  return length <= room && program->SerializeToArray(data, static_cast<int>(length)) ? length
                                                                                     : size;
}

}  // namespace
}  // namespace meshwright::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  return meshwright::fuzz::mutateProgram(data, size, room, seed);
}
