#include "passes/codegen/program_writer.h"

#include "dialects/exec/ops.h"
#include "passes/codegen/cpu/link.h"
#include "passes/codegen/cuda/ptx.h"
#include "passes/codegen/describe_kernels.h"
#include "passes/codegen/task_writer.h"
#include "passes/model.h"
#include "passes/random/seed.h"
#include "runtime/program/initial_values.h"

namespace meshwright {
namespace {

void writeMesh(dist::MeshAttr mesh, program::Mesh& out) {
  for (auto [name, size] : llvm::zip_equal(mesh.getNames(), mesh.getSizes())) {
    program::Mesh::Axis& axis = *out.add_axes();
    axis.set_name(name.str());
    axis.set_size(size);
  }
  for (const int64_t position : llvm::seq(mesh.getRankCount())) {
    out.add_ranks(static_cast<int32_t>(mesh.getRankAt(position)));
  }
}

/// Describes the first values that need not be stored.
void writeInitializer(exec::TensorOp op, int64_t seed, program::Tensor& out) {
  using Tensor = program::Tensor;
  if (op.getRole() == exec::Role::OptimizerState && !op.getMasterOf()) {
    out.set_initializer(Tensor::ZEROS);
  }
  if (auto draw = dyn_cast_if_present<nn::DrawAttr>(op.getInitAttr())) {
    const bool isUniform = draw.getDistribution() == nn::Distribution::Uniform;
    setDraw(
        out, isUniform ? Tensor::UNIFORM : Tensor::NORMAL, draw.getFirst().getValueAsDouble(),
        draw.getSecond().getValueAsDouble(), draw.getSeed() ? draw.getSeed().getInt() : seed,
        draw.getStream() ? draw.getStream().getValue() : op.getMasterOf().value_or(op.getLabel()));
  } else if (auto splat = dyn_cast_if_present<SplatElementsAttr>(op.getInitAttr())) {
    out.set_initializer(Tensor::FILLED);
    auto element = splat.getSplatValue<TypedAttr>();
    const Type type = op.getType().getElementType();
    if (element.getType() != type) {
      element = FloatAttr::get(type, cast<FloatAttr>(element).getValueAsDouble());
    }
    out.set_element(bytesOf(DenseElementsAttr::get(op.getType().clone(Shape()), element)));
  }
}

void writeTensor(exec::TensorOp op, int64_t seed, program::Tensor& out) {
  using Tensor = program::Tensor;
  constexpr std::array kRoles{Tensor::INPUT,           Tensor::PARAMETER, Tensor::BUFFER,
                              Tensor::OPTIMIZER_STATE, Tensor::OUTPUT,    Tensor::METRIC};
  const ArrayRef<int64_t> shape = op.getType().getShape();
  out.set_name(op.getLabel().str());
  out.set_role(kRoles[static_cast<size_t>(op.getRole())]);
  out.set_type(dataTypeOf(op.getType().getElementType()));
  out.mutable_shape()->Assign(shape.begin(), shape.end());
  writeInitializer(op, seed, out);
  out.set_master_of(op.getMasterOf().value_or("").str());
  if (auto aliases = op->getAttrOfType<ArrayAttr>("nn.aliases")) {
    for (const Attribute alias : aliases) {
      if (auto name = dyn_cast<StringAttr>(alias)) out.add_aliases(name.str());
    }
  }
  if (op.getBucket() && !op.getWhole()) {
    Tensor::Flat& flat = *out.mutable_flat();
    for (const int64_t axis : op.getCutAxesAttr().asArrayRef())
      flat.add_axes(static_cast<int>(axis));
    for (const int64_t cut : op.getCutsAttr().asArrayRef()) flat.add_cuts(cut);
    flat.set_position(static_cast<int64_t>(op.getPosition()));
  }
  for (const dist::DimLayout& layout : dist::Sharding::from(op.getSharding(), shape).dims) {
    program::DimLayout& dim = *out.add_layout();
    for (const dist::Factor& factor : layout) {
      program::DimLayout::Factor& written = *dim.add_factors();
      written.set_size(factor.size);
      written.mutable_axes()->Assign(factor.axes.begin(), factor.axes.end());
      written.mutable_blocks()->Assign(factor.blocks.begin(), factor.blocks.end());
    }
  }
}

void listKernels(ModuleOp kernels, ProgramTables& tables) {
  program::Program& out = tables.program;
  for (Operation& function : kernels.getOps()) {
    auto items = function.getAttrOfType<IntegerAttr>(exec::kWorkItemsAttr);
    auto cost = function.getAttrOfType<IntegerAttr>(exec::kItemCostAttr);
    const bool isGenerated = items && cost;
    if (isGenerated ? items.getInt() == 0 : !isa<func::FuncOp>(function)) continue;
    const StringAttr symbol = SymbolTable::getSymbolName(&function);
    tables.kernels[symbol] = out.kernels_size();
    program::Kernel& kernel = *out.add_kernels();
    kernel.set_symbol(symbol.str());
    writeDescription(kernels, kernel);
    if (!isGenerated) continue;
    kernel.set_work_items(items.getInt());
    kernel.set_item_cost(cost.getInt());
    if (auto threads = function.getAttrOfType<IntegerAttr>(exec::kThreadsAttr)) {
      kernel.set_threads(static_cast<int32_t>(threads.getInt()));
    }
  }
}

LogicalResult writeCode(ModuleOp kernels, program::Program& out) {
  const KernelTarget target = KernelTarget::of(kernels).value();
  out.mutable_target()->set_kind(target.isCuda() ? program::Target::CUDA : program::Target::CPU);
  out.mutable_target()->set_triple(target.triple);
  out.mutable_target()->set_processor(target.processor);
  out.mutable_target()->mutable_features()->Assign(target.features.begin(), target.features.end());
  FailureOr<std::string> image =
      target.isCuda() ? compileToPtx(kernels, target) : linkCpuKernels(kernels, target);
  if (failed(image)) return failure();
  out.set_kernel_image(std::move(*image));
  return success();
}

}  // namespace

program::DataType dataTypeOf(Type element) {
  if (element.isF16()) return program::F16;
  if (element.isBF16()) return program::BF16;
  if (isa<FloatType>(element)) return element.isF32() ? program::F32 : program::F64;
  switch (element.getIntOrFloatBitWidth()) {
    case 1:
      return program::BOOL;
    case 8:
      return program::I8;
    case 16:
      return program::I16;
    case 32:
      return program::I32;
    default:
      return program::I64;
  }
}

std::string bytesOf(DenseElementsAttr value) {
  std::string bytes;
  if (value.getElementType().isInteger(1)) {
    for (const bool element : value.getValues<bool>()) bytes += element ? '\1' : '\0';
    return bytes;
  }
  const ArrayRef<char> raw = value.getRawData();
  for (int64_t copies = value.isSplat() ? value.size() : 1; copies > 0; --copies) {
    bytes.append(raw.begin(), raw.end());
  }
  return bytes;
}

bool isLowered(ModuleOp module) {
  const ModuleOp kernels = exec::kernelModuleOf(module);
  return kernels && KernelTarget::of(kernels);
}

FailureOr<program::Program> writeProgram(ModuleOp module, bool withCode) {
  const FailureOr<int64_t> seed = seedOf(module);
  if (failed(seed)) return failure();
  ProgramTables tables;
  program::Program& out = tables.program;
  out.set_compiler_version(MESHWRIGHT_VERSION);
  DenseMap<dist::MeshAttr, int> meshes;
  for (auto tensor : module.getOps<exec::TensorOp>()) {
    auto [mesh, isNew] = meshes.try_emplace(tensor.getSharding().getMesh(), out.meshes_size());
    if (isNew) writeMesh(mesh->first, *out.add_meshes());
    const StringAttr name = tensor.getBucket() ? tensor.getBucketAttr() : tensor.getLabelAttr();
    const int64_t start = tensor.getWhole() ? static_cast<int64_t>(tensor.getPosition()) : 0;
    tables.tensors[{tensor.getRole(), name}].emplace_back(
        out.tensors_size(), start * byteWidthOf(tensor.getType().getElementType()));
    writeTensor(tensor, *seed, *out.add_tensors());
    out.mutable_tensors()->rbegin()->set_mesh(mesh->second);
  }
  listKernels(exec::kernelModuleOf(module), tables);
  if (withCode && failed(writeCode(exec::kernelModuleOf(module), out))) return failure();
  for (auto ranks : module.getOps<exec::RankClassOp>()) {
    if (failed(writeRankClass(ranks, tables))) return failure();
    out.set_world_size(out.world_size() + static_cast<int32_t>(ranks.getRanks().size()));
  }
  return std::move(out);
}

}  // namespace meshwright
