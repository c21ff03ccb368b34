// ONNX's operators as ops of the IR.
//
// Those that rules look into have a schema in the form of the newest opset: what an older one holds
// in an attribute, such as axes, is a constant operand. A node with any attribute that its schema
// lacks is Opaque, so no rule can overlook one.
#pragma once

#include <string>
#include <string_view>

#include "formats/onnx/slim/workspace.h"

namespace sculler::formats::onnx::slim {

// Initializer() is the constant in its facts, or else a sparse initializer of its name.
const Op& initializer_op();
// Opaque(Tensor[] values, str type, int attributes) is any node. The workspace numbers attributes.
const Op& opaque_op();
// Unary(Tensor x, str type, int attributes) maps each element to one of the same type.
const Op& unary_op();
const Op* find_onnx_op(std::string_view name);  // null if there is none

// Such as "Conv", or "com.microsoft:Gelu" outside the default domain.
const std::string& type_of(const ir::Node& node);
// Whether it is a standard operator whose results follow from its operands alone.
bool is_pure(const ir::Node& node);

// Inserts the node, without results or regions. An absent input is null.
ir::Node* lift_node(Node& source, const ir::Vars& inputs, ir::Node* before);
// How many of its leading operands are inputs in the file.
int input_count(const ir::Node& node);
// For a node that a rewrite made: its type and attributes, and placeholders for its values' names.
Node to_syntax(const ir::Node& node);

}  // namespace sculler::formats::onnx::slim
