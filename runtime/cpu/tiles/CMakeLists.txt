# meshwright_tiles(NAME FLAG...): this folder's code for one instruction set, in the namespace NAME.
function(meshwright_tiles name)
  set(sources attention.cc packing.cc panel.cc planes.cc precise.cc product.cc softmax.cc table.cc
              taps.cc unpacking.cc winograd.cc)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  add_library(meshwright_tiles_${name} STATIC ${sources})
  target_compile_definitions(meshwright_tiles_${name} PRIVATE MW_TILES=${name})
  target_compile_options(meshwright_tiles_${name} PRIVATE -O2 -ffp-contract=fast ${ARGN})
  if(MESHWRIGHT_SANITIZERS)
    # Unrolled vector code takes minutes to build with UBSan's checks or with line tables.
    target_compile_options(meshwright_tiles_${name} PRIVATE -O1 -g0 -fno-sanitize=undefined)
  else()
    # What is inlined here decides the speed of products, and must not depend on the neighbours.
    set_target_properties(meshwright_tiles_${name} PROPERTIES UNITY_BUILD OFF)
  endif()
endfunction()

add_library(meshwright_tiles INTERFACE)
meshwright_tiles(baseline)
target_link_libraries(meshwright_tiles INTERFACE meshwright_tiles_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  meshwright_tiles(avx2 -mavx2 -mfma -mf16c)
  meshwright_tiles(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
                   -mprefer-vector-width=512)
  target_link_libraries(meshwright_tiles INTERFACE meshwright_tiles_avx2 meshwright_tiles_avx512)
endif()
