// Lets Python call a builder by name. Each signature costs one small adapter to compile.
#pragma once

#include "frontend/functions/checks.h"
#include "frontend/python/native/graph.h"

namespace meshwright::python {

using Values = FailureOr<SmallVector<Value>>;
using Function = std::function<Values(nn::Builder&, const nb::tuple&)>;
using FunctionTable = llvm::StringMap<Function>;

/// `Argument<T>::read` gives what converts to a parameter of type T. None is a null tensor.
template <typename T>
struct Argument {
  static T read(nn::Builder& /*builder*/, nb::handle object) { return nb::cast<T>(object); }
};

template <>
struct Argument<nn::Tensor> {
  static nn::Tensor read(nn::Builder& builder, nb::handle object) {
    return object.is_none() ? nn::Tensor() : builder(nb::cast<Value>(object));
  }
};

template <>
struct Argument<StringRef> : Argument<std::string> {};

template <>
struct Argument<Type> {
  static Type read(nn::Builder& builder, nb::handle object) {
    return elementTypeNamed(builder.getContext(), nb::cast<std::string>(object));
  }
};

template <typename T>
struct Argument<ArrayRef<T>> {
  static SmallVector<T> read(nn::Builder& builder, nb::handle object) {
    SmallVector<T> items;
    for (const nb::handle item : object) items.push_back(Argument<T>::read(builder, item));
    return items;
  }
};

inline Values valuesOf(nn::Tensor tensor) { return SmallVector<Value>{tensor}; }
inline Values valuesOf(const fn::Tensors& tensors) { return llvm::to_vector_of<Value>(tensors); }
template <typename T>
Values valuesOf(const FailureOr<T>& result) {
  return failed(result) ? Values() : valuesOf(*result);
}

template <typename... Args, typename Callee>
Function adaptCall(Callee callee) {
  return [callee](nn::Builder& builder, const nb::tuple& arguments) {
    if (arguments.size() != sizeof...(Args)) throw nb::type_error("wrong number of arguments");
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return valuesOf(
          callee(builder, Argument<std::decay_t<Args>>::read(builder, arguments[I])...));
    }(std::index_sequence_for<Args...>());
  };
}

template <typename Result, typename... Args>
Function adapt(Result (*function)(Args...)) {
  return adaptCall<Args...>(
      [function](nn::Builder& /*builder*/, Args... args) { return function(args...); });
}

/// For one that has no tensor from which to take the builder.
template <typename Result, typename... Args>
Function adapt(Result (*function)(nn::Builder&, Args...)) {
  return adaptCall<Args...>(function);
}

/// What frontend/functions has.
void addFormulas(FunctionTable& table);

}  // namespace meshwright::python
