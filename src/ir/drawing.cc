#include "ir/drawing.h"

#include <algorithm>
#include <cmath>

#include "core/utf8.h"
#include "sculler/error.h"

namespace sculler::ir::drawing {
namespace {

constexpr double kCharacterWidth = 6.7;  // of an 11-pixel monospace font, rounded up
constexpr double kLineHeight = 14;

int64_t pixels(double length) { return std::llround(length); }

// Text that is safe in XML, and how many characters it shows.
struct Escaped {
  explicit Escaped(std::string_view text, size_t max_columns = SIZE_MAX) {
    for (; !text.empty(); ++columns) {
      if (columns + 1 == max_columns && text.size() > 1) text = "…";
      const size_t length = utf8_length(text);
      const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
      text.remove_prefix(character.size());
      if (length == 0 || (character < " " && character != "\n") || character == "\uFFFE" ||
          character == "\uFFFF") {
        xml += "\uFFFD";
      } else if (character.find_first_of("<>&\"'") == 0) {
        xml += format("&#{};", static_cast<int>(character[0]));
      } else {
        xml += character;
      }
      if (character >= "\u2E80" && !text.empty() && max_columns - columns > 2) ++columns;  // wide
    }
  }

  std::string xml;
  size_t columns = 0;
};

std::string rectangle(Point size, Colours colours) {
  return format(R"(<rect width="{}" height="{}" rx="5" fill="{}" stroke="{}"/>)", pixels(size.x),
                pixels(size.y), colours.fill, colours.stroke);
}

std::string arrow(const std::vector<Point>& route) {
  std::string path = format("M{} {}", pixels(route[0].x), pixels(route[0].y));
  for (size_t i = 1; i + 1 < route.size(); i += 2) {
    const Point from = route[i], to = route[i + 1];
    const int64_t middle = pixels((from.y + to.y) / 2) - 2;
    const double end = i + 3 < route.size() ? to.y : to.y - 5;
    path += format("V{}C{} {} {} {} {} {}", pixels(from.y), pixels(from.x), middle, pixels(to.x),
                   middle, pixels(to.x), pixels(end));
  }
  return format(
      "<path d=\"{}\" fill=\"none\" stroke=\"#66707d\"/><path d=\"M{} {}l-3 -6h6z\" "
      "fill=\"#66707d\"/>\n",
      path, pixels(route.back().x), pixels(route.back().y));
}

}  // namespace

void Picture::place(const Picture& part, Point corner) {
  svg += format("<g transform=\"translate({} {})\">", pixels(corner.x), pixels(corner.y));
  svg.append(part.svg).append("</g>\n");
}

Box::Box(std::string_view title, Colours colours) : colours_(colours) {
  add_line(title, R"( font-weight="bold")");
}

void Box::add_lines(std::vector<std::string> lines, bool is_faint) {
  if (lines.size() > kMaxLinesOfAKind) {
    lines[kMaxLinesOfAKind - 1] = format("and {} more", lines.size() - kMaxLinesOfAKind + 1);
    lines.resize(kMaxLinesOfAKind);
  }
  for (const std::string& line : lines) add_line(line, is_faint ? R"( fill="#566070")" : "");
}

void Box::add_regions(const std::vector<Picture>& regions) {
  Point corner = {kPadding, content_.size.y + kPadding};
  for (const Picture& region : regions) {
    content_.place(region, corner);
    corner.x += region.size.x + kPadding;
    content_.size = {std::max(content_.size.x, corner.x - kPadding),
                     std::max(content_.size.y, corner.y + region.size.y)};
  }
}

Picture Box::finish(std::string_view tooltip) const {
  const Point size = {content_.size.x + kPadding, content_.size.y + kPadding};
  return {size, format("<title>{}</title>{}{}", Escaped(tooltip).xml, rectangle(size, colours_),
                       content_.svg)};
}

void Box::add_line(std::string_view text, std::string_view style) {
  const Escaped escaped(text, kMaxColumns);
  content_.size.x =
      std::max(content_.size.x, kPadding + kCharacterWidth * static_cast<double>(escaped.columns));
  content_.size.y += kLineHeight;
  content_.svg += format(R"(<text x="{}" y="{}"{}>{}</text>)", pixels(kPadding),
                         pixels(content_.size.y), style, escaped.xml);
}

Picture arrange(const std::vector<Picture>& boxes, const std::vector<LayeredLayout::Edge>& edges,
                double margin) {
  std::vector<Point> sizes;
  sizes.reserve(boxes.size());
  for (const Picture& box : boxes) sizes.push_back(box.size);
  const LayeredLayout layout(sizes, edges);
  Picture content;
  for (const std::vector<Point>& route : layout.routes) {
    if (!route.empty()) content.svg += arrow(route);
  }
  for (size_t i = 0; i < boxes.size(); ++i) content.place(boxes[i], layout.corners[i]);
  Picture picture = {{layout.size.x + 2 * margin, layout.size.y + 2 * margin}, {}};
  picture.svg = rectangle(picture.size, {"#ffffff", "#d5d9df"});
  picture.place(content, {margin, margin});
  return picture;
}

std::string to_document(const Picture& picture) {
  const int64_t width = pixels(picture.size.x), height = pixels(picture.size.y);
  return format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" viewBox="0 0 {} {}" )"
      R"(font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11" fill="#14181f">)"
      "\n{}</svg>\n",
      width, height, width, height, picture.svg);
}

}  // namespace sculler::ir::drawing
