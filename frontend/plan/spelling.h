// Lets a plan be written as people write it. All of this follows from the schema.
#pragma once

#include "dialects/mlir.h"
#include "google/protobuf/message.h"

namespace meshwright {

/// As UTF-8 with plain line ends and no byte order mark. Null if it is broken UTF-16.
std::optional<std::string> decodeText(StringRef contents);

/// Text format or JSON with each field's name as `schema` spells it: `AdamW` and `microBatches`
/// become `adamw` and `micro_batches`. Comments go, but lines stay where they are.
std::string respellFields(StringRef text, const google::protobuf::Descriptor& schema);

/// Trims every text in `message`, and puts those that are keywords in lower case.
void respellValues(google::protobuf::Message& message);

/// The first key that an object in `json` has twice, as a part of `json`. Empty if there is none.
StringRef repeatedKey(StringRef json);

}  // namespace meshwright
