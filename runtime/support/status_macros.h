// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define MW_RETURN_IF_ERROR(expression)                                       \
  do {                                                                       \
    if (::absl::Status mwStatus = (expression); !mwStatus.ok()) [[unlikely]] \
      return mwStatus;                                                       \
  } while (false)

#define MW_JOIN_TOKENS(a, b) a##b
#define MW_JOIN(a, b) MW_JOIN_TOKENS(a, b)

// `target` is a declaration or an lvalue. Expands to several statements.
#define MW_ASSIGN_OR_RETURN(target, expression)                                                  \
  auto MW_JOIN(mwResult, __LINE__) = (expression);                                               \
  if (!MW_JOIN(mwResult, __LINE__).ok()) return std::move(MW_JOIN(mwResult, __LINE__)).status(); \
  target = *std::move(MW_JOIN(mwResult, __LINE__)) /* NOLINT(bugprone-macro-parentheses) */
