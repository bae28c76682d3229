#pragma once

#include "proto/service.pb.h"

namespace weft {

// Whether the test data is measured on the way, and the best weights are kept.
bool keeps_best(const proto::Evaluation& settings);
bool is_out_of_patience(const proto::Evaluation& settings, const stored::Standing& standing);

// "Best accuracy 0.8785, at step 930".
std::string describe(const stored::Standing& standing);

// Says when the test data is measured, which weights are best, and when to give up. Its standing is all its state.
class Referee {
 public:
  Referee(const proto::Evaluation& settings, const plan::Plan& plan, stored::Standing earlier);

  // The first step after this one at which a measurement is due, if there are steps enough.
  int64_t next_due(int64_t step) const;
  // Returns whether these are the best weights so far. Only a measurement that was due tries its patience, so a run
  // that is ended anywhere and then extended stops where an unbroken one does.
  bool judge(const wire::TestResult& test, bool was_due);

  bool may_give_up() const { return settings_.has_patience(); }
  bool may_give_up_next() const { return may_give_up() && standing_.misses() + 1 >= settings_.patience(); }
  bool gives_up() const { return is_out_of_patience(settings_, standing_); }
  const stored::Standing& standing() const { return standing_; }

 private:
  const proto::Evaluation& settings_;
  // In steps, or 0.
  int64_t period_ = 0;
  stored::Standing standing_;
};

}  // namespace weft
