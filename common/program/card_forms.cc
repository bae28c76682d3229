#include "common/program/card_forms.h"

#include <utility>

#include "common/program/usage.h"

namespace weft {
namespace {

Tensor& summed_by(op::SumRows& sum) { return sum.in; }
Tensor& summed_by(op::ChannelGradientSums& sum) { return sum.gradient; }

class Fuser {
 public:
  explicit Fuser(Script& script) : script_(script), usage_(script) {}

  void fuse() {
    for (size_t at = 0; at < script_.size(); ++at) {
      give_epilogue_to_pool(at);
      round_while_normalising(at);
      give_prelude<op::SumRows>(at);
      give_prelude<op::ChannelGradientSums>(at);
    }
    for (size_t at = 0; at < script_.size(); ++at) pad_rows(at);
    usage_.sweep();
  }

 private:
  // The library leaves a convolution's bias and activation to a pass of their own.
  void give_epilogue_to_pool(size_t at) {
    const auto* pool = operation_as<op::Pool>(script_[at]);
    const std::optional<size_t> source = pool != nullptr ? usage_.private_producer(pool->in) : std::nullopt;
    const auto* convolve = source ? operation_as<op::Convolve>(script_[*source]) : nullptr;
    if (convolve == nullptr || !convolve->out.same_view(pool->in)) return;
    if (convolve->bias && is_written_between(convolve->bias, *source, at)) return;
    op::Convolve plain = *convolve;
    op::Pool fused = *pool;
    std::swap(plain.bias, fused.input_bias);
    std::swap(plain.activation, fused.input_activation);
    usage_.replace(*source, plain);
    usage_.replace(at, fused);
  }

  void round_while_normalising(size_t at) {
    const auto* normalise = operation_as<op::NormaliseChannels>(script_[at]);
    const std::optional<size_t> rounding = normalise != nullptr ? rounding_of(normalise->out) : std::nullopt;
    if (!rounding) return;
    op::NormaliseChannels fused = *normalise;
    fused.rounded = operation_as<op::Copy>(script_[*rounding])->out;
    usage_.remove(*rounding);
    usage_.replace(at, fused);
  }

  // The sum takes the place of the earliest operation that it absorbs and whose result others read.
  template <class Summing>
  void give_prelude(size_t at) {
    const auto* original = operation_as<Summing>(script_[at]);
    if (original == nullptr || original->prelude.exact || original->prelude.rounded) return;
    Summing sum = *original;
    const Tensor summed = summed_by(sum);
    if (!is_whole_temporary(summed) || !usage_.of(summed).front().writes) return;
    std::vector<size_t> absorbed;
    size_t place = at;
    const auto move_to = [&](size_t position) {
      if (position < at && !usage_.can_move_up(at, position)) return false;
      place = std::min(place, position);
      absorbed.push_back(position);
      return true;
    };
    if (const auto rounding = rounding_of(summed); rounding && move_to(*rounding))
      sum.prelude.rounded = operation_as<op::Copy>(script_[*rounding])->out;
    const bool has_other_readers = usage_.of(summed).size() > absorbed.size() + 2;

    const size_t source = usage_.of(summed).front().position;
    const auto* gate = operation_as<op::ActivationGradient>(script_[source]);
    if (gate != nullptr && gate->out.covers_storage() && move_to(source)) {
      summed_by(sum) = gate->gradient.viewed_as(summed.shape());
      std::tie(sum.prelude.y, sum.prelude.kind, sum.prelude.constants) = std::tie(gate->y, gate->kind, gate->constants);
      const std::optional<size_t> earlier = usage_.private_producer(gate->gradient);
      if (earlier && take_terms(sum, *earlier)) absorbed.push_back(*earlier);
    } else if (Summing adding = sum; take_terms(adding, source) && move_to(source)) {
      sum = adding;
    }
    if (absorbed.empty()) return;
    if (has_other_readers && place == source) sum.prelude.exact = summed;
    usage_.remove(at);
    for (const size_t position : absorbed) usage_.remove(position);
    usage_.replace(place, sum);
  }

