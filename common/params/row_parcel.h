#pragma once

#include "common/device/operation.h"
#include "common/plan_queries.h"
#include "common/transport/edge.h"

namespace weft {

// Some rows of a table and their ids, which travel as one tensor: a user's gradients to the owner, or the new values
// back. Zeros are a harmless filler among gradients.
class RowParcel {
 public:
  // For the only piece of a bucket that goes by row.
  RowParcel(const plan::Plan& plan, int bucket, Tensor all)
      : all_(std::move(all)), box_(table_box(plan, bucket)), rows_(all_.count() / (box_[1].size() + 1)) {}

  static Box table_box(const plan::Plan& plan, int bucket) {
    return to_box(plan.pieces(plan.buckets(bucket).pieces(0)).box());
  }
  static Shape shape(const plan::Plan& plan, int bucket, int64_t rows) {
    return {rows * (table_box(plan, bucket)[1].size() + 1)};
  }
  // Of the new values: as many rows as all users touch.
  static Shape reply_shape(const plan::Plan& plan, int bucket) {
    int64_t rows = 0;
    for (const int64_t touched : plan.buckets(bucket).touched_rows()) rows += touched;
    return shape(plan, bucket, rows);
  }
  // Numbered after the chunks' edges, on which the whole table travels at the start.
  static Edge edge(const plan::Plan& plan, Traffic traffic, int bucket, int peer) {
    return {traffic, plan.chunks_size() + bucket, peer};
  }

  const Tensor& all() const { return all_; }
  Tensor values() const { return all_.slice(0, {0, all_.count() - rows_}).rows(box_[1].size()); }
  RowIds rows() const {
    return {all_.slice(0, {all_.count() - rows_, all_.count()}).as(DataType::kInt32), box_[0].begin};
  }

 private:
  Tensor all_;
  Box box_;
  int64_t rows_;
};

// Gradients for some rows of a table. A row may be named more than once.
struct TouchedRows {
  RowIds rows;
  Tensor values;
};

}  // namespace weft
