// The path by which tests/transport/network/copies.cpp includes this header.
#pragma once

#include "tests/support/failure_checks.hpp"
