#include "formats/outline.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/drawing.h"
#include "sculler/error.h"

namespace sculler::formats {
namespace {

using namespace ir::drawing;
using Operation = Outline::Operation;

std::string attribute_lines(const Operation& operation) {
  std::string text = operation.type;
  for (const auto& [name, value] : operation.attributes) {
    text += format("\n{} = {}", name, value.substr(0, 2 * kMaxColumns));
  }
  return text;
}

class Painter {
 public:
  explicit Painter(const Outline& outline) : outline_(outline) {}

  Picture draw(int index, double margin) const {
    std::vector<Picture> boxes;
    std::vector<ir::LayeredLayout::Edge> edges;
    std::unordered_map<int, int> writer;
    const auto add = [&](Picture box, const std::vector<int>& reads,
                         const std::vector<int>& writes) {
      const int place = static_cast<int>(boxes.size());
      boxes.push_back(std::move(box));
      std::set<int> sources;
      for (const int id : reads) {
        if (id >= 0 && writer.contains(id)) sources.insert(writer.at(id));
      }
      for (const int source : sources) edges.push_back({source, place});
      for (const int id : writes) writer[id] = place;
    };
    const Outline::Block& block = outline_.blocks[index];
    if (index == 0) {
      for (const int id : outline_.inputs) add(boundary("input", id), {}, {id});
    }
    for (const int id : block.arguments) add(boundary("argument", id), {}, {id});
    for (const Operation& operation : block.operations) {
      add(operation_box(operation), reads_of(operation), operation.outputs);
    }
    for (const int id : block.results) add(boundary("result", id), {id}, {});
    if (index == 0) {
      for (const auto& [name, id] : outline_.outputs) {
        add(boundary(name.empty() ? "output" : "output " + name, id), {id}, {});
      }
    }
    return arrange(boxes, edges, margin);
  }

 private:
  std::string typed(int id) const {
    const Outline::Value& value = outline_.values[id];
    const std::string name = value.name.substr(0, 4 * kMaxColumns);
    return value.type.empty() ? name
                              : format("{}: {}", name, value.type.substr(0, 4 * kMaxColumns));
  }

  // With what its blocks read.
  std::vector<int> reads_of(const Operation& operation) const {
    std::vector<int> ids = operation.inputs;
    for (const int block : operation.blocks) {
      for (const Operation& inner : outline_.blocks[block].operations) {
        std::ranges::copy(reads_of(inner), std::back_inserter(ids));
      }
      std::ranges::copy(outline_.blocks[block].results, std::back_inserter(ids));
    }
    return ids;
  }

  Picture boundary(std::string_view role, int id) const {
    Box box(role, kBoundary);
    box.add_lines({typed(id)}, false);
    return box.finish(typed(id));
  }

  Picture operation_box(const Operation& operation) const {
    const Colours usual = operation.blocks.empty() ? kCompute : kControl;
    Box box(operation.type + (operation.is_unsupported ? " (unsupported)" : ""),
            operation.is_unsupported ? kEffect : usual);
    const auto add_lines = [&](const std::vector<int>& ids, bool of_weights) {
      std::vector<std::string> lines;
      for (const int id : ids) {
        if (id >= 0 && outline_.values[id].is_weight == of_weights) lines.push_back(typed(id));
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

  const Outline& outline_;
};

}  // namespace

std::string to_svg(const Outline& outline) {
  return to_document(Painter(outline).draw(0, kMargin));
}

}  // namespace sculler::formats
