# meshwright_proto(NAME FILE.proto): a library whose header is included by its path from the root.
function(meshwright_proto name file)
  file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  string(REGEX REPLACE "\\.proto$" "" stem ${PROJECT_BINARY_DIR}/${relative})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR} ${relative}
    DEPENDS ${file})
  add_library(${name} STATIC ${stem}.pb.cc)
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
endfunction()
