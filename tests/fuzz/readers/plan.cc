#include "absl/strings/match.h"
#include "runtime/io/file.h"
#include "tests/fuzz/compiler/driver.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {
namespace {

constexpr const char* kModel = R"mlir(
!rows = tensor<8x4xf32>
!weight = tensor<4x4xf32>
#first = loc(fused<{scopes = ["blocks.0"], classes = ["Linear"]}>[unknown])
#second = loc(fused<{scopes = ["blocks.1"], classes = ["Tanh"]}>[unknown])
#third = loc(fused<{scopes = ["blocks.2"], classes = ["Linear"]}>[unknown])
#fourth = loc(fused<{scopes = ["blocks.3"], classes = ["Scale"]}>[unknown])
func.func @main() {
  %x = nn.input "x" : !rows
  %up = nn.parameter "blocks.0.weight" : !weight
  %down = nn.parameter "blocks.2.weight" : !weight
  %scale = nn.buffer "blocks.3.scale" : !rows
  %z = nn.dot "bi,oi->bo" %x, %up : !rows, !weight -> !rows loc(#first)
  %h = nn.tanh %z {nn.name = "hidden"} : !rows loc(#second)
  %fit = nn.dot "bi,oi->bo" %h, %down : !rows, !weight -> !rows loc(#third)
  %logits = nn.mul %fit, %scale : !rows loc(#fourth)
  %loss = nn.reduce sum %logits over [0, 1] : !rows -> tensor<f32>
  nn.output "logits" %logits : !rows
  nn.output "loss" %loss : tensor<f32>
  return
}
)mlir";

}  // namespace

// A plan, and then perhaps its cluster.
bool readInput(std::span<const std::byte> bytes) {
  const std::vector<std::string_view> files = filesIn(asText(bytes));
  if (files.size() == 1) return appliesPlan(files[0], kModel, "");
  // That base would have this machine measured.
  if (absl::StrContainsIgnoreCase(files[1], "local")) return false;
  writeScratchFile("cluster.txtpb", files[1]);
  return appliesPlan(files[0], kModel, "cluster.txtpb");
}

}  // namespace meshwright::fuzz
