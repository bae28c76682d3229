// The csv source. Expected values are worked out by hand.
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include <cmath>

#include "common/job/job_file.h"
#include "tests/support/files.h"
#include "worker/data/csv/cells.h"
#include "worker/data/dataset.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;
using Numbers = std::vector<float>;

constexpr const char* kClean =
    "size,city,cost,y\n"
    "1,Paris,1000.5,yes\n"
    "3,Z\u00FCrich,-2000.5,no\n"
    "5,Paris,0.25,no\n"
    "7,New York,4,yes\n";

Numbers all_of(const Dataset& data, int field) {
  const int64_t size = data.sample_size(field);
  Numbers numbers(data.samples() * size);
  for (int64_t i = 0; i < data.samples(); ++i)
    data.read(field, data.members[i], std::span(numbers).subspan(i * size, size));
  return numbers;
}

class Csv : public testing::Test {
 protected:
  JobData read(const std::string& text, const std::string& settings = "", const std::string& more = "") const {
    scratch.write("t.csv", text);
    const JobFile file = JobFile::from_text(
        fmt::format(R"(data {{ train {{ csv {{ path: "t.csv" label: "y" {} }} }} {} }} net {{ layer {{ {} {{}} }} }})",
                    settings, more, loss),
        "job");
    return file.locating_errors(
        [&] { return read_job_data(file.job(), [&](auto& name) { return scratch / name; }, memory); });
  }

  void refuses(const std::string& text, const std::string& settings, const std::string& why,
               const std::string& more = "") const {
    EXPECT_THAT([&] { read(text, settings, more); }, ThrowsMessage<InputError>(HasSubstr(why))) << text;
  }

  static std::string changed(std::initializer_list<std::pair<std::string_view, std::string_view>> changes) {
    return absl::StrReplaceAll(kClean, changes);
  }

  Scratch scratch;
  std::string loss = "softmax_loss";
  uint64_t memory = 1 << 30;
};

TEST_F(Csv, NumbersAreStandardisedAndTextIsOneHot) {
  const JobData data = read(kClean, R"(ignore: "cost")");
  const float unit = 1 / std::sqrt(5.0F);
  EXPECT_THAT(all_of(data.train, 0), Pointwise(FloatNear(1e-6), Numbers{-3 * unit, 0, 1, 0, -unit, 0, 0, 1, unit, 0, 1,
                                                                        0, 3 * unit, 1, 0, 0}));
  EXPECT_THAT(all_of(data.train, 1), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(data.shape.class_names(), ElementsAre("no", "yes"));
  EXPECT_THAT(data.shape.preprocessing(), HasSubstr(R"("mean": 4.0)"));
}

TEST_F(Csv, AFileGivesTheSameHoweverItWasSaved) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : changed({{",", "\t"}, {"\u00FC", "\xFC"}})) utf16 += {c, '\0'};
  const std::vector<std::pair<std::string, std::string>> forms{
      {changed({{"\n", "\r\n"}}), ""},
      {changed({{"\n", "\r"}}), ""},
      {changed({{"4,yes\n", "4,yes"}}), ""},
      {changed({{"size", "\xEF\xBB\xBFsize"}}), ""},
      {changed({{",", ";"}, {".", ","}}), ""},
      {changed({{",", ";"}, {"1000.5", "1.000,5"}, {"-2000.5", "\u22122\u00A0000,5"}, {".", ","}}), ""},
      {changed({{",", "\t"}}), ""},
      {changed({{",", " | "}}), ""},
      {changed({{",", "   "}, {"New York", R"("New York")"}}), R"(delimiter: " ")"},
      {'"' + changed({{",", R"(", ")"}, {"4,yes\n", R"(4","yes")"}, {"\n", "\"\n\""}}), ""},
      {changed({{"1000.5", R"("$1,000.50")"}, {"-2000.5", "(2000.5)"}, {"0.25", "25%"}, {"4,", "+4e0,"}}), ""},
      {changed({{"\n", ",\n,,,,\n  \n"}}), ""},
      {changed({{"size", "Sales, by y\n,,,\ny,,,\nsize"}}), ""},
      {changed({{"size", "sep=:\nsize"}, {",", ":"}}), ""},
      {changed({{"size,city,cost,y", " SIZE ,City,Cost,Y"}, {"5,Paris", "5, PARIS "}, {"4,yes", "4,Yes"}}), ""},
      {changed({{"size", ",size"}, {"\n1", "\n0,1"}, {"\n3", "\n1,3"}, {"\n5", "\n2,5"}, {"\n7", "\n3,7"}}), ""},
      {changed({{"\u00FC", "u\u0308"}}), ""},
      {changed({{"\u00FC", "\xFC"}}), R"(encoding: "windows-1252")"},
      {utf16, ""}};
  const JobData clean = read(kClean);
  for (const auto& [text, settings] : forms) {
    SCOPED_TRACE(text);
    const JobData data = read(text, settings);
    for (const int field : {0, 1}) EXPECT_EQ(all_of(data.train, field), all_of(clean.train, field));
  }
}

