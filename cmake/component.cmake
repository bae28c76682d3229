# Declares the current folder as the library weft_<name>.
#
# Its headers are reached as "<name>/...", through a folder that holds only a link to it. A component can therefore
# include just those that it links: `worker` including "server/..." does not compile. Folders for CUDA
# make modules of their own.
function(weft_component name)
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$|/[a-z_]*cuda/")
  add_library(weft_${name} STATIC ${sources})
  target_include_directories(weft_${name} PUBLIC ${include_root})
  # Nearly every source has these, and reading them again for each would be a third of the build.
  target_precompile_headers(weft_${name} PRIVATE <filesystem> <ranges> <thread> <fmt/ranges.h>
    <google/protobuf/extension_set.h> <google/protobuf/generated_message_bases.h> <google/protobuf/map_field.h>)
endfunction()
