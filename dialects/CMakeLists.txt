meshwright_precompile(meshwright_mlir_headers)

meshwright_mlir_library(meshwright_dialects
  nn/attributes.cc
  nn/batching.cc
  nn/builder.cc
  nn/derivatives.cc
  nn/factor_rule.cc
  nn/lowering/element_emitter.cc
  nn/lowering/evaluate.cc
  nn/lowering/index.cc
  nn/lowering/lanes.cc
  nn/lowering/taps.cc
  nn/ops.cc
  nn/ops/attention.cc
  nn/ops/boundary.cc
  nn/ops/composite.cc
  nn/ops/convolution.cc
  nn/ops/derivative.cc
  nn/ops/dot.cc
  nn/ops/generator.cc
  nn/ops/identities.cc
  nn/ops/indexing.cc
  nn/ops/pooling.cc
  nn/ops/random.cc
  nn/ops/reduction.cc
  nn/ops/slicing.cc
  nn/ops/training.cc
  nn/sliding.cc
  nn/ops/view.cc)

foreach(pair "h;decls" "cc;defs")
  list(GET pair 0 suffix)
  list(GET pair 1 kind)
  foreach(dialect nn)
    meshwright_tablegen(meshwright_dialects ${dialect}/ops.td ${dialect}/ops.${suffix}.inc
      -gen-op-${kind})
    meshwright_tablegen(meshwright_dialects ${dialect}/ops.td ${dialect}/dialect.${suffix}.inc
      -gen-dialect-${kind} -dialect=${dialect})
  endforeach()
  meshwright_tablegen(meshwright_dialects nn/ops/random.td nn/attrs.${suffix}.inc
    -gen-attrdef-${kind})
  meshwright_tablegen(meshwright_dialects nn/base.td nn/enums.${suffix}.inc -gen-enum-${kind})
  meshwright_tablegen(meshwright_dialects nn/base.td nn/interfaces.${suffix}.inc
    -gen-op-interface-${kind})
endforeach()

meshwright_mlir_library(meshwright_dist
  dist/bucket.cc
  dist/layout.cc
  dist/local_map.cc
  dist/mesh.cc
  dist/micro_batch.cc
  dist/ops.cc
  dist/remembered.cc
  dist/sharding.cc
  dist/spec.cc
  dist/step.cc
  exec/attention.cc
  exec/convolution.cc
  exec/ops.cc
  DEPS meshwright_dialects)

foreach(pair "h;decls" "cc;defs")
  list(GET pair 0 suffix)
  list(GET pair 1 kind)
  foreach(dialect dist exec)
    meshwright_tablegen(meshwright_dist ${dialect}/ops.td ${dialect}/ops.${suffix}.inc
      -gen-op-${kind})
    meshwright_tablegen(meshwright_dist ${dialect}/ops.td ${dialect}/dialect.${suffix}.inc
      -gen-dialect-${kind} -dialect=${dialect})
  endforeach()
  meshwright_tablegen(meshwright_dist dist/attrs.td dist/attrs.${suffix}.inc
    -gen-attrdef-${kind} -attrdefs-dialect=dist)
  meshwright_tablegen(meshwright_dist exec/enums.td exec/enums.${suffix}.inc -gen-enum-${kind})
endforeach()

meshwright_precompile(meshwright_dialect_headers ${MESHWRIGHT_COMMON_HEADERS} dist/ops.h exec/ops.h
                      DEPS meshwright_dist absl::statusor protobuf::libprotobuf)
