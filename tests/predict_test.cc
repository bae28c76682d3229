// From users' own files to predictions, through the real program.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <regex>

#include "cli/run_commands.h"
#include "common/random.h"
#include "tests/support/devices.h"
#include "tests/support/pictures.h"
#include "tests/support/training.h"
#include "worker/data/array_files.h"
#include "worker/data/csv/cells.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using Arguments = std::vector<std::string>;
using Rows = std::vector<std::vector<std::string>>;

class Using : public testing::Test {
 protected:
  static std::string run(const Arguments& arguments) {
    Weft weft(arguments);
    EXPECT_EQ(weft.wait(), 0) << weft.errors();
    return weft.output();
  }

  static void refuses(const Arguments& arguments, const std::string& why) {
    Weft weft(arguments);
    EXPECT_EQ(weft.wait(), 2);
    EXPECT_THAT(weft.errors(), HasSubstr(why));
  }

  static Rows rows_of(const std::string& text) {
    Rows rows;
    csv::Cells cells;
    for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(1)) {
      csv::take_row(rest, ',', cells);
      rows.emplace_back(cells.begin(), cells.end());
    }
    return rows;
  }

  nlohmann::json train(const std::string& settings = "") const {
    return nlohmann::json::parse(run({"train", job, "--out", out, "--workers", "2", "--json", "--set",
                                      "cluster { auto_partition: false } " + settings}));
  }

  // The class follows from the sign of x and the colour, and the price is linear in x.
  std::string write_table(const std::string& name, int rows, uint64_t seed) const {
    std::string text = "id,x,colour,price,kind\n";
    const RandomStream luck(seed, "table");
    for (int row = 0; row < rows; ++row) {
      const int x = static_cast<int>(luck.below(2 * row, 20)) * 10 - 95;
      const bool red = luck.below(2 * row + 1, 2) == 0;
      text += fmt::format("{},{},{},{},{}\n", row, x, red ? "red" : "blue", 5000 + 10 * x,
                          red     ? "=1+1"
                          : x < 0 ? "\"low, cold\""
                                  : "high");
    }
    return scratch.write(name, text);
  }

  void write_pictures(const std::string& folder, int count) const {
    for (int i = 0; i < count; ++i) {
      const bool across = i % 2 == 0;
      const Picture stripes{16 + i % 5, 16 + i % 7, [=](int y, int x) {
                              return Colour{((across ? y : x) + i) / 3 % 2 * 200, 9 * (i % 20), 50, 255};
                            }};
      scratch.write(fmt::format("{}/{}/{}.jpg", folder, across ? "across" : "down", i),
                    i % 3 == 0 ? png_bytes(stripes) : jpeg_bytes(stripes));
    }
  }

  Scratch scratch;
  const std::string job = scratch / "job.pbtxt", out = scratch / "run";
};

