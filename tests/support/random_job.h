#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace weft::test {

// Draws a smooth branching net twice over: plain, and with partitions and placements.
class RandomJob {
 public:
  explicit RandomJob(unsigned seed)
      : random_(seed),
        groups_(between(0, 1) == 0 ? 1 : between(2, 3)),
        workers_(between(groups_ > 1 ? 1 : 2, 6 - groups_)) {
    // The update of a bias of one number can cancel to nothing, and then has no relative error.
    const std::string channels = std::to_string(between(2, 5));
    add(R"(name: "stem" conv { kernel: 3 pad: 1 channels: )" + channels + " }", true);
    add(R"(name: "bent" tanh {})", true);
    add("conv { kernel: [1, 3] pad: [0, 1] channels: " + channels + " }", true);
    add_sum(between(0, 1) == 0 ? "stem" : "bent");
    add("avg_pool { kernel: 2 stride: 1 }", true);
    if (between(0, 2) == 0) add(fmt::format("dense {{ units: {} }}", between(2, 6)), true);
    add("flatten {}", false);
    const int width = between(2, 21);
    std::vector<std::string> names;
    for (int i = between(1, 4); i >= 0; --i) {
      add(fmt::format(R"(name: "fc{}" dense {{ units: {} use_bias: {} }})", i, width, between(0, 3) > 0), true);
      names.push_back(fmt::format("fc{}", i));
      add(between(0, 1) == 0 ? "tanh {}" : "identity {}", true);
      if (between(0, 1) == 0) add_sum(names[between(0, static_cast<int>(names.size()) - 1)]);
    }
    add("dense { units: 3 }", true);
    add("softmax_loss { label_smoothing: 0.1 class_weights: [1, 2, 0.5] }", true);
    add(R"(input: "fc0" dense { units: 4 })", true);
    add("softmax_loss { loss_weight: 0.5 }", true);

    std::vector<int> shares(groups_ * workers_);
    std::ranges::generate(shares, [&] { return between(0, 4); });
    ++shares[between(0, workers_ - 1)];
    cluster_ = fmt::format("cluster {{ workers: {} groups: {} servers: {} shares: {} micro_batches: {} }}",
                           shares.size(), groups_, between(0, 2), shares, between(0, 1) == 0 ? 1 : between(2, 6));
    rest_ = fmt::format(R"(seed: {} batch_size: {} epochs: 1 updater {{ learning_rate: 0.05 {} sgd {{}} }}
        data {{ train {{ random {{ shape: [{}, 3, 4] classes: 3 samples: {} }} }} }})",
                        seed, between(5, 11), seed % 4 == 0 ? "clip_norm: 0.5" : "", between(1, 3), between(12, 20));
  }

  std::string plain() const { return fmt::format("{}\nnet {{\n{}}}", rest_, plain_); }
  std::string partitioned() const { return fmt::format("{}\n{}\nnet {{\n{}}}", rest_, cluster_, partitioned_); }

 private:
  int between(int lowest, int highest) { return std::uniform_int_distribution(lowest, highest)(random_); }

  void add_sum(const std::string& earlier) {
    const std::string name = fmt::format("last{}", plain_.size());
    add(fmt::format(R"(name: "{}" identity {{}})", name), true);
    add(fmt::format(R"(add {{}} input: ["{}", "{}"])", name, earlier), true);
  }

  void add(const std::string& layer, bool has_every_partition) {
    std::string placement;
    if (between(0, 2) > 0) {
      placement =
          std::string("partition: ") + std::array{"BATCH", "OUTPUT", "INPUT"}[between(0, has_every_partition ? 2 : 0)];
    }
    if (between(0, 1) == 0) {
      std::vector<int> workers(workers_);
      std::ranges::iota(workers, 0);
      std::ranges::shuffle(workers, random_);
      workers.resize(between(1, workers_));
      placement += fmt::format(" workers: {}", workers);
    }
    plain_ += fmt::format("layer {{ {} }}\n", layer);
    partitioned_ += fmt::format("layer {{ {} {} }}\n", layer, placement);
  }

  std::mt19937 random_;
  int groups_;
  // In each group.
  int workers_;
  std::string plain_, partitioned_, cluster_, rest_;
};

}  // namespace weft::test
