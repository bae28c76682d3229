weft_component(cli)
target_link_libraries(weft_cli PUBLIC weft_worker weft_server)

add_executable(weft main.cc)
target_compile_definitions(weft PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft PRIVATE weft_cli CLI11::CLI11)
