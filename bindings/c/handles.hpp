#pragma once

#include <tutti/inspect.h>

#include <memory>

#include "bindings/c/guard.hpp"
#include "core/communicator.hpp"

struct tutti_request {
  std::shared_ptr<tutti::exec::Completion> completion;
  tutti::Origin origin;
};

struct tutti_model {
  std::shared_ptr<const tutti::core::Model> model;
};

struct tutti_group {
  tutti::core::Group calls;
  std::unique_ptr<tutti_request> request = std::make_unique<tutti_request>();
  tutti::Origin origin;
};
