// The images source. Its pictures are mostly linear in their coordinates, which every filter leaves as they are.
#include <gmock/gmock.h>
#include <png.h>

#include "common/job/job_file.h"
#include "tests/support/files.h"
#include "tests/support/pictures.h"
#include "worker/data/data_folder.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;
using Numbers = std::vector<float>;

// Red tells the row, and green the column.
Picture ramps(int height, int width, int slope = 1) {
  return {height, width, [=](int y, int x) { return Colour{slope * y, slope * x, 200, 255}; }};
}

Numbers planes_of(const Picture& picture) {
  Numbers numbers;
  for (int channel = 0; channel < 3; ++channel) {
    for (int i = 0; i < picture.height * picture.width; ++i)
      numbers.push_back(static_cast<float>(picture.at(i / picture.width, i % picture.width)[channel]));
  }
  return numbers;
}

class Images : public testing::Test {
 protected:
  std::shared_ptr<const JobData> open(const std::string& settings, const std::string& more = "") const {
    const JobFile file = JobFile::from_text(
        fmt::format(
            R"(data {{ train {{ images {{ path: "set" {} }} }} scale: 255 {} }} net {{ layer {{ softmax_loss {{}} }} }})",
            settings, more),
        "job");
    return file.locating_errors(
        [&] { return DataFolder(scratch / "data", DataFolder::Reach::kInside).open(file.job()); });
  }

  Numbers decode(const std::string& bytes, const std::string& settings = "", const RandomStream* luck = nullptr) const {
    scratch.write("data/set/a/1.png", bytes);
    const auto data = open(settings);
    Numbers numbers(data->train.sample_size(0));
    data->train.read(0, 0, numbers, luck);
    return numbers;
  }

  void refuses(const std::string& settings, const std::string& why) const {
    EXPECT_THAT([&] { open(settings); }, ThrowsMessage<InputError>(HasSubstr(why)));
  }

  Scratch scratch;
  // JPEG at its best quality is off by this much of 255.
  static constexpr float kLossy = 3;
  static constexpr float kExact = 1e-3;
};

TEST_F(Images, AFolderIsReadAgainOnlyOnceAnImageIsOverwritten) {
  const JobFile file = JobFile::from_text(R"(data { train { images { path: "set" } } })", "job");
  DataFolder folder(scratch / "data", DataFolder::Reach::kAnywhere);
  scratch.write("data/set/a/1.png", png_bytes(ramps(8, 8)));
  const auto first = folder.open(file.job());
  EXPECT_EQ(folder.open(file.job()), first);
  scratch.write("data/set/a/1.png", png_bytes(ramps(8, 8, 9)));
  EXPECT_NE(folder.open(file.job())->shape.files(0).digest(), first->shape.files(0).digest());
}

TEST_F(Images, EveryFormOfAPictureGivesItsColours) {
  const Picture colour = ramps(9, 21, 2);
  const Picture grey{9, 21, [](int y, int x) { return Colour{y + 9 * x, y + 9 * x, y + 9 * x, 255}; }};
  for (const PngForm& form : std::vector<PngForm>{
           {}, {PNG_COLOR_TYPE_RGB, 16}, {PNG_COLOR_TYPE_RGBA}, {PNG_COLOR_TYPE_PALETTE}, {.interlaced = true}})
    EXPECT_THAT(decode(png_bytes(colour, form)), Pointwise(FloatNear(kExact), planes_of(colour)));
  for (const PngForm& form :
       std::vector<PngForm>{{PNG_COLOR_TYPE_GRAY}, {PNG_COLOR_TYPE_GRAY, 16}, {PNG_COLOR_TYPE_GA}})
    EXPECT_THAT(decode(png_bytes(grey, form)), Pointwise(FloatNear(kExact), planes_of(grey)));
  for (const JpegForm form : {JpegForm::kColour, JpegForm::kSubsampled, JpegForm::kProgressive, JpegForm::kCmyk})
    EXPECT_THAT(decode(jpeg_bytes(colour, form) + "trailer"), Pointwise(FloatNear(kLossy), planes_of(colour)));
  EXPECT_THAT(decode(jpeg_bytes(grey, JpegForm::kGrey)), Pointwise(FloatNear(kLossy), planes_of(grey)));
}

