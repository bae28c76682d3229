// Reading, changing and checking jobs.
#include <gmock/gmock.h>
#include <google/protobuf/json/json.h>

#include <regex>

#include "cli/planned_job.h"
#include "tests/support/files.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

constexpr const char* kJob = R"(name: "job" batch_size: 4
steps: 2
data { train { random { shape: [2, 6, 6] classes: 3 } } }
net {
  layer { name: "conv" conv { channels: 2 kernel: 3 } }
  layer { name: "flat" flatten {} }
  layer { name: "fc" dense { units: 3 } }
  layer { softmax_loss {} }
}
updater { sgd { momentum: 0.5 } }
)";

class Jobs : public testing::Test {
 protected:
  // The error, without the folder, or "accepted".
  std::string error_in(const std::string& name, const std::string& bytes,
                       const std::vector<std::string>& settings = {}) {
    try {
      const PlannedJob job({.job = scratch.write(name, bytes), .settings = settings});
      return "accepted";
    } catch (const InputError& error) {
      return std::regex_replace(error.what(), std::regex(scratch / ""), "");
    }
  }

  std::string error_after(const std::string& old_text, const std::string& new_text) {
    std::string text = kJob;
    return error_in("job.pbtxt", text.replace(text.find(old_text), old_text.size(), new_text));
  }

  static proto::Job with(const std::string& setting) {
    JobFile file = JobFile::from_text(kJob, "job");
    file.set(setting, "--set");
    return file.job();
  }

  Scratch scratch;
};

