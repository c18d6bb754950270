#include "runtime/cpu/tiles/attention.h"
#include "runtime/cpu/tiles/convolution.h"
#include "runtime/cpu/tiles/panel.h"
#include "runtime/cpu/tiles/precise.h"
#include "runtime/cpu/tiles/product.h"

namespace meshwright::cpu::MW_TILES {

extern const TileKernels kKernels;
const TileKernels kKernels{.panelRows = kPanelRows,
                           .panelColumns = kPanelColumns,
                           .productScratchBytes = productScratchBytes,
                           .multiply = multiply,
                           .convolutions = &kConvolutionKernels,
                           .preciseScratchBytes = preciseScratchBytes,
                           .multiplyPrecisely = multiplyPrecisely,
                           .attentionScratchBytes = attentionScratchBytes,
                           .attend = attend};

}  // namespace meshwright::cpu::MW_TILES
