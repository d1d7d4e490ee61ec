// The whole C++ API. docs/api.md is its reference.
#pragma once

#include "farwire/connection.hpp"
#include "farwire/error.hpp"
#include "farwire/group.hpp"
#include "farwire/memory.hpp"
#include "farwire/message.hpp"
#include "farwire/options.hpp"
#include "farwire/raw.hpp"
#include "farwire/reflective.hpp"