TEST_F(Images, BlackInkDarkensAndTransparencyShowsABackgroundIfAsked) {
  const Picture faint{1, 1, [](int, int) { return Colour{255, 0, 100, 51}; }};
  EXPECT_THAT(decode(jpeg_bytes(faint, JpegForm::kCmyk)), Pointwise(FloatNear(kLossy), Numbers{51, 0, 20}));
  const std::string png = png_bytes(faint, {PNG_COLOR_TYPE_RGBA});
  EXPECT_THAT(decode(png), Pointwise(FloatNear(kExact), Numbers{255, 0, 100}));
  EXPECT_THAT(decode(png, "background: 1"), Pointwise(FloatNear(kExact), Numbers{255, 204, 224}));
  EXPECT_THAT(decode(png, "mean: [1, 0.2, 0] std: 0.5"), Pointwise(FloatNear(kExact), Numbers{0, -102, 200}));
}

TEST_F(Images, ExifTurnsAPictureUprightBeforeItIsCropped) {
  constexpr int kHigh = 20, kWide = 45;
  const Picture upright = ramps(kHigh, kWide, 5);
  // By the standard: the sides of the picture that the first stored row and column are.
  const std::array<std::string, 8> sides{"TL", "TR", "BR", "BL", "LT", "RT", "RB", "LB"};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const bool sideways = orientation > 4;
    const std::string& side = sides[orientation - 1];
    const Picture stored{sideways ? kWide : kHigh, sideways ? kHigh : kWide, [&](int y, int x) {
                           if (sideways) std::swap(y, x);
                           return upright.at(side[int{sideways}] == 'B' ? kHigh - 1 - y : y,
                                             side[int{!sideways}] == 'R' ? kWide - 1 - x : x);
                         }};
    const Numbers expected = planes_of({7, 6, [&](int y, int x) { return upright.at(y + 6, x + 20); }});
    const std::string crop = "center_crop: [7, 6]";
    EXPECT_THAT(decode(png_bytes(stored, {.orientation = orientation}), crop), Pointwise(FloatNear(kExact), expected))
        << side;
    EXPECT_THAT(decode(jpeg_bytes(stored, JpegForm::kColour, orientation), crop),
                Pointwise(FloatNear(kLossy), expected))
        << side;
  }
}

TEST_F(Images, ResizingFiltersAsPillowDoes) {
  // Halving weighs four pixels 1 : 3 : 3 : 1, and three at an edge.
  const Picture spike{1, 6, [](int, int x) { return Colour{x == 2 ? 56 : 0, 0, 0, 255}; }};
  EXPECT_THAT(decode(png_bytes(spike), "resize: [1, 3]"),
              Pointwise(FloatNear(kExact), Numbers{8, 21, 0, 0, 0, 0, 0, 0, 0}));
  // Pixel i of a picture shrunk to a fifteenth is centred on 15 i + 7. The JPEG decoder does part of that.
  const Numbers middle =
      planes_of({4, 4, [](int y, int x) { return Colour{15 * (y + 2) + 7, 15 * (x + 6) + 7, 200}; }});
  EXPECT_THAT(decode(png_bytes(ramps(120, 240)), "resize: 8 center_crop: 4"), Pointwise(FloatNear(kExact), middle));
  EXPECT_THAT(decode(jpeg_bytes(ramps(120, 240), JpegForm::kSubsampled), "resize: 8 center_crop: 4"),
              Pointwise(FloatNear(kLossy), middle));
}