TEST_F(Jobs, MistakesAreLocatedAndExplained) {
  const std::vector<std::array<std::string, 3>> cases{
      {"units", "unit", R"(7:30: Dense has no field "unit"; did you mean "units"?)"},
      {"dense {", "Dense\n{", R"(7:22: Layer has no field "Dense"; did you mean "dense"?)"},
      {"momentum", "speed", R"(10:17: Sgd has no field "speed"; the choices are: momentum, nesterov, weight_decay)"},
      {"flatten {}", "flatten {} partition: batch", R"(6:46: partition cannot be batch; did you mean "BATCH"?)"},
      {"flatten {}", "flatten {} partition: INPUT", R"(6:35: flatten layer "flat" cannot be partitioned by INPUT)"},
      {"flatten {}", R"(flatten {} input: "cnov")", R"(6:35: no earlier layer is named "cnov"; did you mean "conv"?)"},
      {"flatten {}", "flatten {} workers: [0, 1]", "6:35: workers names worker 1, but the cluster has 1 worker"},
      {"flatten {}", "reshape { shape: [5, -1] }", "6:34: shape [5, -1] does not hold the 32 numbers"},
      {"flatten {}", "identity {}", "8:3: softmax_loss layer \"softmax_loss_3\" has the input [batch, 2, 4, 3]"},
      {"flatten {}", "", "6:3: a layer needs one of: dense, conv"},
      {"flatten {}", R"(add {} input: ["conv", "data"])", "has [batch, 2, 4, 4] and [batch, 2, 6, 6]"},
      {"flatten {}", R"(flatten {} input: "data")", R"(5:3: nothing reads layer "conv")"},
      {"flatten {}", "max_pool { kernel: 2 pad: 2 }", "6:45: pad is 2x2, but may be at most half"},
      {"flatten {}", "sequential { repeat: 0 }", "6:37: repeat is 0, but must be at least 1"},
      {"flatten {}", "sequential { repeat: 9999 layer { sequential { repeat: 9999 layer { relu {} } } } }",
       "20000 layers"},
      {R"("flat")", R"("conv")", R"(6:11: an earlier layer is named "conv" too)"},
      {R"("flat")", R"("a.b")", R"(6:11: the name "a.b" must be)"},
      {R"("flat")", "“flat”", "6:17: this character cannot stand here"},
      {"units: 3", "units: 0", "7:30: units is 0, but must be at least 1"},
      {"units: 3", "", R"(7:22: dense layer "fc" needs units, such as units: 128)"},
      {"units: 3", "units: 1000000000000", "at most 8 dimensions and 1099511627776 numbers"},
      {"kernel: 3", "kernel: 7", "5:3: conv layer \"conv\" has a 7x7 kernel, which is larger than its input"},
      {"kernel: 3", "kernel: [3, 3, 3]", "5:43: kernel has 3 numbers"},
      {"layer { softmax_loss {} }", "", "4:1: the net has no loss"},
      {R"("job")", R"("\033[2J")", "1:1: the job's name must be one line"},
      {"classes: 3", "classes: 3 samples: 100000000", "3:16: random data of shape [100000000, 2, 6, 6] has more"},
      {"steps: 2", "", "1:1: the job needs one of: steps, epochs"},
      {"steps: 2", "steps: 2 epochs: 1", R"(Field "epochs" is specified along with field "steps")"},
      {"batch_size: 4", "batch_size: -4", "1:13: batch_size is -4, but must be at least 1"},
      {"sgd { momentum: 0.5 }", "", "10:1: updater needs one of: sgd, adamw"},
      {"sgd {", "learning_rate: nan sgd {", "10:11: learning_rate is nan"},
      {"momentum: 0.5", "nesterov: true", "10:17: nesterov needs a momentum"},
      {"flatten {}", "attention { heads: 2 }", "needs [batch, time, features], but its input is [batch, 2, 4, 4]"},
      {"flatten {}", "embedding { units: 2 }", "needs ids, so its input must be the data"},
      {"conv { channels: 2 kernel: 3 }", "embedding { units: 2 }", "needs ids, which are whole numbers from 0"},
      {"kernel: 3", "kernel: 3 groups: 3", "5:53: groups is 3, but must divide both"},
      {"flatten {}", "slice { begin: 1 end: 3 }", "must keep a stretch of the 2 in dimension 1"},
      {"flatten {}", "flatten {} weight { lr_mult: 2 }", "has no weight for these settings"},
      {"softmax_loss {}", "softmax_loss { class_weights: [1, 2] }",
       "class_weights has 2 numbers, but there are 3 classes"},
      {"softmax_loss {}", "mse_loss {}", "it needs a label for each number"},
      {"sgd {", "schedule { table { steps: [5, 5] } } sgd {", "the table's steps must rise"},
      {"steps: 2", "steps: 2 cluster { workers: 2 shares: [1] }", "2:31: shares has 1 number, but the cluster has 2"},
  };
  EXPECT_EQ(error_after("steps", "steps"), "accepted");
  for (const auto& [old_text, new_text, expected] : cases) {
    EXPECT_THAT(error_after(old_text, new_text), AllOf(testing::StartsWith("job.pbtxt:"), HasSubstr(expected)));
  }
}

TEST_F(Jobs, AMistakeInASettingBlamesTheSetting) {
  EXPECT_EQ(error_in("job.pbtxt", kJob, {R"(net { layer { name: "fc" dense { units: -1 } } })"}),
            "--set:1:34: units is -1, but must be at least 1");
  EXPECT_EQ(error_in("job.pbtxt", kJob, {R"(net { layer { name: "fd" workers: 0 } })"}),
            R"(--set:1:7: the job has no layer named "fd" to change; did you mean "fc"?)");
}

TEST_F(Jobs, DeepNestingAndHugeFilesAreRefused) {
  std::string nested = "net {";
  for (int i = 0; i < 100'000; ++i) nested += "layer { sequential {";
  EXPECT_THAT(error_in("job.pbtxt", nested), HasSubstr("too deep"));
  EXPECT_THAT(error_in("job.pbtxt", std::string(size_t{17} << 20, ' ')), HasSubstr("at most 16.0 MB"));
}

TEST_F(Jobs, APlanOfTooManyPartsIsRefused) {
  EXPECT_THAT(
      error_in("job.pbtxt", kJob, {R"(batch_size: 256 cluster { workers: 256 } net { layer { name: "flat" sequential {
      repeat: 50 layer { flatten {} } layer { dense { units: 256 } partition: OUTPUT } } } })"}),
      HasSubstr("more than 500000 parts"));
}

TEST_F(Jobs, EveryFormAndWindowsTextReadAlike) {
  const proto::Job job = with("");
  std::string json;
  ASSERT_TRUE(google::protobuf::json::MessageToJsonString(job, &json).ok());
  const std::string windows = "\xEF\xBB\xBF" + std::regex_replace(kJob, std::regex("\n"), "\r\n");
  for (const auto& [name, bytes] : std::map<std::string, std::string>{
           {"a.pb", job.SerializeAsString()},
           {"a.json", json},
           {"b.JSON", "\xEF\xBB\xBF" + json},
           {"a.txt", windows},
           {"mac.txt", "# comment\r" + std::regex_replace(kJob, std::regex("\n"), "\r")}}) {
    EXPECT_EQ(JobFile::read(scratch.write(name, bytes)).job().SerializeAsString(), job.SerializeAsString()) << name;
  }
}

