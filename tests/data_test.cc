// Data files, the loader and starting weights.
#include <gmock/gmock.h>
#include <zlib.h>

#include <numeric>

#include "common/error.h"
#include "common/job/job_file.h"
#include "common/storage/safetensors.h"
#include "common/storage/spool.h"
#include "tests/support/training.h"
#include "worker/data/array_files.h"
#include "worker/data/loader.h"

namespace weft::test {
namespace {

using std::string_literals::operator""s;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<float> numbers_of(const Array& array) {
  std::vector<float> numbers(element_count(array.shape));
  array.read(0, numbers);
  return numbers;
}

std::vector<float> counting(size_t count) {
  std::vector<float> numbers(count);
  std::ranges::iota(numbers, 0);
  return numbers;
}

class Data : public testing::Test {
 protected:
  std::string gzipped(const std::string& bytes) const {
    gzFile file = gzopen((scratch / "zipped").c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return read_file(scratch / "zipped");
  }

  Scratch scratch;
  const std::string idx = "\0\0\x0B\2\0\0\0\2\0\0\0\2\0\1\1\0\xFF\xFF\0\0"s;
};

TEST_F(Data, IdxReadsAlikeGzippedOrNot) {
  for (const std::string& bytes : {idx, gzipped(idx)}) {
    const Array array = read_idx(scratch.write("file", bytes));
    EXPECT_THAT(array.shape, ElementsAre(2, 2));
    EXPECT_THAT(numbers_of(array), ElementsAre(1, 256, -1, 0));
  }
}

TEST_F(Data, NpyReadsAsNumPySavesIt) {
  for (const char* name : {"fortran_big_endian_f8", "f2", "version_2_i2"}) {
    const Array array = read_npy(in_source(fmt::format("tests/reference/{}.npy", name)));
    EXPECT_THAT(array.shape, ElementsAre(4, 3, 2));
    EXPECT_EQ(numbers_of(array), counting(24)) << name;
  }
}

TEST_F(Data, NpyReadsEveryNumberTypeInEitherByteOrderAndLayout) {
  const auto check = [&]<class Number>(const char* type, Number lowest) {
    for (const std::string order : {"<C", ">C", "<F", ">F"}) {
      const std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': (2, 3), }}\n", order[0],
                                             type, order[1] == 'F' ? "True" : "False");
      std::string bytes = "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header;
      for (const int place : order[1] == 'F' ? std::array{0, 3, 1, 4, 2, 5} : std::array{0, 1, 2, 3, 4, 5}) {
        auto raw = std::bit_cast<std::array<char, sizeof(Number)>>(static_cast<Number>(lowest + place));
        if (order[0] == '>') std::ranges::reverse(raw);
        bytes.append(raw.begin(), raw.end());
      }
      const JobFile file = JobFile::from_text(R"(data { train { npy { inputs: "x" } } })", "job");
      const JobData data = read_job_data(file.job(), [&](auto& name) { return scratch.write(name, bytes); });
      std::vector<float> second(3);
      data.train.read(0, 1, second);
      EXPECT_THAT(second, ElementsAre(lowest + 3, lowest + 4, lowest + 5)) << type << order;
      EXPECT_EQ(data.shape.fields(0).highest().value(), lowest + 5);
      EXPECT_EQ(data.shape.fields(0).highest().sample(), 1);
    }
  };
  check("u1", uint8_t{200});
  check("i1", int8_t{-4});
  check("u2", uint16_t{40000});
  check("i2", int16_t{-300});
  check("u4", uint32_t{70000});
  check("i4", int32_t{-70000});
  check("u8", uint64_t{70000});
  check("i8", int64_t{-70000});
  check("f4", -2.5F);
  check("f8", -2.5);
}

TEST_F(Data, AListTooLongToStoreIsStillShuffledWhole) {
  constexpr int64_t kCount = (int64_t{1} << 23) + 1001;
  const Samples order = Samples::below(kCount).shuffled({1, "order"});
  const Samples other = Samples::below(kCount).shuffled({1, "order", 1});
  std::set<int64_t> seen;
  std::array<int, 4> quarters{};
  for (int64_t index = 0; index < 40'000; ++index) {
    ASSERT_TRUE(seen.insert(order[index]).second);
    ++quarters.at(order[index] * 4 / kCount);
  }
  EXPECT_THAT(quarters, testing::Each(testing::AllOf(testing::Gt(9500), testing::Lt(10'500))));
  EXPECT_NE(order.part({0, 5}).list(), other.part({0, 5}).list());
  EXPECT_THAT(Samples::in({{2, 4}, {4, 4}, {7, 10}}).in_streams(2).list(), ElementsAre(2, 8, 3, 9, 7));
}

TEST_F(Data, ALongConvertedCopyMovesToAFile) {
  Spool copy;
  const std::string block(1 << 20, 'a');
  for (int i = 0; i < 70; ++i) copy.append(block);
  copy.append("end");
  const Bytes bytes = std::move(copy).finish();
  EXPECT_EQ(bytes.view.size(), 70 * block.size() + 3);
  EXPECT_EQ(bytes.text().substr(bytes.text().find_first_not_of('a')), "end");
}

TEST_F(Data, AFileCutAnywhereOrExtendedIsRefused) {
  const auto check = [&](const std::string& bytes, const auto& read) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_THROW(read(scratch.write("file", bytes.substr(0, size))), InputError) << size;
    }
  };
  check(idx, read_idx);
  check(gzipped(idx), read_idx);
  check(npy_bytes({2, 2}, counting(4)), read_npy);
  check(read_file(in_source("tests/reference/updaters.safetensors")), read_safetensors);
  EXPECT_THROW(read_idx(scratch.write("file", idx + "x")), InputError);
  EXPECT_THROW(read_npy(scratch.write("file", npy_bytes({2, 2}, counting(5)))), InputError);
  EXPECT_THROW(read_npy(scratch.write("file", npy_bytes({-2, -2}, counting(4)))), InputError);
}

TEST_F(Data, AFlippedBitInAGzippedFileIsFound) {
  std::string bytes = gzipped(idx);
  bytes[bytes.size() - 6] ^= 1;
  EXPECT_THAT([&] { read_idx(scratch.write("file", bytes)); }, ThrowsMessage<InputError>(HasSubstr("damaged")));
}

TEST_F(Data, EachEpochVisitsEverySampleOnceInANewOrder) {
  const JobFile file = JobFile::from_text(R"(data { train { npy { inputs: "x" } } scale: 2 })", "job");
  const Dataset data = read_job_data(file.job(), [&](auto& name) {
                         return scratch.write(name, npy_bytes({23, 1}, counting(23)));
                       }).train;
  const auto device = make_cpu_device({1});
  // More batches than the loader holds at once.
  constexpr int64_t kEpochs = 40;
  const auto of_rows = [](Range rows) {
    return Loader::Settings{10, 10, {0, 3 * kEpochs}, Loader::Order::kShuffled, 1, {{0, false, rows}}, {{0, false}}};
  };
  Loader front(data, of_rows({0, 7}), *device);
  Loader back(data, of_rows({7, 10}), *device);
  std::set<std::vector<float>> orders;
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    std::vector<float> seen;
    for (const int64_t samples : {10, 10, 3}) {
      for (const auto& [loader, rows] : {std::pair(&front, Range{0, 7}), std::pair(&back, Range{7, 10})}) {
        const Loader::Batch& batch = loader->next();
        EXPECT_EQ(batch.counts[0], samples);
        const auto* values = reinterpret_cast<const float*>(batch.feeds[0].get());
        for (int64_t i = 0; i < intersect(rows, Range{0, batch.samples}).size(); ++i) seen.push_back(values[i] / 2);
      }
    }
    EXPECT_THAT(seen, testing::UnorderedElementsAreArray(counting(23)));
    orders.insert(seen);
  }
  EXPECT_EQ(orders.size(), kEpochs);
}

TEST_F(Data, TextIsCutIntoWindowsWhoseLabelsAreTheNextBytesHoweverItWasSaved) {
  const JobFile file =
      JobFile::from_text(R"(data { train { text { path: "text" length: 3 } } holdout { fraction: 0.3 } })", "job");
  for (const char* text : {"ab\ncd\nefghi",
                           "\xEF\xBB\xBF"
                           "ab\r\ncd\r\nefghi"}) {
    const JobData data = read_job_data(file.job(), [&](const std::string& name) { return scratch.write(name, text); });
    ASSERT_EQ(data.train.samples(), 2);
    ASSERT_THAT(data.test->members.list(), ElementsAre(2));
    std::vector<int32_t> window(3);
    data.train.read(0, 1, window);
    EXPECT_THAT(window, ElementsAre('c', 'd', '\n'));
    data.test->read(1, 2, window);
    EXPECT_THAT(window, ElementsAre('f', 'g', 'h'));
  }
  EXPECT_THAT(
      [&] {
        read_text_bytes(scratch.write("text",
                                      "\xFF\xFE"
                                      "a"));
      },
      ThrowsMessage<InputError>(HasSubstr("UTF-16")));
}

class StartingWeights : public testing::Test {
 protected:
  static NamedValues start_with(const std::string& setting) {
    return train_on_threads(in_source("tests/reference/net.pbtxt"), {"steps: 0", setting}).weights;
  }

  const NamedValues saved = read_weights(in_source("tests/reference/start.safetensors"));
};

TEST_F(StartingWeights, ComeBackExactlyThroughAnyPartition) {
  EXPECT_EQ(start_with(R"(cluster { workers: 3 servers: 2 } net { layer { name: "fc1" partition: INPUT } })"), saved);
}

TEST_F(StartingWeights, SkippedOnesAreGlorotUniformWithZeroBiases) {
  const NamedValues weights = start_with(R"(init { skip: "fc1" })");
  EXPECT_EQ(weights.at("fc2.weight"), saved.at("fc2.weight"));
  EXPECT_THAT(weights.at("fc1.bias"), testing::Each(0));
  const double bound = std::sqrt(6.0 / (60 + 11));
  const auto [lowest, highest] = std::ranges::minmax(weights.at("fc1.weight"));
  EXPECT_THAT((std::array{-lowest, highest}),
              testing::Each(testing::AllOf(testing::Le(bound), testing::Gt(0.98 * bound))));
  EXPECT_NE(start_with(R"(seed: 2 init { skip: "fc1" })"), weights);
}

TEST_F(StartingWeights, NamesAndShapesMustMatchUnlessRenamed) {
  const std::string renamed_net = R"(net { layer { flatten {} } layer { name: "a" dense { units: 11 } }
      layer { name: "head" dense { units: 4 } } layer { softmax_loss {} } } )";
  const auto refuses = [](const std::string& setting, const char* why) {
    EXPECT_THAT([&] { start_with(setting); }, ThrowsMessage<InputError>(HasSubstr(why)));
  };
  refuses(renamed_net, R"(has no tensor "a.weight")");
  refuses(renamed_net + R"(init { skip: ["a", "head"] })", "matches no parameter");
  refuses(R"(net { layer { name: "fc2" dense { units: 5 } } })", "has the shape [4, 11], but the net needs [5, 11]");
  const std::string init = R"(init { skip: ["a", "conv1", "blocks", "fc1"] rename { from: "fc2" to: "head" } })";
  EXPECT_EQ(start_with(renamed_net + init).at("head.weight"), saved.at("fc2.weight"));
}

}  // namespace
}  // namespace weft::test
