cmake_minimum_required(VERSION 3.24)
project(use_rsqrt LANGUAGES CXX)

find_package(meshloom REQUIRED)

add_library(use_rsqrt MODULE use_rsqrt.cc)
target_compile_features(use_rsqrt PRIVATE cxx_std_20)
target_link_libraries(use_rsqrt PRIVATE meshloom::meshloom)
