cmake_minimum_required(VERSION 3.21)
project(canonical_llama_example LANGUAGES C CXX)

find_package(llama REQUIRED)
find_package(canonical_llama REQUIRED)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE llama canonical_llama::canonical_llama)

include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES llama)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
check_symbol_exists(llama_process llama.h HAS_LLAMA_PROCESS)
if(NOT HAS_LLAMA_PROCESS)
  target_compile_definitions(generate PRIVATE WITHOUT_LLAMA_PROCESS)
endif()
