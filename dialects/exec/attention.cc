#include "dialects/exec/attention.h"

namespace meshwright::exec {

std::optional<AttentionMatrix> matrixOf(AttentionOp op, AttentionRole role) {
  const auto index = static_cast<size_t>(role);
  const auto attribute = op.getAccesses().getAs<DenseI64ArrayAttr>(kAttentionRoles[index]);
  if (!attribute) return std::nullopt;
  const ArrayRef<int64_t> listed = attribute;
  const ArrayRef<int64_t> batch = op.getSizes().drop_back(4);
  const ArrayRef<int64_t> sizes = op.getSizes().take_back(4);
  const std::pair query{sizes[0], sizes[2]};
  const std::pair key{sizes[1], sizes[2]};
  const std::pair value{sizes[1], sizes[3]};
  const std::pair scores{sizes[0], sizes[1]};
  const std::pair output{sizes[0], sizes[3]};
  const std::pair<int64_t, int64_t> statistics{3, sizes[0]};
  const auto [rows, columns] = std::array{query,  key,   value, scores, scores,    output,
                                          output, query, key,   value,  statistics}[index];
  const auto position = static_cast<unsigned>(listed[0]);
  const Value tensor = position < op->getNumOperands()
                           ? op->getOperand(position)
                           : op->getResult(position - op->getNumOperands());
  return AttentionMatrix{role, position, tensor,
                         MatrixAccess{listed[1], batch, listed.slice(2, batch.size()), rows,
                                      columns, listed.drop_back().back(), listed.back()}};
}

SmallVector<AttentionMatrix> matricesOf(AttentionOp op) {
  SmallVector<AttentionMatrix> matrices;
  for (const size_t role : llvm::seq(kAttentionRoles.size())) {
    if (auto matrix = matrixOf(op, static_cast<AttentionRole>(role))) matrices.push_back(*matrix);
  }
  return matrices;
}

LogicalResult AttentionOp::verify() {
  if (getSizes().size() < 4 || *llvm::min_element(getSizes()) < 1) {
    return emitOpError("needs at least four sizes, all positive");
  }
  for (const NamedAttribute entry : getAccesses()) {
    const auto listed = dyn_cast<DenseI64ArrayAttr>(entry.getValue());
    if (!llvm::is_contained(kAttentionRoles, entry.getName().getValue()) || !listed ||
        listed.size() != std::ssize(getSizes()) || *llvm::min_element(listed.asArrayRef()) < 0 ||
        listed[0] >= getNumOperands() + getNumResults()) {
      return emitOpError() << "needs " << entry.getName() << " to be a role, with a tensor's "
                           << "position, an offset and a stride per dimension, none negative";
    }
  }
  for (const StringRef role : {"query", "key", "value"}) {
    if (!getAccesses().contains(role)) return emitOpError() << "has no access for the " << role;
  }
  for (const AttentionMatrix& matrix : matricesOf(*this)) {
    if (matrix.access.offset + matrix.access.span() > elementsIn(matrix.tensor)) {
      return emitOpError() << "reaches past the end of a " << matrix.tensor.getType();
    }
  }
  return success();
}

}  // namespace meshwright::exec
