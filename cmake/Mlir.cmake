# Finds MLIR and defines how the compiler's libraries are built against it.
find_package(MLIR 21.1 CONFIG REQUIRED)
find_package(LLD CONFIG REQUIRED)

# meshwright_tablegen(TARGET FILE.td OUTPUT FLAGS...): adds a generated header to TARGET.
function(meshwright_tablegen target source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${MLIR_TABLEGEN_EXE} ${ARGN} -I${PROJECT_SOURCE_DIR} ${includes} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path} -d ${path}.d
    DEPENDS ${source}
    DEPFILE ${path}.d)
  target_sources(${target} PRIVATE ${path})
endfunction()

# One precompiled header serves every library of the compiler.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/mlir_pch.cc CONTENT "")
add_library(meshwright_mlir STATIC ${PROJECT_BINARY_DIR}/mlir_pch.cc)
target_include_directories(meshwright_mlir SYSTEM PUBLIC ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(meshwright_mlir PUBLIC MLIR LLVM)
# The compiler's time goes into MLIR and LLVM, so its own code is built for a quick build.
target_compile_options(meshwright_mlir PUBLIC $<$<CONFIG:Release>:-O1>)
target_precompile_headers(meshwright_mlir PRIVATE
  <map> <optional> <set> <string> <vector>
  <llvm/ADT/MapVector.h> <llvm/ADT/SetVector.h> <llvm/ADT/TypeSwitch.h>
  <llvm/Support/FormatVariadic.h>
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/Math/IR/Math.h>
  <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h> <mlir/IR/Matchers.h> <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h>)

# meshwright_mlir_library(NAME SOURCES... DEPS libraries...)
function(meshwright_mlir_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" DEPS)
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC meshwright_mlir ${arg_DEPS})
  target_precompile_headers(${name} REUSE_FROM meshwright_mlir)
endfunction()
