# Each dependency is the installed one if there is one, else the headers that pip has put in the
# build environment, else a download pinned by hash.
include(FetchContent)

find_package(Threads REQUIRED)

# Defines `target` from a library's headers alone, unless it is defined already.
#   HEADER      one of its headers, as it is included
#   WHEEL       the folder that holds them, within site-packages
#   DOWNLOADED  the same within the download
#   FROM        where to download it, for FetchContent_Declare
function(meshloom_headers name target)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "HEADER;WHEEL;DOWNLOADED" "FROM")
  if(TARGET ${target})
    return()
  endif()

  if(SKBUILD)
    find_path(folder ${arg_HEADER} PATH_SUFFIXES ${arg_WHEEL} NO_CACHE)
  endif()
  if(NOT folder)
    # A SOURCE_SUBDIR with no CMakeLists.txt keeps the library's own build out of ours.
    FetchContent_Declare(${name} ${arg_FROM} SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(folder ${${name}_SOURCE_DIR}/${arg_DOWNLOADED})
  endif()

  message(STATUS "Using the headers of ${name} in ${folder}")
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${folder})
endfunction()

find_package(Eigen3 QUIET NO_MODULE)
meshloom_headers(eigen Eigen3::Eigen
  HEADER Eigen/Core WHEEL cmeel.prefix/include/eigen3 DOWNLOADED .
  FROM GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git
       GIT_TAG 3147391d946bb4b6c68edd901f2add6ac1f31f8c)  # 3.4.0

find_package(nlohmann_json 3.9 QUIET)
meshloom_headers(json nlohmann_json::nlohmann_json
  HEADER nlohmann/json.hpp WHEEL nlohmann_json/include DOWNLOADED include
  FROM URL https://github.com/nlohmann/json/releases/download/v3.12.0/json.tar.xz
       URL_HASH SHA256=42f6e95cad6ec532fd372391373363b62a14af6d771056dbfc86160e6dfff7aa)

# An installed {fmt} is a shared library, which a wheel must not need.
if(NOT SKBUILD)
  find_package(fmt 9 QUIET)
endif()
if(NOT fmt_FOUND)
  meshloom_headers(fmt fmt::headers
    HEADER fmt/format.h WHEEL cmeel.prefix/include DOWNLOADED include
    FROM GIT_REPOSITORY https://github.com/fmtlib/fmt.git
         GIT_TAG a33701196adfad74917046096bf5a2aa0ab0bb50)  # 9.1.0
  add_library(meshloom_fmt STATIC cmake/fmt_library.cc)
  target_link_libraries(meshloom_fmt PRIVATE fmt::headers)
  add_library(fmt::fmt INTERFACE IMPORTED)
  target_link_libraries(fmt::fmt INTERFACE fmt::headers meshloom_fmt)
endif()
# From version 12, <fmt/core.h> declares fmt::format only on request.
target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)

if(MESHLOOM_TESTS)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git
    GIT_TAG f8d7d77c06936315286eb55f8de22cd23c188571  # 1.14.0
    FIND_PACKAGE_ARGS NAMES GTest)
  FetchContent_MakeAvailable(googletest)
endif()
