#include "worker/graph/parameters.h"

#include <cmath>

namespace weft {
namespace {

using Role = ParameterSpec::Role;

proto::Init made_concrete(const proto::Init& init, const Shape& shape) {
  if (!init.has_glorot() && !init.has_he()) return init;
  const auto count = static_cast<double>(element_count(shape));
  const double fan_in = shape.size() > 1 ? count / static_cast<double>(shape[0]) : count;
  const double fan_out = shape.size() > 1 ? count / static_cast<double>(shape[1]) : count;
  const double fans = init.has_he() ? fan_in : fan_in + fan_out;
  proto::Init concrete;
  if (init.he().normal() || init.glorot().normal()) {
    concrete.mutable_gaussian()->set_std(std::sqrt(2 / fans));
  } else {
    concrete.mutable_uniform()->set_low(-std::sqrt(6 / fans));
    concrete.mutable_uniform()->set_high(std::sqrt(6 / fans));
  }
  return concrete;
}

void merge(proto::WeightSettings& outer, const proto::WeightSettings& inner) {
  if (inner.has_init()) outer.clear_init();
  outer.MergeFrom(inner);
}

void describe(plan::Parameter& parameter, const ParameterSpec& spec, const proto::WeightSettings& settings,
              bool frozen) {
  *parameter.mutable_init() = made_concrete(settings.has_init() ? settings.init() : spec.init, spec.shape);
  if (spec.ones.empty() || settings.has_init()) {
    parameter.clear_ones_begin();
    parameter.clear_ones_end();
  } else {
    parameter.set_ones_begin(spec.ones.begin);
    parameter.set_ones_end(spec.ones.end);
  }
  plan::Treatment& treatment = *parameter.mutable_treatment();
  if (spec.role == Role::kCarriedState || frozen) {
    treatment.set_kind(spec.role == Role::kCarriedState ? plan::Treatment::CARRIED : plan::Treatment::FROZEN);
    treatment.set_on_workers(true);
    return;
  }
  if (settings.owner() == proto::WeightSettings::Owner::WORKER) treatment.set_on_workers(true);
  if (spec.role == Role::kAverage) {
    treatment.set_kind(plan::Treatment::AVERAGED);
    treatment.set_average_rate(spec.average_rate);
  }
  if (settings.lr_mult() != 1) treatment.set_lr_mult(settings.lr_mult());
  if (settings.decay_mult() != 1) treatment.set_decay_mult(settings.decay_mult());
}

// The first setting that both give, and give differently.
const char* find_conflict(const proto::WeightSettings& a, const proto::WeightSettings& b) {
  if (a.has_lr_mult() && b.has_lr_mult() && a.lr_mult() != b.lr_mult()) return "lr_mult";
  if (a.has_decay_mult() && b.has_decay_mult() && a.decay_mult() != b.decay_mult()) return "decay_mult";
  if (a.has_owner() && b.has_owner() && a.owner() != b.owner()) return "owner";
  if (a.has_init() && b.has_init() && a.init().SerializeAsString() != b.init().SerializeAsString()) return "init";
  return nullptr;
}

}  // namespace

void check_weight_settings(const proto::WeightSettings& settings) {
  for (const char* field : {"lr_mult", "decay_mult"}) check_number(settings, field, 0);
  if (!settings.has_init()) return;
  const proto::Init& init = settings.init();
  require_choice(init, "kind", "init");
  constexpr double kLargest = 1e30;
  check_number(init.constant(), "value", -kLargest, kLargest);
  check_number(init.uniform(), "low", -kLargest, kLargest);
  check_number(init.uniform(), "high", -kLargest, kLargest);
  if (init.uniform().low() > init.uniform().high()) {
    throw FieldError(init.uniform(), "low", "low is {}, which is above high, {}", init.uniform().low(),
                     init.uniform().high());
  }
  check_number(init.gaussian(), "mean", -kLargest, kLargest);
  check_number(init.gaussian(), "std", 0, kLargest);
}

int ParameterList::add(const std::vector<NamedConfig>& nest, const ParameterSpec& spec, bool frozen) {
  const std::string name = nest.back().name + "." + spec.name;
  proto::WeightSettings settings;
  const proto::WeightSettings* sharer = nullptr;
  std::string inner_name;
  for (const auto& [config, prefix] : nest) {
    if (spec.role != Role::kWeight && spec.role != Role::kBias) break;
    const proto::WeightSettings& own = spec.role == Role::kWeight ? config->weight() : config->bias();
    merge(settings, own);
    if (own.has_share()) std::tie(sharer, inner_name) = std::pair(&own, name.substr(prefix.size()));
  }
  const auto position = static_cast<int>(parameters_.size());
  if (!settings.share().empty()) {
    const auto [entry, is_first] =
        shared_.try_emplace({settings.share(), inner_name}, position, nest.back().name, spec, settings);
    if (!is_first) {
      join(entry->second, nest.back(), spec, settings, *sharer, frozen);
      return entry->second.position;
    }
  }
  plan::Parameter& parameter = parameters_.emplace_back();
  parameter.set_name(name);
  parameter.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
  parameter.mutable_piece_shape()->Assign(spec.piece_shape.begin(), spec.piece_shape.end());
  describe(parameter, spec, settings, frozen);
  if (spec.rows_per_sample > 0) parameter.mutable_treatment()->set_rows_per_sample(spec.rows_per_sample);
  return position;
}

void ParameterList::join(Shared& shared, const NamedConfig& user, const ParameterSpec& spec,
                         const proto::WeightSettings& settings, const proto::WeightSettings& source, bool frozen) {
  plan::Parameter& parameter = parameters_[shared.position];
  const std::string both =
      fmt::format(R"(layers "{}" and "{}" share the weight "{}")", shared.layer, user.name, settings.share());
  const auto permits = [](const proto::WeightSettings& s) {
    return s.share_mode() == proto::WeightSettings::ShareMode::PERMISSIVE;
  };
  const bool same_count = element_count(spec.shape) == element_count(shared.spec.shape);
  if (spec.shape != shared.spec.shape && !(same_count && (permits(settings) || permits(shared.settings)))) {
    throw FieldError(source, "share", "{}, but need the shapes {} and {}; {}", both, to_string(shared.spec.shape),
                     to_string(spec.shape),
                     same_count ? "share_mode: PERMISSIVE would allow that" : "even their counts of numbers differ");
  }
  const bool was_frozen = parameter.treatment().kind() == plan::Treatment::FROZEN;
  if (const char* field = frozen != was_frozen ? "frozen" : find_conflict(shared.settings, settings)) {
    throw FieldError(source, "share", "{}, but differ in {}", both, field);
  }
  const bool was_permissive = permits(shared.settings);
  merge(shared.settings, settings);
  if (was_permissive) shared.settings.set_share_mode(proto::WeightSettings::ShareMode::PERMISSIVE);
  describe(parameter, shared.spec, shared.settings, frozen);
  // Only tables that are alike can hand in rows.
  const int64_t rows = parameter.treatment().rows_per_sample();
  parameter.mutable_treatment()->clear_rows_per_sample();
  if (rows > 0 && spec.rows_per_sample > 0 && spec.shape == shared.spec.shape) {
    parameter.mutable_treatment()->set_rows_per_sample(rows + spec.rows_per_sample);
  }
}

}  // namespace weft
