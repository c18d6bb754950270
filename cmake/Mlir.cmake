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

add_library(meshwright_mlir INTERFACE)
target_include_directories(meshwright_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(meshwright_mlir INTERFACE MLIR LLVM)
# The compiler's time goes into MLIR and LLVM, so its own code is built for a quick build.
target_compile_options(meshwright_mlir INTERFACE $<$<CONFIG:Release>:-O1>)

# meshwright_precompile(NAME HEADERS... [DEPS libraries...]): libraries that are declared from now on
# share a precompiled header of MLIR's core and HEADERS.
function(meshwright_precompile name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" DEPS)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${name}.cc CONTENT "")
  add_library(${name} STATIC ${PROJECT_BINARY_DIR}/${name}.cc)
  target_link_libraries(${name} PRIVATE meshwright_mlir ${arg_DEPS})
  target_precompile_headers(${name} PRIVATE
    <map> <set> <llvm/ADT/TypeSwitch.h> <mlir/Pass/PassManager.h>
    ${PROJECT_SOURCE_DIR}/dialects/mlir.h ${arg_UNPARSED_ARGUMENTS})
  set_property(GLOBAL PROPERTY MESHWRIGHT_PRECOMPILED ${name})
endfunction()

# meshwright_mlir_library(NAME SOURCES... DEPS libraries...)
function(meshwright_mlir_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" DEPS)
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC meshwright_mlir ${arg_DEPS})
  get_property(precompiled GLOBAL PROPERTY MESHWRIGHT_PRECOMPILED)
  target_precompile_headers(${name} REUSE_FROM ${precompiled})
endfunction()
