#include "tests/fuzz/compiler/message_mutator.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace meshwright::fuzz {

using google::protobuf::Message;
using google::protobuf::Reflection;

int64_t MessageMutator::integer() {
  constexpr int64_t kEdges[] = {16,         17,           64,        100,       257,
                                4096,       65536,        1 << 20,   INT32_MAX, INT32_MIN,
                                1LL << 32,  1LL << 40,    1LL << 44, 1LL << 62, INT64_MAX,
                                -INT64_MAX, -(1LL << 40), INT64_MIN};
  if (oneIn(10)) return pick(kEdges);
  return oneIn(4) ? below(13) - 4 : below(4);
}

double MessageMutator::real() {
  constexpr double kEdges[] = {0.5, -0.5, 0.1, 1e-9, 1e-40, 1e30, -1e30, INFINITY, -INFINITY, NAN};
  return oneIn(2) ? pick(kEdges) : static_cast<double>(integer());
}

void MessageMutator::survey(Message& message) {
  messages_.push_back(&message);
  const Reflection& access = *message.GetReflection();
  std::vector<const Field*> fields;
  access.ListFields(message, &fields);
  for (const Field* field : fields) {
    const bool isList = field->is_repeated();
    for (int i = 0; i < (isList ? access.FieldSize(message, field) : 1); ++i) {
      if (field->message_type()) {
        survey(isList ? *access.MutableRepeatedMessage(&message, field, i)
                      : *access.MutableMessage(&message, field));
      } else if (field->cpp_type() == Field::CPPTYPE_STRING) {
        texts_.emplace_back(field, isList ? access.GetRepeatedString(message, field, i)
                                          : access.GetString(message, field));
      }
    }
  }
}

std::string MessageMutator::textInPlaceOf(std::string text, const Field& field) {
  if (oneIn(12)) return "";
  if (texts_.empty() || oneIn(4)) {
    const size_t size = text.size();
    text.resize(size + 32);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    return text;
  }
  for (int tries = oneIn(3) ? 0 : 50; tries > 0; --tries) {
    if (const auto& [owner, other] = pick(texts_); owner == &field) return other;
  }
  return pick(texts_).second;
}

// A negative index stands for a field that is no list.
void MessageMutator::change(Message& message, const Field& field, int index) {
  const Reflection& access = *message.GetReflection();
  const auto set = [&](auto single, auto repeated, auto value) {
    index < 0 ? (access.*single)(&message, &field, value)
              : (access.*repeated)(&message, &field, index, value);
  };
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return set(&Reflection::SetInt32, &Reflection::SetRepeatedInt32, int32_t(integer()));
    case Field::CPPTYPE_INT64:
      return set(&Reflection::SetInt64, &Reflection::SetRepeatedInt64, integer());
    case Field::CPPTYPE_FLOAT:
      return set(&Reflection::SetFloat, &Reflection::SetRepeatedFloat, float(real()));
    case Field::CPPTYPE_DOUBLE:
      return set(&Reflection::SetDouble, &Reflection::SetRepeatedDouble, real());
    case Field::CPPTYPE_BOOL:
      return set(&Reflection::SetBool, &Reflection::SetRepeatedBool, oneIn(2));
    case Field::CPPTYPE_ENUM:
      return set(&Reflection::SetEnum, &Reflection::SetRepeatedEnum,
                 field.enum_type()->value(below(field.enum_type()->value_count())));
    case Field::CPPTYPE_STRING:
      if (index < 0) {
        return access.SetString(&message, &field,
                                textInPlaceOf(access.GetString(message, &field), field));
      }
      return access.SetRepeatedString(
          &message, &field, index,
          textInPlaceOf(access.GetRepeatedString(message, &field, index), field));
    case Field::CPPTYPE_MESSAGE:
      break;
    default:
      return;
  }
  for (int tries = 50; tries > 0; --tries) {
    const Message& other = *pick(messages_);
    if (other.GetDescriptor() != field.message_type()) continue;
    // One of the two may lie within the other.
    const std::string bytes = other.SerializeAsString();
    Message* own = index < 0 ? access.MutableMessage(&message, &field)
                             : access.MutableRepeatedMessage(&message, &field, index);
    std::ignore = own->ParseFromString(bytes);
    return;
  }
  if (index < 0) access.MutableMessage(&message, &field);
}

void MessageMutator::grow(Message& message, const Field& field) {
  const Reflection& access = *message.GetReflection();
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return access.AddInt32(&message, &field, 0);
    case Field::CPPTYPE_INT64:
      return access.AddInt64(&message, &field, 0);
    case Field::CPPTYPE_FLOAT:
      return access.AddFloat(&message, &field, 0);
    case Field::CPPTYPE_DOUBLE:
      return access.AddDouble(&message, &field, 0);
    case Field::CPPTYPE_STRING:
      return access.AddString(&message, &field, "");
    case Field::CPPTYPE_MESSAGE:
      access.AddMessage(&message, &field);
      return;
    default:
      return;
  }
}

void MessageMutator::mutate(Message& root) {
  messages_.clear();
  texts_.clear();
  survey(root);
  Message& message = *pick(messages_);
  const Reflection& access = *message.GetReflection();
  std::vector<const Field*> fields;
  access.ListFields(message, &fields);
  const google::protobuf::Descriptor& schema = *message.GetDescriptor();
  const Field& field =
      fields.empty() || oneIn(8) ? *schema.field(below(schema.field_count())) : *pick(fields);
  if (!field.is_repeated()) {
    return oneIn(10) ? access.ClearField(&message, &field) : change(message, field, -1);
  }
  const bool grows = access.FieldSize(message, &field) == 0 || oneIn(5);
  if (grows) grow(message, field);
  const int size = access.FieldSize(message, &field);
  if (size == 0) return;
  const int index = grows ? size - 1 : below(size);
  if (grows || !oneIn(4)) return change(message, field, index);
  for (int i = index; i + 1 < size; ++i) access.SwapElements(&message, &field, i, i + 1);
  if (!oneIn(4)) access.RemoveLast(&message, &field);
}

size_t offer(const std::string& bytes, uint8_t* data, size_t size, size_t room) {
  if (bytes.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(bytes, data);
  return bytes.size();
}

}  // namespace meshwright::fuzz
