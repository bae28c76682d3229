#include "common/params/updater.h"

#include <cmath>

#include "common/groups.h"
#include "common/job/field_error.h"
#include "common/params/schedule.h"

namespace weft {
namespace {

using proto::Updater;

// The rules' messages name alike what they have in common, so it is read by name.
class RuleFields {
 public:
  explicit RuleFields(const Updater& updater)
      : rule_(Updater::GetReflection()->GetMessage(updater,
                                                   Updater::descriptor()->FindFieldByNumber(updater.rule_case()))) {}

  const google::protobuf::Message& message() const { return rule_; }
  bool has(const char* name) const { return rule_.GetDescriptor()->FindFieldByName(name) != nullptr; }
  // Zero if the rule has no such setting.
  double exact(const char* name) const {
    return has(name) ? rule_.GetReflection()->GetDouble(rule_, rule_.GetDescriptor()->FindFieldByName(name)) : 0;
  }
  float operator[](const char* name) const { return static_cast<float>(exact(name)); }
  float one_minus(const char* name) const { return static_cast<float>(1 - exact(name)); }

 private:
  const google::protobuf::Message& rule_;
};

// The velocity fades as much in one step of every asynchronous group as it otherwise does in one update, which keeps
// staleness short beside its memory. Its size stays the same, so a checkpoint suits any number of groups.
rule::Momentum momentum_rule(const proto::Sgd& sgd, int missed) {
  const double momentum = std::pow(sgd.momentum(), 1.0 / (missed + 1));
  return {static_cast<float>(momentum), sgd.nesterov(), static_cast<float>((1 - momentum) / (1 - sgd.momentum()))};
}

}  // namespace

void check_updater(const Updater& updater) {
  check_number(updater, "learning_rate", 0);
  for (const char* field : {"clip_norm", "clip_value"}) check_number(updater, field, 1e-30);
  check_schedule(updater.schedule());
  require_choice(updater, "rule", "updater");
  const RuleFields rule(updater);
  for (const char* field : {"momentum", "beta1", "beta2", "alpha", "rho"}) {
    if (const double rate = rule.exact(field); !(rate >= 0 && rate < 1)) {
      throw FieldError(rule.message(), field, "{} is {}, but must be from 0 to below 1", field, rate);
    }
  }
  check_number(rule.message(), "weight_decay", 0);
  if (rule.has("epsilon")) check_number(rule.message(), "epsilon", 1e-30);
  if (updater.sgd().nesterov() && updater.sgd().momentum() == 0) {
    throw FieldError(updater.sgd(), "nesterov", "nesterov needs a momentum above 0, such as momentum: 0.9");
  }
}

UpdateRule update_rule(const Updater& updater, const plan::Treatment& treatment, const proto::Cluster& cluster) {
  const proto::LocalSteps& outer = cluster.local_steps();
  if (treatment.reconciled()) {
    if (treatment.kind() != plan::Treatment::LEARNED || outer.outer_momentum() == 0) return rule::Sgd{};
    return rule::Momentum{static_cast<float>(outer.outer_momentum()), /*nesterov=*/true};
  }
  if (treatment.kind() == plan::Treatment::AVERAGED) return rule::Average{static_cast<float>(treatment.average_rate())};
  if (treatment.kind() != plan::Treatment::LEARNED) return rule::Sgd{};
  const RuleFields rule(updater);
  switch (updater.rule_case()) {
    case Updater::kAdam:
    case Updater::kAdamw:
      return rule::Adam{rule.one_minus("beta1"), rule.one_minus("beta2"), rule["epsilon"]};
    case Updater::kAdamax:
      return rule::Adamax{rule.one_minus("beta1"), rule["beta2"], rule["epsilon"]};
    case Updater::kAdagrad:
      return rule::RootOfSquares{1, 1, rule["epsilon"]};
    case Updater::kAdadelta:
      return rule::Adadelta{rule.one_minus("rho"), rule["epsilon"]};
    case Updater::kRmsprop: {
      const rule::RootOfSquares root{rule["alpha"], rule.one_minus("alpha"), rule["epsilon"]};
      if (rule["momentum"] == 0) return root;
      return rule::RmsPropMomentum{root, rule["momentum"]};
    }
    default:
      if (rule["momentum"] == 0) return rule::Sgd{};
      return momentum_rule(updater.sgd(), missed_updates(cluster));
  }
}

UpdateSettings update_settings(const Updater& updater, const plan::Treatment& treatment,
                               const proto::Cluster& cluster) {
  const proto::LocalSteps& outer = cluster.local_steps();
  if (treatment.reconciled()) {
    return {.rate_multiplier =
                treatment.kind() == plan::Treatment::LEARNED ? static_cast<float>(outer.outer_learning_rate()) : 1};
  }
  UpdateSettings settings{.rate_multiplier = static_cast<float>(treatment.lr_mult()),
                          .clip_norm = static_cast<float>(updater.clip_norm()),
                          .clip_value = static_cast<float>(updater.clip_value())};
  // The highest rate at which SGD is stable falls in proportion to staleness. The adaptive rules bound their own steps.
  if (updater.has_sgd() && treatment.kind() == plan::Treatment::LEARNED)
    settings.rate_multiplier /= static_cast<float>(std::max(missed_updates(cluster), 1));
  (updater.has_adamw() ? settings.decoupled_decay : settings.decay) =
      static_cast<float>(RuleFields(updater).exact("weight_decay") * treatment.decay_mult());
  return settings;
}

int state_slots(const UpdateRule& rule) {
  return std::visit([]<class Rule>(const Rule&) { return Rule::kSlots; }, rule);
}

int state_slots(const plan::Plan& plan, const plan::Treatment& treatment) {
  return state_slots(update_rule(plan.updater(), treatment, plan.cluster()));
}

bool ignores_zero_gradients(const Updater& updater, const plan::Treatment& treatment) {
  return (updater.has_adagrad() || (updater.has_sgd() && updater.sgd().momentum() == 0)) &&
         update_settings(updater, treatment).decay == 0;
}

UpdateScalars update_scalars(const Updater& updater, int64_t step, int64_t steps, int64_t updates) {
  const RuleFields rule(updater);
  const auto count = static_cast<double>(updates + 1);
  return {static_cast<float>(learning_rate_at(updater, step, steps)),
          static_cast<float>(1 / (1 - std::pow(rule.exact("beta1"), count))),
          static_cast<float>(1 / std::sqrt(1 - std::pow(rule.exact("beta2"), count)))};
}

}  // namespace weft
