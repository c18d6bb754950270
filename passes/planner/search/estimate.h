// Adds a layout's costs up by layer, and those by stage and over a schedule.
#pragma once

#include "passes/planner/search/candidate.h"
#include "passes/planner/search/op_costs.h"

namespace meshwright::planner {

/// Some layers' needs on one rank. Times and activations are for one micro-batch.
struct Load {
  PassTimes times;
  double keptBytes = 0;
  double largestBytes = 0;
  double enteringBytes = 0;
  double inputBytes = 0;  // And outputs, for the whole batch.
  double weightBytes = 0;
  double trainedElements = 0;
  double reductionSeconds = 0;  // Of gradients, along the axes that ZeRO does not use.

  void add(const Load& other);
};

class Estimator {
 public:
  Estimator(const Graph& graph, const CostModel& model, const Layout& layout,
            const AxisOrder& order, int64_t microBatches);

  /// For `pipeline::cutLayers`.
  std::vector<pipeline::Layer> layers() const;
  /// The candidate has this layout, order and number of micro-batches.
  Estimate estimate(const Candidate& candidate) const;

 private:
  struct Stage;

  Parts partsOf(int op, int64_t microBatches) const;
  Load loadOfOp(int index) const;
  Load loadOfEdge(const Edge& edge) const;
  std::vector<Stage> stagesOf(const Candidate& candidate) const;
  void addStateCosts(Stage& stage, const Candidate& candidate) const;
  double pipelineSeconds(const std::vector<Stage>& stages, const Candidate& candidate) const;

  const Graph& graph_;
  const CostModel& model_;
  OpCosts costs_;
  const Layout& layout_;
  int64_t microBatches_;
  std::vector<Spread> spreads_;
  Spread zeroSpread_;
  Spread stageSpread_{2, 1};
  std::vector<Load> kinds_;
};

}  // namespace meshwright::planner
