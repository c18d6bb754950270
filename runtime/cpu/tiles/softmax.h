// What attention does to one query's scores, between its products.
#pragma once

#include "runtime/cpu/tiles/vector.h"

namespace meshwright::cpu::MW_TILES {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range within(Range other) const { return {greater(begin, other.begin), lesser(end, other.end)}; }
  Range joined(Range other) const { return {lesser(begin, other.begin), greater(end, other.end)}; }
};

// Arrays are indexed by key, and can be read and written as whole vectors.
class QueryRow {
 public:
  QueryRow() = default;
  QueryRow(const AttentionHead& head, int64_t query);

  // Whole vectors, and at least one. The other keys weigh exactly nothing.
  Range keys() const { return {begin_, roundUp(end_, kLanes)}; }

  // Turns products into weights, but for the factor that it returns.
  float exponentiate(float* scores) const;
  // Zeroes the weights that dropout takes.
  void drop(float* weights) const;
  // Finishes the weights, and turns their gradients into those of the products.
  void differentiate(float* weights, float factor, float* gradients) const;
  // Zeroes the rest of `all`, whose ends are whole vectors.
  void clearAround(float* numbers, Range all) const;

 private:
  template <typename Body>
  void forEachVector(Body body) const;

  const float* mask_ = nullptr;
  const uint8_t* kept_ = nullptr;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  float scale_ = 1;
  bool zeroNans_ = false;
};

}  // namespace meshwright::cpu::MW_TILES
