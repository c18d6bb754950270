// Changes a protobuf field by field. Changed bytes would seldom get past its parser.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "google/protobuf/message.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's own mutations.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace meshwright::fuzz {

class MessageMutator {
 public:
  explicit MessageMutator(unsigned seed) : random_(seed) {}

  void mutate(google::protobuf::Message& root);

  int below(size_t bound) { return static_cast<int>(random_() % bound); }
  bool oneIn(size_t count) { return below(count) == 0; }
  template <typename List>
  const auto& pick(const List& list) {
    return list[below(std::size(list))];
  }
  // Mostly small, and sometimes at the edge of a type or of a limit.
  int64_t integer();
  double real();

 private:
  using Field = google::protobuf::FieldDescriptor;

  void survey(google::protobuf::Message& message);
  void change(google::protobuf::Message& message, const Field& field, int index);
  void grow(google::protobuf::Message& message, const Field& field);
  std::string textInPlaceOf(std::string text, const Field& field);

  std::minstd_rand random_;
  std::vector<google::protobuf::Message*> messages_;
  std::vector<std::pair<const Field*, std::string>> texts_;
};

// Gives libFuzzer `bytes` as the new input if they fit, and otherwise mutates the old one's bytes.
size_t offer(const std::string& bytes, uint8_t* data, size_t size, size_t room);

}  // namespace meshwright::fuzz
