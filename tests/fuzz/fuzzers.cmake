# A fuzzer is the ordinary build with instrumented copies of a few folders linked in front of it,
# so that it needs no second build of everything.
set(MESHWRIGHT_FUZZ_SANITIZERS -fsanitize=address,undefined -fno-sanitize=vptr,function
                               -fno-sanitize-recover=all)

function(meshwright_instrument target)
  # Abseil's tables would otherwise differ in layout from those of its library.
  target_compile_definitions(${target} PRIVATE NDEBUG_SANITIZER _GLIBCXX_ASSERTIONS
                                               FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
  target_compile_options(${target} PRIVATE
    -O1 -UNDEBUG -gline-tables-only -fsanitize=fuzzer-no-link ${MESHWRIGHT_FUZZ_SANITIZERS})
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# meshwright_instrumented_copy(RESULT LIBRARY PREFIX): a library of those of LIBRARY's sources whose
# paths start with PREFIX, or nothing if it has none.
function(meshwright_instrumented_copy result library prefix)
  string(MAKE_C_IDENTIFIER "instrumented_${library}_${prefix}" copy)
  if(NOT TARGET ${copy})
    get_target_property(folder ${library} SOURCE_DIR)
    get_target_property(listed ${library} SOURCES)
    set(sources "")
    foreach(source IN LISTS listed)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      string(FIND ${source} ${PROJECT_SOURCE_DIR}/${prefix} at)
      if(at EQUAL 0)
        list(APPEND sources ${source})
      endif()
    endforeach()
    if(NOT sources)
      set(${result} "" PARENT_SCOPE)
      return()
    endif()
    add_library(${copy} OBJECT ${sources})
    target_link_libraries(${copy} PRIVATE ${library})
    target_include_directories(${copy} SYSTEM PRIVATE $<TARGET_PROPERTY:${library},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${copy} PRIVATE $<TARGET_PROPERTY:${library},COMPILE_DEFINITIONS>)
    meshwright_instrument(${copy})
    get_target_property(dependencies ${library} LINK_LIBRARIES)
    list(LENGTH sources count)
    if("meshwright_mlir" IN_LIST dependencies OR prefix MATCHES "^frontend/")
      # Its time goes into MLIR's library, and optimizing it would take longer than fuzzing it.
      target_compile_options(${copy} PRIVATE -O0)
      set_target_properties(${copy} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
    elseif(count GREATER 3)
      target_precompile_headers(${copy} PRIVATE <absl/status/statusor.h> <google/protobuf/message.h>)
    endif()
  endif()
  set(${result} ${copy} PARENT_SCOPE)
endfunction()

# meshwright_fuzzer(NAME LIBRARIES libraries... INSTRUMENT prefixes... [SOURCES files...]
#                   [MUTATORS files...]):
# build/fuzz/replay-NAME and, on request, fuzz-NAME, from readers/NAME.cc. A prefix is the start of
# paths from the root, such as runtime/io/. Only libFuzzer gets the mutators.
function(meshwright_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;INSTRUMENT;SOURCES;MUTATORS")
  set(sources readers/${name}.cc ${arg_SOURCES})
  add_executable(replay-${name} ${sources})
  target_link_libraries(replay-${name} PRIVATE fuzz_replay ${arg_LIBRARIES})
  target_compile_options(replay-${name} PRIVATE -O0)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    return()
  endif()

  add_executable(fuzz-${name} libfuzzer_entry.cc ${sources} ${arg_MUTATORS})
  meshwright_instrument(fuzz-${name})
  meshwright_link_closure(libraries others ${arg_LIBRARIES})
  foreach(library IN LISTS arg_LIBRARIES libraries)
    foreach(prefix IN LISTS arg_INSTRUMENT)
      meshwright_instrumented_copy(copy ${library} ${prefix})
      target_link_libraries(fuzz-${name} PRIVATE ${copy})
    endforeach()
  endforeach()
  target_link_libraries(fuzz-${name} PRIVATE ${arg_LIBRARIES})
  # A unity object of the ordinary build may define an instrumented function again; the first wins.
  target_link_options(fuzz-${name} PRIVATE
    -fsanitize=fuzzer ${MESHWRIGHT_FUZZ_SANITIZERS} LINKER:--allow-multiple-definition)
endfunction()