TEST_F(Csv, ARowOfDataIsNotTakenForTheHeader) {
  EXPECT_EQ(read("p,q,y\nn,n,n\ny,y,y\n").train.samples(), 2);
  refuses("x,kind\n1,n\n2,y\n3,n\n", "", R"(has no column "y", but "x", "kind")");
  refuses("x,y\n-,a\n-,b\nNone,a\n2.5,b\n", "", R"(row 2, column "x": "-" marks a missing value)");
}

TEST_F(Csv, QuotesHoldDelimitersQuotesAndLineEnds) {
  const JobData data = read("x,y\n1,\"a,\"\"b\"\"\nc\"\n2,5\" pipe\n");
  EXPECT_THAT(data.shape.class_names(), ElementsAre("5\" pipe", "a,\"b\"\nc"));
}

TEST_F(Csv, WhatIsAmbiguousOrWrongIsRefusedByRowAndColumn) {
  refuses(changed({{"0.25", ""}}), "", R"(t.csv, row 4, column "cost": the cell is empty)");
  refuses(changed({{"0.25", "n/a"}, {"\n", "\r\n"}}), "", R"(row 4, column "cost": "n/a" marks a missing value)");
  refuses(changed({{"0.25", "about 3"}}), "", R"(row 4, column "cost": "about 3" is not a finite number)");
  refuses(changed({{"0.25", "inf"}}), "", R"("inf" is not a finite number)");
  refuses(changed({{"0.25", R"("0,25")"}}), "", R"("0,25" is not a number with the decimal mark '.')");
  refuses(changed({{"0.25", "0,25"}}), "", "row 4: it has 5 cells, but the header has 4");
  refuses(changed({{"0.25,", ""}}), "", "row 4: it has 3 cells");
  refuses(changed({{"New York", "\"New York"}}), "", R"(row 5, column "city": a quote opens the cell)");
  refuses(changed({{"New York", "\"New\" York"}}), "", "text follows the cell's closing quote");
  refuses(changed({{"\u00FC", "\xFC"}}), "", R"(row 3, column "city": "Z\xfcrich" is not UTF-8)");
  refuses(changed({{"cost", "size"}}), "", R"(two columns named "size")");
  refuses(kClean + std::string("Total,,-995.75,\n"), "missing: FILL",
          R"(row 6, column "size": "Total" marks a row of totals)");
  refuses("x;y\n1.234;a\n2;b\n", "", R"(row 2, column "x": "1.234" may be 1.234 or 1234; set decimal)");
  refuses("x,y\n1,a\n2,A\n", "", R"("a" and "A" may be one category or two)");
  refuses("x,y\n2024-01-31,a\n2024-01-31,b\n", "", R"(the column "x" holds dates; add ignore: "x")");
  refuses("y" + std::string(100'000, ',') + "x\n1\n", "", "has more than 100000 columns");
  refuses("x,y\n", "", "has no rows of data");
  refuses("1.5,4,a\n2,3,b\n", "", "if it has no header, set header: false");
  refuses(kClean, R"(ignore: "citty")", R"(job:1:47: )");
  refuses(kClean, R"(ignore: "citty")", R"(did you mean "city"?)");
  refuses(kClean, R"(columns: ["size", "y"])", "would give the answer away");
  EXPECT_EQ(read("x,y\n1,a\n2,A\n", "match_case: true").shape.class_names_size(), 2);
  EXPECT_THAT(all_of(read("x;y\n1.234;a\n2;b\n", R"(decimal: "," standardize: false)").train, 0), ElementsAre(1234, 2));
}

TEST_F(Csv, OnlyRealGroupsOfThousandsAreTaken) {
  for (const char* cell : {"0,123", "12,34", "1234,567", "1,234,5", "--1", "1.2.3", "", "$", "1e999", "nan", "0x10"})
    EXPECT_EQ(csv::parse_number(cell, '.'), std::nullopt) << cell;
  EXPECT_EQ(csv::parse_number("1'234'567.5-", '.'), -1234567.5);
}

TEST_F(Csv, MissingValuesAreFilledOrSkippedOnlyWhenAsked) {
  const std::string text = "x,c,y\n1,a,p\n,a,q\n5,,p\n90,a,\n";
  EXPECT_THAT(all_of(read(text, "missing: FILL standardize: false").train, 0), ElementsAre(1, 0, 1, 3, 0, 1, 5, 1, 0));
  EXPECT_THAT(read(text, "missing: SKIP").train.members.list(), ElementsAre(0));
}

TEST_F(Csv, NothingIsLearnedFromHeldOutRowsButTheirClasses) {
  const JobData data = read("x,c,y\n1,a,2\n3,b,10\n1000,new,1.0\n", "", "shuffle: false holdout { fraction: 0.3 }");
  EXPECT_THAT(all_of(data.train, 0), ElementsAre(-1, 1, 0, 1, 0, 1));
  EXPECT_THAT(all_of(*data.test, 0), ElementsAre(998, 0, 0));
  EXPECT_THAT(data.shape.class_names(), ElementsAre("1", "2", "10"));
}

TEST_F(Csv, ALargeOffsetCostsNoPrecision) {
  loss = "mse_loss";
  const JobData data = read("x,y\n1700000000001,10\n1700000000003,30\n");
  for (const int field : {0, 1}) EXPECT_THAT(all_of(data.train, field), ElementsAre(-1, 1));
  EXPECT_EQ(data.shape.label_unit(), 10);
}

TEST_F(Csv, TestDataIsReadByNameWithWhatTrainingLearned) {
  const std::string inputs =
      R"(input { name: "n" columns: "x" numeric {} } input { name: "c" columns: ["a", "b"] categorical {} })";
  const std::string training = "x,a,b,y\n1,red,7,p\n3,blue,9,q\n";
  const std::string test = R"(test { csv { path: "u.csv" } })";
  scratch.write("u.csv", "Y;extra;B;A;X\nq;;9,0;green;4,5\np;;8;RED;2\n");
  const JobData data = read(training, inputs, test);
  EXPECT_THAT(all_of(data.train, 1), ElementsAre(2, 4, 1, 5));
  EXPECT_EQ(data.shape.fields(1).vocabulary(), 6);
  EXPECT_THAT(all_of(*data.test, 0), ElementsAre(2.5, 0));
  EXPECT_THAT(all_of(*data.test, 1), ElementsAre(0, 5, 2, 3));
  EXPECT_THAT(all_of(*data.test, 2), ElementsAre(1, 0));
  EXPECT_THAT(data.test->notes, ElementsAre(HasSubstr(R"(such as "green")"), HasSubstr(R"(such as "8")")));
  scratch.write("u.csv", "x,a,b,y\n1,red,7,other\n");
  refuses(training, inputs, R"(u.csv, row 2, column "y": the training data has no class "other")", test);
  refuses(training, inputs, "missing differs from the training source's",
          R"(test { csv { path: "u.csv" missing: FILL } })");
}

TEST_F(Csv, WindowsStayInsideTheirSeriesAndAreHeldOutFromItsEnd) {
  loss = "mse_loss";
  std::string text = "s,y\n";
  for (int day = 0; day < 7; ++day) text += fmt::format("a,{}\nb,{}\n", day, 100 + day);
  const std::string window = R"(window { length: 2 horizon: 2 series: "s" })";
  const JobData data = read(text + "short,5\n", window + " standardize: false", "holdout { fraction: 0.25 }");
  EXPECT_THAT(data.shape.fields(0).shape(), ElementsAre(2, 1));
  EXPECT_THAT(all_of(data.train, 0), ElementsAre(0, 1, 1, 2, 100, 101, 101, 102));
  EXPECT_THAT(all_of(data.train, 1), ElementsAre(2, 3, 3, 4, 102, 103, 103, 104));
  EXPECT_THAT(all_of(*data.test, 1), ElementsAre(5, 6, 105, 106));
  EXPECT_THAT(read(text, window, "holdout { fraction: 0.25 }").shape.preprocessing(), HasSubstr(R"("mean": 52.0)"));

  const JobData labelled = read("x,y\n1,4\n2,5\n3,6\n", "window { length: 2 horizon: 0 } standardize: false");
  EXPECT_THAT(all_of(labelled.train, 0), ElementsAre(1, 2, 2, 3));
  EXPECT_THAT(all_of(labelled.train, 1), ElementsAre(5, 6));
  EXPECT_EQ(read("d,y\n2024/9/30,1\n2024/10/1,2\n", R"(ignore: "d" window { length: 1 })").train.samples(), 1);
  refuses("y\n1\n2\n", "window { length: 2 }", "a window needs 3 rows, but the longest series has 2");
  refuses("d,y\n2024-02-01,1\n2024-01-01,2\n", R"(ignore: "d" window { length: 1 })",
          "windows need the oldest row first");
}

TEST_F(Csv, AStreamedTableGivesTheSameBitsAsAKeptOne) {
  // Several of the parts that threads scan.
  std::string text = "x,note,c,y\n";
  constexpr int kRows = 30'000;
  for (int row = 0; row < kRows; ++row)
    text +=
        fmt::format("{}.5,\"{:.>{}}\n\",k{},{}\n{}", row, "", row % 150, row % 7, row % 3, row % 11 == 0 ? "\n" : "");
  const JobData kept = read(text, R"(ignore: "note")");
  const Numbers inputs = all_of(kept.train, 0);
  ASSERT_EQ(inputs.size(), kRows * 8);
  for (int row = 0; row < kRows; ++row) {
    ASSERT_NEAR(inputs[row * 8], (row - (kRows - 1) / 2.0) / std::sqrt((1.0 * kRows * kRows - 1) / 12), 1e-6);
    ASSERT_EQ(inputs[row * 8 + 1 + row % 7], 1);
  }
  memory = 0;
  const JobData streamed = read(text, R"(ignore: "note")");
  ASSERT_TRUE(streamed.train.fields[0].reader->is_slow());
  EXPECT_EQ(all_of(streamed.train, 0), inputs);
  EXPECT_EQ(all_of(streamed.train, 1), all_of(kept.train, 1));
  EXPECT_EQ(streamed.shape.SerializeAsString(), kept.shape.SerializeAsString());
}

}  // namespace
}  // namespace weft::test