TEST_F(Using, ATableGoesFromInitToClassesWithoutItsTrainingData) {
  run({"init", write_table("t.csv", 300, 1), "--out", job});
  EXPECT_THAT(read_file(job), HasSubstr(R"(ignore: "id")"));
  refuses({"init", scratch / "t.csv", "--out", job}, "exists");
  const nlohmann::json trained = train("epochs: 30");
  const auto measured = nlohmann::json::parse(run({"eval", out, "--weights", "final", "--json"}));
  EXPECT_NEAR(measured["loss"], trained["test"]["loss"], 1e-5);
  EXPECT_EQ(measured["samples"], 45);
  write_table("t.csv", 300, 2);
  refuses({"eval", out}, "has other contents than in training");
  EXPECT_EQ(nlohmann::json::parse(run({"eval", out, scratch / "t.csv", "--json"}))["accuracy"], 1);
  fs::remove(scratch / "t.csv");

  const std::string fresh =
      scratch.write("new.csv", "Price;COLOUR;x;name\n4500;blue;-50,0;@me\n5500;Blue;50;-2\n5000;red;0;b\n");
  const Rows rows = rows_of(run({"predict", out, fresh, "--keep", "name"}));
  ASSERT_EQ(rows.size(), 4);
  EXPECT_THAT(rows[0], ElementsAre("name", "prediction", "probability", "probability_=1+1", "probability_high",
                                   "probability_low, cold"));
  EXPECT_THAT((Arguments{rows[1][0], rows[2][0], rows[1][1], rows[2][1], rows[3][1]}),
              ElementsAre("'@me", "-2", "low, cold", "high", "'=1+1"));
  run({"predict", out, fresh, "--out", scratch / "p.npy"});
  const Array chances = read_npy(scratch / "p.npy");
  ASSERT_THAT(chances.shape, ElementsAre(3, 3));
  std::array<float, 3> second{};
  chances.read(3, second);
  EXPECT_THAT(second, ElementsAre(std::stof(rows[2][3]), std::stof(rows[2][2]), std::stof(rows[2][5])));
  EXPECT_NEAR(second[0] + second[1] + second[2], 1, 1e-6);

  refuses({"predict", out, scratch.write("bad.csv", "x,colour\n1,red\n")}, R"(has no column "price")");
  refuses({"predict", out, fresh, "--layer", "hiden1"}, R"(did you mean "hidden)");
  refuses({"predict", out, fresh, "--out", fresh}, "is the input");
  refuses({"predict", scratch / "nothing", fresh}, "is not a run");
  refuses({"generate", out}, "text source");
}

TEST_F(Using, InitCopesWithAnUntidyTable) {
  std::string rows;
  for (int row = 0; row < 600; ++row)
    rows +=
        fmt::format("Name {};{};p{};{};{},5\n", row, row % 3 == 0 ? "3+" : "1", row % 150, row == 555 ? "" : "7", row);
  const std::string written = run({"init", scratch.write("t.csv", "Export\n\nwho;rooms;place;age;cost\n" + rows)});
  for (const char* line :
       {R"(label: "cost")", "missing: FILL", R"(columns: ["rooms", "place"] categorical)", "mse_loss"})
    EXPECT_THAT(written, HasSubstr(line));
  run({"plan", scratch.write("elsewhere/job.pbtxt", written)});
  EXPECT_THAT(run({"init", scratch.write("t.csv", "5.1,3.5,a\n4.9,3,b\n4.7,3.2,a\n4.6,3.1,b\n")}),
              HasSubstr("header: false"));
}

TEST_F(Using, NamedInputsTrainAlikeOnAnyClusterAndPredictInTheLabelsUnits) {
  write_table("t.csv", 200, 1);
  scratch.write("job.pbtxt", R"(batch_size: 16 steps: 300 updater { learning_rate: 0.05 sgd {} }
      data { train { csv { path: "t.csv" label: "price" input { name: "kinds" columns: ["colour", "kind"] categorical {} }
                           input { name: "sizes" columns: "x" numeric {} } } } holdout { fraction: 0.1 } }
      net { layer { name: "embed" embedding { units: 2 } } layer { name: "flat" flatten {} }
            layer { concat {} input: ["flat", "sizes"] } layer { dense { units: 1 } } layer { mse_loss {} } })");
  const NamedValues start = train_on_threads(job, {"steps: 0"}).weights;
  EXPECT_EQ(start.at("embed.weight").size(), (3 + 4) * 2);
  EXPECT_LT(update_error(start, train_on_threads(job, {"steps: 20"}).weights,
                         train_on_processes(job, {"steps: 20 cluster { workers: 3 servers: 1 }"}).weights),
            kSmoothTolerance);
  train();
  const Rows rows = rows_of(run({"predict", out, scratch.write("new.csv", "x,colour,kind\n40,blue,high\n")}));
  EXPECT_THAT(rows[0], ElementsAre("prediction"));
  EXPECT_NEAR(std::stod(rows.at(1).at(0)), 5400, 5);
}

