#include "worker/data/images/folder.h"

#include <absl/strings/ascii.h>

#include <set>

#include "common/error.h"

namespace weft::images {
namespace {

namespace fs = std::filesystem;

// With the formats that are not read, so that such a file is refused and not lost in silence.
bool is_image(const fs::path& name) {
  constexpr std::array kEndings{".jpg",  ".jpeg", ".jpe",  ".jfif", ".png",  ".bmp", ".gif", ".tif",
                                ".tiff", ".webp", ".heic", ".heif", ".avif", ".jxl", ".ppm", ".pgm"};
  return std::ranges::contains(kEndings, absl::AsciiStrToLower(name.extension().string()));
}

struct Walk {
  void enter(const std::string& inside, int32_t folder) {
    const fs::path here = find(inside.empty() ? path : path + "/" + inside);
    std::error_code error;
    std::vector<fs::directory_entry> entries(fs::directory_iterator(here, error), {});
    if (error) throw InputError("cannot read {}: {}", here.string(), error.message());
    if (!entered.insert(fs::canonical(here)).second)
      throw InputError("{} leads to a folder that is listed already; remove the link", here.string());
    std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) -> auto& { return entry.path().native(); });
    for (const fs::directory_entry& entry : entries) {
      const std::string own = entry.path().filename();
      if (own.starts_with('.') || own == "__MACOSX" || own == "@eaDir") continue;
      const std::string name = inside + own;
      if (entry.is_symlink(error)) find(path + "/" + name);
      if (entry.is_directory(error)) {
        if (inside.empty()) listing.folders.push_back(own);
        enter(name + "/", static_cast<int32_t>(listing.folders.size()) - 1);
      } else if (is_image(own)) {
        listing.images.push_back({name, folder});
      }
    }
  }

  const std::string& path;
  const FindFile& find;
  Listing& listing;
  std::set<fs::path> entered;
};

}  // namespace

Listing list_images(const std::string& path, const FindFile& find) {
  Listing listing{find(path)};
  if (std::error_code error; fs::is_regular_file(listing.root, error)) {
    listing.images.push_back({"", -1});
  } else {
    Walk{path, find, listing}.enter("", -1);
  }
  if (listing.images.empty()) throw InputError("{} holds no JPEG or PNG files", listing.root.string());
  return listing;
}

}  // namespace weft::images
