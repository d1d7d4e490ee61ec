#pragma once

#include "gateway/nfs/xdr.hpp"

namespace farwire::nfs {

// The data of the first `most` READs and READLINKs in the results of an NFSv4 COMPOUND.
std::vector<Range> find_in_compound(XdrReader& in, size_t most);

}  // namespace farwire::nfs