TEST_F(Using, ASeriesIsForecastPastItsEnd) {
  std::string text = "shop,sales\n";
  for (int day = 0; day < 60; ++day)
    text += fmt::format("a,{}\nb,{}\n", 100 + 10 * (day % 3), 100 + 10 * ((day + 1) % 3));
  const std::string table = scratch.write("t.csv", text);
  scratch.write("job.pbtxt", R"(batch_size: 16 steps: 300 updater { learning_rate: 0.1 sgd {} }
      data { train { csv { path: "t.csv" label: "sales" window { length: 3 horizon: 2 series: "shop" } } } }
      net { layer { flatten {} } layer { dense { units: 2 } } layer { mse_loss {} } })");
  train();
  const Rows rows = rows_of(run({"predict", out, table}));
  ASSERT_EQ(rows.size(), 1 + 2 * 58);
  EXPECT_THAT(rows[0], ElementsAre("shop", "last_row", "prediction_1", "prediction_2"));
  EXPECT_THAT((Arguments{rows.back()[0], rows.back()[1]}), ElementsAre("b", "120"));
  EXPECT_NEAR(std::stod(rows.back()[2]), 110, 0.1);
  EXPECT_NEAR(std::stod(rows.back()[3]), 120, 0.1);
}

TEST_F(Using, ImagesGoFromInitToClassesAndAreAugmentedAlikeOnAnyCluster) {
  write_pictures("set", 60);
  run({"init", scratch / "set", "--out", job});
  train("epochs: 15");
  const Rows rows = rows_of(run({"predict", out, scratch / "set"}));
  ASSERT_EQ(rows.size(), 61);
  for (const auto& row : std::span(rows).subspan(1)) EXPECT_THAT(row[0], testing::StartsWith(row[1] + "/"));
  EXPECT_EQ(rows_of(run({"predict", out, scratch / "set/down/1.jpg"})).at(1).at(1), "down");

  const std::string smooth = R"(batch_size: 10 steps: 8 updater { learning_rate: 0.01 sgd {} }
      data { train { images { resize: 16 } } }
      net { layer { flatten {} } layer { dense { units: 2 } } layer { softmax_loss {} } })";
  const std::string augmented = "data { train { images { random_resized_crop: 16 flip: true } } }";
  const NamedValues start = train_on_threads(job, {smooth, "steps: 0"}).weights;
  const auto final_weights = [&](const Arguments& settings) { return train_on_threads(job, settings).weights; };
  const NamedValues alone = final_weights({smooth, augmented});
  EXPECT_LT(update_error(start, alone, final_weights({smooth, augmented, "cluster { workers: 3 micro_batches: 2 }"})),
            kSmoothTolerance);
  EXPECT_GT(update_error(start, alone, final_weights({smooth})), 0.1);
}

TEST_F(Using, AnImageThatIsDamagedInsideStopsTheJobByName) {
  write_pictures("set", 20);
  run({"init", scratch / "set", "--out", job});
  std::string bytes = read_file(scratch / "set/across/0.jpg");
  bytes[bytes.size() - 30] ^= 1;
  scratch.write("set/across/0.jpg", bytes);
  refuses({"train", job, "--out", out, "--workers", "2", "--processes"}, "set/across/0.jpg: ");
}

