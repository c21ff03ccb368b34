#include "formats/paddle/svg.h"

#include <algorithm>

#include "formats/outline.h"
#include "formats/paddle/import/runner.h"

namespace sculler::formats::paddle {
namespace {

std::vector<int> variables_in(const std::vector<Slot>& slots) {
  std::vector<int> ids;
  for (const Slot& slot : slots)
    ids.insert(ids.end(), slot.variables.begin(), slot.variables.end());
  std::erase(ids, kNoVariable);
  return ids;
}

Outline::Operation outline_of(const Operation& operation) {
  Outline::Operation outline{operation.type, variables_in(operation.inputs),
                             variables_in(operation.outputs), operation.blocks};
  for (const Attribute& attribute : operation.attributes) {
    const std::string values =
        attribute.strings.empty() ? text_of(attribute.numbers) : text_of(attribute.strings);
    outline.attributes.emplace_back(
        attribute.name, attribute.is_list ? values : values.substr(1, values.size() - 2));
  }
  return outline;
}

}  // namespace

std::string to_svg(const Program& program) {
  const std::vector<std::string> unsupported = unsupported_operators(program);
  Outline outline;
  for (const Variable& variable : program.variables) {
    outline.values.push_back(
        {variable.name,
         variable.dtype ? format("{}{}", *variable.dtype, variable.shape.value_or(Ints())) : "",
         variable.is_persistable});
  }
  for (const Block& block : program.blocks) {
    std::vector<Outline::Operation> operations;
    for (const Operation& operation : block.operations) {
      operations.push_back(outline_of(operation));
      operations.back().is_unsupported = std::ranges::binary_search(unsupported, operation.type);
    }
    outline.blocks.push_back({block.arguments, std::move(operations), block.results});
  }
  for (const Port& port : program.inputs) outline.inputs.push_back(port.variable);
  for (const Port& port : program.outputs) outline.outputs.emplace_back(port.name, port.variable);
  return to_svg(outline);
}

}  // namespace sculler::formats::paddle
