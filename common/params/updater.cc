#include "common/params/updater.h"

#include <cmath>

#include "common/job/field_error.h"

namespace weft {
namespace {

void check_decay_rate(const google::protobuf::Message& rule, const char* field, double rate) {
  if (!(rate >= 0 && rate < 1)) throw FieldError(rule, field, "{} is {}, but must be from 0 to below 1", field, rate);
}

}  // namespace

void check_updater(const proto::Updater& updater) {
  check_number(updater, "learning_rate", 0);
  require_choice(updater, "rule", "updater");
  if (updater.has_sgd()) {
    const proto::Sgd& sgd = updater.sgd();
    check_decay_rate(sgd, "momentum", sgd.momentum());
    check_number(sgd, "weight_decay", 0);
    if (sgd.nesterov() && sgd.momentum() == 0) {
      throw FieldError(sgd, "nesterov", "nesterov needs a momentum above 0, such as momentum: 0.9");
    }
  } else {
    const proto::AdamW& adam = updater.adamw();
    check_decay_rate(adam, "beta1", adam.beta1());
    check_decay_rate(adam, "beta2", adam.beta2());
    check_number(adam, "epsilon", 1e-30);
    check_number(adam, "weight_decay", 0);
  }
}

UpdateRule update_rule(const proto::Updater& updater) {
  if (updater.has_adamw()) {
    const proto::AdamW& adam = updater.adamw();
    return rule::AdamW{static_cast<float>(1 - adam.beta1()), static_cast<float>(1 - adam.beta2()),
                       static_cast<float>(adam.epsilon()), static_cast<float>(adam.weight_decay())};
  }
  const proto::Sgd& sgd = updater.sgd();
  const auto weight_decay = static_cast<float>(sgd.weight_decay());
  if (sgd.momentum() == 0) return rule::Sgd{weight_decay};
  return rule::Momentum{static_cast<float>(sgd.momentum()), weight_decay, sgd.nesterov()};
}

int state_slots(const UpdateRule& rule) {
  return std::visit([]<class Rule>(const Rule&) { return Rule::kSlots; }, rule);
}

UpdateScalars update_scalars(const proto::Updater& updater, int64_t step) {
  const auto updates = static_cast<double>(step + 1);
  return {static_cast<float>(updater.learning_rate()),
          static_cast<float>(1 / (1 - std::pow(updater.adamw().beta1(), updates))),
          static_cast<float>(1 / std::sqrt(1 - std::pow(updater.adamw().beta2(), updates)))};
}

}  // namespace weft