TEST_F(Using, SubmittedJobsLearnFromTheNodesFilesAndFetchedRunsPredict) {
  write_table("nodes/t.csv", 50, 1);
  write_pictures("nodes/set", 10);
  const std::string secret = scratch / "secret";
  run({"keygen", secret});
  const Weft coordinator(
      {"coordinator", "--listen", "127.0.0.1:0", "--state", scratch / "state", "--secret-file", secret});
  std::smatch address;
  std::string log;
  ASSERT_TRUE(eventually(
      [&] { return std::regex_search(log = coordinator.errors(), address, std::regex("listening on (.*)\n")); }));
  const Arguments node{"worker",    "--join", address[1],      "--data", scratch / "nodes",
                       "--threads", "1",      "--secret-file", secret};
  const std::array workers{Weft(node), Weft(node)};
  for (const auto& [id, path, source] : {std::tuple("1", "t.csv", R"(csv { path: "t.csv" label: "kind" })"),
                                         {"2", "set", R"(images { path: "set" resize: 8 })"}}) {
    scratch.write(
        "job.pbtxt",
        fmt::format(R"(batch_size: 8 steps: 5 updater {{ sgd {{}} }} cluster {{ workers: 2 auto_partition: false }}
        data {{ train {{ {} }} holdout {{ fraction: 0.2 }} }}
        net {{ layer {{ flatten {{}} }} layer {{ dense {{ units: 3 }} }} layer {{ softmax_loss {{}} }} }})",
                    source));
    run({"submit", job, "--wait", "--to", address[1], "--secret-file", secret});
    run({"fetch", id, "--out", scratch / id, "--to", address[1], "--secret-file", secret});
    run({"train", job, "--data", scratch / "nodes", "--out", out + id});
    EXPECT_EQ(read_file(scratch / id + "/preprocess.json"), read_file(out + id + "/preprocess.json"));
    EXPECT_EQ(run({"eval", scratch / id}), run({"eval", out + id}));
    EXPECT_THAT(run({"predict", scratch / id, scratch / "nodes/" + path}),
                testing::ContainsRegex("probability_(high|down)"));
  }
}

TEST_F(Using, ATextGoesFromInitToMoreOfItself) {
  std::string text;
  for (int line = 0; line < 60; ++line) text += "warp and weft\n";
  run({"init", scratch.write("t.txt", text), "--out", job});
  train(R"(steps: 150 net { layer { name: "lstm" lstm { units: 32 layers: 1 } } } updater { learning_rate: 0.03 })");
  fs::remove(scratch / "t.txt");
  EXPECT_EQ(run({"generate", out, "--prompt", "warp a", "--length", "21", "--temperature", "0"}),
            "warp and weft\nwarp and weft\n");
  const auto wild = [&](const char* seed, const char* top) {
    return run({"generate", out, "--length", "30", "--temperature", "5", "--seed", seed, "--top-k", top});
  };
  EXPECT_EQ(wild("1", "50"), wild("1", "50"));
  EXPECT_NE(wild("1", "50"), wild("2", "50"));
  EXPECT_EQ(wild("1", "1"), wild("2", "1"));
}

TEST_F(Using, ANetWithAttentionGeneratesIdsPastItsWindow) {
  std::vector<float> ids;
  // The next id depends on the last two.
  for (int i = 0; i < 600; ++i) ids.push_back(std::array{0.0F, 0.0F, 1.0F, 1.0F, 2.0F}[i % 5]);
  scratch.write("ids.npy", npy_bytes({600}, ids));
  scratch.write("job.pbtxt", R"(batch_size: 16 steps: 300 updater { learning_rate: 0.01 adam {} }
      data { train { text { path: "ids.npy" length: 4 } } }
      net { layer { embedding { units: 16 } } layer { name: "placed" position_embedding {} }
            layer { name: "looked" attention { heads: 2 causal: true } } layer { add {} input: ["placed", "looked"] }
            layer { dense { units: 32 } } layer { relu {} } layer { dense { units: 3 } } layer { softmax_loss {} } })");
  train();
  EXPECT_EQ(run({"generate", out, "--prompt", "2 0", "--length", "9", "--temperature", "0"}),
            "2 0 0 1 1 2 0 0 1 1 2\n");
  refuses({"generate", out, "--prompt", "3"}, "token ids, with spaces between them, from 0 to 2");
}

