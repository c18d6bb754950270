# Usage: cmake -DNM=nm -DOBJECTS=a.o;b.o -DOUTPUT=FILE -P WheelSymbols.cmake
#
# Writes a linker script that makes a library export only what OBJECTS name. The linker can then drop
# the rest, and our LLVM stays apart from any other in a Python process. What OBJECTS define is
# exported too, since MLIR's identifiers of traits are inline statics that both sides must share.
function(list_symbols result)
  execute_process(COMMAND ${NM} --portability ${ARGN} ${OBJECTS}
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "\n_Z[A-Za-z0-9_]+" names "\n${listing}")
  list(REMOVE_DUPLICATES names)
  set(${result} "${names}" PARENT_SCOPE)
endfunction()

list_symbols(needed --undefined-only)
list_symbols(named --extern-only)
list(JOIN needed "" needed)
file(WRITE ${OUTPUT} "EXTERN(${needed})\nVERSION {{\nglobal:${named};\nlocal: *;\n};}\n")
