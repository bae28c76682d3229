find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(PNG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_library(ICONV_LIBRARY iconv REQUIRED)
find_path(FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h REQUIRED)

weft_component(worker)
target_include_directories(weft_worker SYSTEM PRIVATE ${FAST_FLOAT_INCLUDE_DIR})
# The tests write images.
target_link_libraries(weft_worker
  PUBLIC weft_common libjpeg-turbo::turbojpeg PNG::PNG
  PRIVATE ZLIB::ZLIB utf8proc::utf8proc ${EXIF_LIBRARY} ${ICONV_LIBRARY})
target_compile_options(weft_worker PRIVATE -fopenmp-simd)
