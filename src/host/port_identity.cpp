#include "host/port_identity.hpp"
