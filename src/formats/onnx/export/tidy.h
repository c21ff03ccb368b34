// The last steps in writing a graph, in which no name is defined twice.
#pragma once

#include <map>
#include <set>
#include <string>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// Gives the names that are still read.
std::set<std::string> drop_unneeded_nodes(Graph& graph);

// Renames each value as `chosen` says, or else after the node that gives it. Nodes get names too.
void give_final_names(Graph& graph, std::map<std::string, std::string> chosen);

}  // namespace sculler::formats::onnx
