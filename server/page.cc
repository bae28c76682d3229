#include "server/page.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "common/error.h"
#include "common/storage/file.h"
#include "server/report.h"

namespace weft {
namespace {

constexpr std::string_view kPage =
#include "page.inc"
    ;
constexpr std::string_view kBeforeData = R"(<script id="data" type="application/json">)";
constexpr size_t kLargestPage = 64'000'000;

}  // namespace

std::string write_page(const Json& data) {
  const size_t place = kPage.find(kBeforeData) + kBeforeData.size();
  // Without this sign, no name can end the element or begin a comment.
  return absl::StrCat(kPage.substr(0, place), absl::StrReplaceAll(dump(data), {{"<", R"(\u003c)"}}),
                      kPage.substr(place));
}

Json read_run_from_page(const std::filesystem::path& path) {
  try {
    const std::string page = read_small_file(path, kLargestPage);
    const size_t mark = page.find(kBeforeData);
    if (mark == std::string::npos) return nullptr;
    const std::string_view rest = std::string_view(page).substr(mark + kBeforeData.size());
    Json run = std::move(Json::parse(rest.substr(0, rest.find('<'))).at("run"));
    return run.at("format_version") <= Report::kFormatVersion ? run : Json();
  } catch (const InputError&) {
    return nullptr;
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace weft
