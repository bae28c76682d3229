#pragma once

#include "common/storage/array.h"

// Each throws an InputError that names the file and what is wrong with it.
namespace weft {

// MNIST's format, gzipped or not. If it is, it is read into memory, and otherwise mapped.
Array read_idx(const std::filesystem::path& path);
// NumPy's format. It is mapped, so it may be larger than memory.
Array read_npy(const std::filesystem::path& path);

// A text file's bytes, without a byte order mark and with Windows' line ends as "\n".
Array read_text_bytes(const std::filesystem::path& path);

}  // namespace weft
