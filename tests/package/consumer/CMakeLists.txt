cmake_minimum_required(VERSION 3.16)
project(consumer C)
find_package(Tutti 0.1 REQUIRED)

add_executable(sum ${EXAMPLES}/all_reduce/all_reduce.c)
target_link_libraries(sum Tutti::tutti)

add_library(halving_doubling MODULE ${EXAMPLES}/halving_doubling/halving_doubling.c)
target_link_libraries(halving_doubling Tutti::headers)