TEST_F(Images, RandomCropsKeepToTheirBoundsAndHalfAreFlipped) {
  const std::string png = png_bytes(ramps(200, 200));
  int flipped = 0;
  std::set<Numbers> crops;
  for (uint64_t epoch = 0; epoch < 60; ++epoch) {
    const RandomStream luck(1, "luck", epoch);
    const Numbers crop = decode(png, "random_resized_crop: 8 least_crop_area: 0.3 flip: true", &luck);
    // From five steps between inner pixels.
    const double height = (crop[6 * 8] - crop[8]) * 8 / 5;
    const double width = (crop[64 + 6] - crop[64 + 1]) * 8 / 5;
    flipped += width < 0 ? 1 : 0;
    EXPECT_GT(height * std::abs(width), 0.29 * 200 * 200);
    EXPECT_LT(std::abs(std::log(std::abs(width) / height)), std::log(1.35));
    crops.insert(crop);
  }
  EXPECT_EQ(crops.size(), 60);
  EXPECT_NEAR(flipped, 30, 12);
  EXPECT_EQ(decode(png, "random_resized_crop: 8 flip: true"), decode(png, "resize: 8"));
}

TEST_F(Images, ClassesAreTheSortedFoldersAndTestFoldersGoByName) {
  const std::string png = png_bytes(ramps(2, 2));
  for (const char* name : {"set/dog/2.PNG", "set/cat/deep/1.jpg", "set/cover.png", "other/Dog/1.png"})
    scratch.write(std::string("data/") + name, png);
  for (const char* name : {"cat/._1.png", "cat/Thumbs.db", ".hidden/1.png", "__MACOSX/1.png"})
    scratch.write(std::string("data/set/") + name, "junk");
  const auto data = open("flip: true", R"(test { images { path: "other" } })");
  EXPECT_THAT(data->shape.class_names(), ElementsAre("cat", "dog"));
  EXPECT_EQ(data->train.samples(), 2);
  std::array<int32_t, 1> label{};
  data->test->read(1, 0, label);
  EXPECT_EQ(label[0], 1);
  EXPECT_TRUE(data->train.augments);
  EXPECT_FALSE(data->test->augments || open("flip: true", "holdout { fraction: 0.5 }")->test->augments);
}

TEST_F(Images, FaultsAreFoundBeforeTrainingAndNameTheFile) {
  scratch.write("data/set/a/1.png", png_bytes(ramps(30, 30)));
  for (const std::string& whole : {png_bytes(ramps(30, 30)), jpeg_bytes(ramps(30, 30))}) {
    for (const size_t size : {size_t{20}, whole.size() - 30}) {
      scratch.write("data/set/a/2.jpg", whole.substr(0, size));
      refuses("", "a/2.jpg: ");
    }
  }
  scratch.write("data/set/a/2.jpg", "RIFF....WEBP");
  refuses("", "2.jpg is neither JPEG nor PNG");
  scratch.write("data/set/a/2.jpg", png_bytes(ramps(10, 40)));
  refuses("", "2.jpg is 10 high and 40 wide, but the samples are 30 by 30; set resize");
  refuses("center_crop: 20", "2.jpg is 10 high");
  refuses("resize: 8 center_crop: 9", "smaller than their crop");
  refuses("mean: [0, 0]", "mean takes one number");
  fs::create_directory(scratch / "data/set/b");
  refuses("resize: 8", "set/b holds no images");
}

TEST_F(Images, NoLinkLeadsOutOfANodesFolderOrRoundInACircle) {
  scratch.write("data/set/a/1.png", png_bytes(ramps(2, 2)));
  const std::string secret = scratch.write("private/1.png", png_bytes(ramps(2, 2)));
  const auto with_link = [&](const std::string& name, const std::string& target, const auto& check) {
    fs::create_symlink(target, scratch / ("data/set/" + name));
    check();
    fs::remove(scratch / ("data/set/" + name));
  };
  with_link("a/2.png", secret, [&] { refuses("", "is outside this node's data folder"); });
  with_link("b", scratch / "private", [&] { refuses("", "is outside this node's data folder"); });
  with_link("a/again", "..", [&] { refuses("", "listed already"); });
  with_link("a/2.png", "1.png", [&] { EXPECT_EQ(open("")->train.samples(), 2); });
}

}  // namespace
}  // namespace weft::test
