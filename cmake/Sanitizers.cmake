# `tools/dev sanitize` builds the runtime with these, in folders of their own.
set(MESHWRIGHT_SANITIZERS "" CACHE STRING "For -fsanitize=, such as address,undefined or thread")

if(MESHWRIGHT_SANITIZERS)
  if(MESHWRIGHT_BUILD_COMPILER)
    message(FATAL_ERROR "MESHWRIGHT_SANITIZERS needs -DMESHWRIGHT_BUILD_COMPILER=OFF, "
                        "since MLIR's libraries are not instrumented.")
  endif()
  # Optimizing would take longer than it saves the tests.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG -gline-tables-only")
  add_compile_options(-fsanitize=${MESHWRIGHT_SANITIZERS} -fno-sanitize-recover=all)
  if(MESHWRIGHT_SANITIZERS MATCHES address AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
    # Calls compile faster than inlined checks.
    add_compile_options(-fsanitize-address-outline-instrumentation)
  endif()
  add_link_options(-fsanitize=${MESHWRIGHT_SANITIZERS})
  # Abseil's tables would otherwise differ in layout from those of its library.
  add_compile_definitions(NDEBUG_SANITIZER _GLIBCXX_ASSERTIONS)
endif()
