cmake_minimum_required(VERSION 3.24)
project(run_module LANGUAGES C)

find_package(meshloom REQUIRED)

add_executable(run_module run_module.c)
target_link_libraries(run_module PRIVATE meshloom::meshloom)