TEST_F(Jobs, MistakesInJsonAndBinaryAreLocatedToo) {
  EXPECT_THAT(error_in("job.json", "{\"net\": {\"layer\": [\n{\"dense\": {\"unit\": 3}}]}}"),
              testing::MatchesRegex(R"(job.json:2:[0-9]+: Dense has no field "unit"; did you mean "units"\?)"));
  EXPECT_THAT(error_in("job.json", "{\"steps\": 1,\n\"batch_size\" 2}"), testing::StartsWith("job.json:2:"));
  EXPECT_EQ(error_in("job.json", "{\"name\": \"none\",\n\"cache\": \"none\"}"),
            R"(job.json:2:10: cache cannot be none; did you mean "NONE"?)");
  EXPECT_EQ(error_in("job.pb", with(R"(net { layer { name: "fc" dense { units: 0 } } })").SerializeAsString()),
            "job.pb: net.layer[2].dense.units: units is 0, but must be at least 1");
  EXPECT_THAT(error_in("job.pb", with("").SerializeAsString() + "\xF8\x07\x01"),
              HasSubstr("field 127 of Job is unknown"));
  EXPECT_THAT(error_in("job.pb", kJob), HasSubstr("not a binary job"));
}

TEST_F(Jobs, SettingsMergeAsDocumented) {
  EXPECT_FALSE(with("epochs: 3").has_steps());
  EXPECT_FALSE(with("data { shuffle: false }").data().shuffle());
  EXPECT_FALSE(with("updater { adamw {} }").updater().has_sgd());
  EXPECT_EQ(with("updater { sgd { weight_decay: 1 } }").updater().sgd().momentum(), 0.5);
  EXPECT_FALSE(with(R"(data { train { npy { inputs: "x" } } })").data().train().has_random());
  EXPECT_THAT(with("data { train { random { shape: [9] } } }").data().train().random().shape(),
              testing::ElementsAre(9));

  const proto::Net changed = with(R"(net { layer { name: "conv" conv { kernel: 1 } partition: INPUT } })").net();
  EXPECT_EQ(changed.layer_size(), 4);
  EXPECT_EQ(changed.layer(0).conv().channels(), 2);
  EXPECT_THAT(changed.layer(0).conv().kernel(), testing::ElementsAre(1));
  EXPECT_EQ(with(R"(net { layer { name: "fc" dense { units: 3 } } layer { softmax_loss {} } })").net().layer_size(), 2);
}

TEST_F(Jobs, ParametersAreNamedAsInPyTorch) {
  const PlannedJob job({.job = scratch.write("job.pbtxt", kJob), .settings = {R"(net {
      layer { flatten {} } layer { sequential {} }
      layer { name: "blocks" sequential { repeat: 2 layer { name: "inner" sequential {
          layer { name: "0" dense { units: 4 use_bias: false } } } } } }
      layer { dense { units: 3 } } layer { softmax_loss {} } })"}});
  std::vector<std::string> names;
  for (const auto& parameter : job.net.plan.parameters()) names.push_back(parameter.name());
  EXPECT_THAT(names, testing::ElementsAre("blocks.0.inner.0.weight", "blocks.1.inner.0.weight", "dense_3.weight",
                                          "dense_3.bias"));
}

TEST_F(Jobs, EveryFieldThatUsersWriteHasAComment) {
  const std::regex field(R"(^\s*(optional |repeated )?[\w.]+ \w+ = \d+.*;)");
  for (const char* schema : {"job", "cluster", "hardware", "data", "layers", "updater", "weights"}) {
    std::istringstream lines(read_file(in_source(fmt::format("proto/{}.proto", schema))));
    int fields = 0;
    for (std::string previous, line; std::getline(lines, line); previous = line) {
      if (!std::regex_match(line, field)) continue;
      ++fields;
      EXPECT_THAT(previous, HasSubstr("//")) << line;
    }
    EXPECT_GT(fields, 5);
  }
}

}  // namespace
}  // namespace weft::test
