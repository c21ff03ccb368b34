#include "formats/paddle/svg.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "formats/paddle/import/runner.h"
#include "ir/drawing.h"

namespace sculler::formats::paddle {
namespace {

using namespace ir::drawing;

std::vector<VariableId> variables_in(const std::vector<Slot>& slots) {
  std::vector<VariableId> ids;
  for (const Slot& slot : slots)
    ids.insert(ids.end(), slot.variables.begin(), slot.variables.end());
  std::erase(ids, kNoVariable);
  return ids;
}

std::string attribute_lines(const Operation& operation) {
  std::string text = operation.type;
  for (const Attribute& attribute : operation.attributes) {
    const std::string values =
        attribute.strings.empty() ? text_of(attribute.numbers) : text_of(attribute.strings);
    const std::string value = attribute.is_list ? values : values.substr(1, values.size() - 2);
    text += format("\n{} = {}", attribute.name, value.substr(0, 2 * kMaxColumns));
  }
  return text;
}

class Painter {
 public:
  explicit Painter(const Program& program)
      : program_(program), unsupported_(unsupported_operators(program)) {}

  Picture draw(int index, double margin) const {
    std::vector<Picture> boxes;
    std::vector<ir::LayeredLayout::Edge> edges;
    std::unordered_map<VariableId, int> writer;
    const auto add = [&](Picture box, const std::vector<VariableId>& reads,
                         const std::vector<VariableId>& writes) {
      const int place = static_cast<int>(boxes.size());
      boxes.push_back(std::move(box));
      std::set<int> sources;
      for (const VariableId id : reads) {
        if (writer.contains(id)) sources.insert(writer.at(id));
      }
      for (const int source : sources) edges.push_back({source, place});
      for (const VariableId id : writes) writer[id] = place;
    };
    const Block& block = program_.blocks[index];
    const std::vector<Port> none;
    for (const Port& port : index == 0 ? program_.inputs : none) {
      add(boundary("input", port.variable), {}, {port.variable});
    }
    for (const VariableId id : block.arguments) add(boundary("argument", id), {}, {id});
    for (const Operation& operation : block.operations) {
      add(operation_box(operation), reads_of(operation), variables_in(operation.outputs));
    }
    for (const VariableId id : block.results) add(boundary("result", id), {id}, {});
    for (const Port& port : index == 0 ? program_.outputs : none) {
      add(boundary("output " + port.name, port.variable), {port.variable}, {});
    }
    return arrange(boxes, edges, margin);
  }

 private:
  std::string typed(VariableId id) const {
    const Variable& variable = program_.variables[id];
    std::string text = variable.name.substr(0, 4 * kMaxColumns);
    if (variable.dtype) text += format(": {}{}", *variable.dtype, variable.shape.value_or(Ints()));
    return text;
  }

  // With what its blocks read.
  std::vector<VariableId> reads_of(const Operation& operation) const {
    std::vector<VariableId> ids = variables_in(operation.inputs);
    for (const int block : operation.blocks) {
      for (const Operation& inner : program_.blocks[block].operations) {
        std::ranges::copy(reads_of(inner), std::back_inserter(ids));
      }
      std::ranges::copy(program_.blocks[block].results, std::back_inserter(ids));
    }
    return ids;
  }

  Picture boundary(std::string_view role, VariableId id) const {
    Box box(role, kBoundary);
    box.add_lines({typed(id)}, false);
    return box.finish(typed(id));
  }

  Picture operation_box(const Operation& operation) const {
    const bool is_unsupported = std::ranges::binary_search(unsupported_, operation.type);
    const Colours usual = operation.blocks.empty() ? kCompute : kControl;
    Box box(operation.type + (is_unsupported ? " (unsupported)" : ""),
            is_unsupported ? kEffect : usual);
    const auto add_lines = [&](const std::vector<Slot>& slots, bool of_weights) {
      std::vector<std::string> lines;
      for (const VariableId id : variables_in(slots)) {
        if (program_.variables[id].is_persistable == of_weights) lines.push_back(typed(id));
      }
      box.add_lines(std::move(lines), of_weights);
    };
    add_lines(operation.inputs, true);
    add_lines(operation.outputs, false);
    std::vector<Picture> blocks;
    blocks.reserve(operation.blocks.size());
    for (const int block : operation.blocks) blocks.push_back(draw(block, kPadding));
    box.add_regions(blocks);
    return box.finish(attribute_lines(operation));
  }

  const Program& program_;
  std::vector<std::string> unsupported_;
};

}  // namespace

std::string to_svg(const Program& program) {
  return to_document(Painter(program).draw(0, kMargin));
}

}  // namespace sculler::formats::paddle
