find_package(Crc32c CONFIG REQUIRED)

weft_component(server)
target_link_libraries(weft_server PUBLIC weft_common PRIVATE Crc32c::crc32c)

# The page is one text inside the program, so that it needs no network and no installed files.
set(scripts basics.js curves.js confusion.js nodes.js page.js)
list(TRANSFORM scripts PREPEND page/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/page.css ${scripts})
foreach(name IN LISTS scripts)
  file(READ ${name} part)
  string(APPEND script "${part}")
endforeach()
file(READ page/page.css style)
file(READ page/page.html page)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT [[R"page(@page@)page"]] @ONLY)
target_include_directories(weft_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