  // If the instruction adds two tensors that stay as they are.
  bool take_terms(auto& sum, size_t position) {
    const auto* add = operation_as<op::Sum>(script_[position]);
    if (add == nullptr || add->terms.size() != 2 || !add->out.covers_storage()) return false;
    const auto stays = [&](const Tensor& term) { return is_whole_temporary(term) && is_only_computed_on(term); };
    if (!std::ranges::all_of(add->terms, stays)) return false;
    summed_by(sum) = add->terms[0].viewed_as(summed_by(sum).shape());
    sum.prelude.addend = add->terms[1];
    return true;
  }

  // The library's fast products want rows that begin at multiples of 16 bytes, which an odd vocabulary denies them.
  void pad_rows(size_t at) {
    constexpr int64_t kLine = 64;
    const auto* loss = operation_as<op::ClassLoss>(script_[at]);
    if (loss == nullptr || loss->scores.size(1) < kLine || loss->scores.size(1) % 8 == 0) return;
    for (const Tensor& matrix : {Tensor(loss->scores), Tensor(loss->gradient)}) {
      if (!matrix || !is_whole_temporary(matrix)) continue;
      const std::vector<Usage::Mention> mentions = usage_.of(matrix);
      const auto allows = [&](const Usage::Mention& mention) {
        const auto* product = operation_as<op::Matmul>(script_[mention.position]);
        const bool is_factor = product != nullptr && (mention.tensor == &product->a || mention.tensor == &product->b);
        const bool is_result = product != nullptr && mention.tensor == &product->out && !product->addend;
        return (mention.position == at || is_factor || is_result) &&
               (mention.tensor->same_view(matrix) || mention.tensor->same_view(matrix.transposed()));
      };
      if (!std::ranges::all_of(mentions, allows)) continue;
      const Tensor padded = Tensor({matrix.size(0), round_up(matrix.size(1), kLine)}, Layout::kRowMajor, matrix.type())
                                .slice(1, {0, matrix.size(1)});
      for (const Usage::Mention& mention : mentions) {
        usage_.rewrite(mention.position,
                       [&] { *mention.tensor = mention.tensor->same_view(matrix) ? padded : padded.transposed(); });
      }
    }
  }

  // The position of the copy that rounds all of a temporary.
  std::optional<size_t> rounding_of(const Tensor& tensor) {
    if (!is_whole_temporary(tensor)) return std::nullopt;
    for (const Usage::Mention& mention : usage_.of(tensor)) {
      const auto* copy = operation_as<op::Copy>(script_[mention.position]);
      if (copy != nullptr && !mention.writes && copy->in.covers_storage() && copy->out.type() != copy->in.type() &&
          copy->out.type() == DataType::kBFloat16 && is_whole_temporary(copy->out) && copy->in.laid_out_like(copy->out))
        return mention.position;
    }
    return std::nullopt;
  }

  bool is_written_between(const Tensor& tensor, size_t first, size_t last) {
    return std::ranges::any_of(usage_.of(tensor), [&](const Usage::Mention& mention) {
      return mention.writes && mention.position > first && mention.position < last;
    });
  }

  // One that is received may be gone once it has been released.
  bool is_only_computed_on(const Tensor& tensor) {
    return std::ranges::all_of(usage_.of(tensor), [&](const Usage::Mention& mention) {
      return std::holds_alternative<Operation>(script_[mention.position]);
    });
  }

  Script& script_;
  Usage usage_;
};

Tensor* convolved_weight(Instruction& instruction) {
  if (auto* forward = operation_as<op::Convolve>(instruction)) return &forward->weight;
  auto* backward = operation_as<op::ConvolveInputGradient>(instruction);
  return backward != nullptr ? &backward->weight : nullptr;
}

// The library wants them channels-last. As an operation of its own, the copy is made while other layers are computed.
void reorder_weights(Script& script) {
  Script result;
  for (Instruction& instruction : script) {
    if (Tensor* weight = convolved_weight(instruction)) {
      const Tensor reordered(weight->shape(), Layout::kChannelsLast, weight->type());
      if (!weight->laid_out_like(reordered))
        result.emplace_back(op::Copy{reordered, std::exchange(*weight, reordered)});
    }
    result.push_back(std::move(instruction));
  }
  script = std::move(result);
}

}  // namespace

void use_card_forms(Script& script) {
  Fuser(script).fuse();
  reorder_weights(script);
}

}  // namespace weft
