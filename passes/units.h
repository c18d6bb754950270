// The units in which plans and clusters state memory and time.
#pragma once

namespace meshwright {

inline constexpr double kGib = 1 << 30;
inline constexpr double kMicro = 1e-6;

}  // namespace meshwright
