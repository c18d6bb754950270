# The part that reads only programs. The rest is among the passes.
add_library(meshwright_replay STATIC cache_model.cc replay.cc routes.cc task_costs.cc)
target_link_libraries(meshwright_replay PUBLIC meshwright_cluster)
meshwright_reuse_headers(meshwright_headers meshwright_replay)
