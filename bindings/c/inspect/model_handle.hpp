#pragma once

#include <tutti/inspect.h>

#include <memory>

#include "core/select/model.hpp"

struct tutti_model {
  std::shared_ptr<const tutti::core::Model> model;
};
