#ifndef MESHWRIGHT_DIST_ATTRS_TD
#define MESHWRIGHT_DIST_ATTRS_TD

include "dialects/nn/base.td"
include "mlir/IR/AttrTypeBase.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::meshwright::dist";
  let summary = "How global tensors are dealt to ranks";
  let description = [{
    Types stay global, and nothing here changes a value. An op's `dist.sharding` attribute says
    where its result lies, and a module's `dist.mesh` attribute names the ranks. A model may hold any
    op but those that are `Internal`.
  }];
  let dependentDialects = ["::meshwright::nn::NnDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def Dist_MeshAttr : AttrDef<Dist_Dialect, "Mesh"> {
  let mnemonic = "mesh";
  let summary = "Ranks in a grid with named axes";
  let description = [{
    `ranks` lists the rank at each coordinate, row-major, and is 0, 1, 2, ... by default.

    ```mlir
    #dist.mesh<dp=2, tp=2>
    #dist.mesh<tp=2, ranks [1, 0]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$names,
                        ArrayRefParameter<"int64_t">:$sizes,
                        ArrayRefParameter<"int64_t">:$ranks);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let genMnemonicAlias = 1;
  let genStorageClass = 0;
  let extraClassDeclaration = [{
    int64_t getRankCount() const { return elementsIn(getSizes()); }
    /// Positions count the coordinates row-major.
    int64_t getRankAt(int64_t position) const;
    Shape getCoordinatesAt(int64_t position) const;
    /// Nothing if the rank is outside the mesh.
    std::optional<Shape> getCoordinatesOf(int64_t rank) const;
    /// The sets of ranks that differ only on `axes`, each in the order of its coordinates.
    ::llvm::SmallVector<Shape> getGroups(const Axes& axes) const;
    /// The position of the axis of that name.
    std::optional<int> findAxis(::llvm::StringRef name) const;
    /// "dp*tp".
    std::string getAxesText(const Axes& axes) const;
    /// "dp=2, tp=2".
    std::string getText() const;
  }];
}

def Dist_ShardingAttr : AttrDef<Dist_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "A layout per dimension, and the axes over which the value is partial";
  let description = [{
    | Entry | The dimension is |
    |---|---|
    | `_` | whole, as are those after the last entry |
    | `?` | left to the compiler |
    | `dp*tp` | split over both axes, the first major: ceil(size / ranks) each, until it runs out |
    | `tp{256, 128}` | split into blocks of these lengths |
    | `(3, 384:tp)` | viewed as factors of these sizes, each whole or split as above |

    A partial value is the reduction of what the ranks along those axes hold: their `sum`,
    `avg`, `max`, `min` or `prod`.

    ```mlir
    #dist.sharding<#mesh, [dp, _], partial sum tp>
    ```
  }];
  let parameters = (ins "MeshAttr":$mesh, AttrParameter<"Spec", "", "const Spec&">:$spec);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    /// The entries, as a plan's `spec` has them: "dp, _".
    std::string getDimsText() const;
    /// For messages: `[dp, _], partial sum over tp on "dp=2, tp=2"`, without the mesh if that is
    /// the `understood` one.
    std::string describe(MeshAttr understood) const;
    /// Fails unless it can describe a tensor of `shape`.
    ::llvm::LogicalResult verifyFor(::llvm::ArrayRef<int64_t> shape,
        ::llvm::function_ref<::mlir::InFlightDiagnostic()> emitError) const;
  }];
}

#endif
