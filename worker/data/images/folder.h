#pragma once

#include "worker/data/dataset.h"

namespace weft::images {

// The images under a path, in the order of their names. Hidden files and those of other kinds are passed over.
struct Listing {
  struct Image {
    // From the root, or empty if the root is the image.
    std::string name;
    // The folder directly under the root that it is in, or -1.
    int32_t folder;
  };

  std::filesystem::path root;
  std::vector<std::string> folders;
  std::vector<Image> images;

  std::filesystem::path path_of(const Image& image) const { return image.name.empty() ? root : root / image.name; }
};

// Every folder and symbolic link goes through `find`, which may refuse it. Throws an InputError if there is no image.
Listing list_images(const std::string& path, const FindFile& find);

}  // namespace weft::images