TEST_F(Using, AnyLayerOfAnyWeightsGivesWhatAPlainLoopDoes) {
  const std::vector<float> inputs{0, 2, 1, 1, 2, 0, 2, 2};
  scratch.write("x.npy", npy_bytes({4, 2}, inputs));
  scratch.write("y.npy", npy_bytes({4}, {0, 1, 0, 1}));
  scratch.write("job.pbtxt",
                R"(batch_size: 2 steps: 4 checkpoint { every_steps: 2 } updater { learning_rate: 0.5 sgd {} }
      data { train { npy { inputs: "x.npy" labels: "y.npy" } } }
      net { layer { name: "embed" embedding { units: 3 } partition: OUTPUT } layer { name: "bend" tanh {} } layer { dropout {} }
            layer { flatten {} } layer { name: "out" dense { units: 1 } } layer { binary_loss {} } })");
  train();
  const auto check = [&](const Arguments& choice, const std::string& file) {
    Arguments arguments{"predict", out, scratch / "x.npy"};
    arguments.append_range(choice);
    const Rows chances = rows_of(run(arguments));
    arguments.insert(arguments.end(), {"--layer", "bend"});
    const Rows bent = rows_of(run(arguments));
    const NamedValues weights = read_weights(file);
    for (int sample = 0; sample < 4; ++sample) {
      double score = weights.at("out.bias")[0];
      for (int i = 0; i < 6; ++i) {
        const double value =
            std::tanh(weights.at("embed.weight")[3 * static_cast<int>(inputs[2 * sample + i / 3]) + i % 3]);
        EXPECT_NEAR(std::stod(bent.at(1 + sample).at(i)), value, 1e-6);
        score += value * weights.at("out.weight")[i];
      }
      EXPECT_NEAR(std::stod(chances.at(1 + sample).at(3)), 1 / (1 + std::exp(-score)), 1e-6);
    }
  };
  check({}, out + "/model.safetensors");
  const std::string earlier = std::ranges::min(std::vector<fs::path>(fs::directory_iterator(out + "/checkpoints"), {}));
  check({"--weights", "2"}, earlier);

  const SavedRun saved({out});
  predict(saved, {.input = {scratch / "x.npy"}, .out = scratch / "remote.csv"}, make_remote_device({}));
  EXPECT_EQ(read_file(scratch / "remote.csv"), run({"predict", out, scratch / "x.npy", "--threads", "1"}));
  const Arguments measure{"eval", out, scratch / "x.npy", "--labels", scratch / "y.npy"};
  EXPECT_EQ(evaluate(saved, {.input = {measure[2], measure[4]}}, make_remote_device({})), run(measure));

  refuses({"predict", out, scratch / "x.npy", "--weights", "best"}, "has only final, 4, 2");
  refuses({"predict", out, scratch.write("high.npy", npy_bytes({1, 2}, {0, 3}))},
          R"(has the id 3, but layer "embed" was trained on lower ids)");
  refuses({"predict", out, scratch.write("wide.npy", npy_bytes({1, 3}, {0, 0, 0}))},
          "is [3] here, but [2] in the training data");
  refuses({"eval", out}, "has no test data");
  refuses({"eval", out, scratch / "x.npy"}, "--labels");
  EXPECT_THAT(run(measure), HasSubstr("on 4 samples"));
  // As a run that is still training.
  fs::remove(out + "/model.safetensors");
  check({"--weights", "2"}, earlier);
  std::string damaged = read_file(earlier);
  damaged.back() ^= 1;
  scratch.write(earlier, damaged);
  refuses({"predict", out, scratch / "x.npy", "--weights", "2"}, "does not match its checksum");
}

TEST_F(Using, ARunOfTheFirstFormatStillGenerates) {
  EXPECT_EQ(run({"generate", in_source("tests/stored/run_1"), "--prompt", "a", "--length", "5"}).size(), 7);
}

}  // namespace
}  // namespace weft::test
