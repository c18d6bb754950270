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
  meshwright_reuse_headers(meshwright_headers ${name})
endfunction()

# meshwright_link_closure(OURS OTHERS TARGET...): what the targets link, directly or not. OURS gets
# the project's libraries, and OTHERS the imported ones that those name.
function(meshwright_link_closure ours_result others_result)
  set(ours "")
  set(others "")
  set(waiting ${ARGN})
  while(waiting)
    list(POP_FRONT waiting target)
    get_target_property(private ${target} LINK_LIBRARIES)
    get_target_property(public ${target} INTERFACE_LINK_LIBRARIES)
    foreach(library IN LISTS private public)
      if(NOT TARGET ${library} OR library IN_LIST ours OR library IN_LIST others)
        continue()
      endif()
      get_target_property(is_imported ${library} IMPORTED)
      if(is_imported)
        list(APPEND others ${library})
      else()
        list(APPEND ours ${library})
        list(APPEND waiting ${library})
      endif()
    endforeach()
  endwhile()
  set(${ours_result} ${ours} PARENT_SCOPE)
  set(${others_result} ${others} PARENT_SCOPE)
endfunction()
