// Boxes of text, joined by arrows, as SVG. Text may be any bytes, and never becomes markup.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/layered_layout.h"

namespace sculler::ir::drawing {

inline constexpr double kPadding = 7;
inline constexpr double kMargin = 16;
inline constexpr size_t kMaxColumns = 52;
inline constexpr int kMaxLinesOfAKind = 5;

struct Colours {
  std::string_view fill;
  std::string_view stroke;
};
inline constexpr Colours kBoundary = {"#fff4d6", "#b98900"};
inline constexpr Colours kFused = {"#e3f6e5", "#2f8a3b"};
inline constexpr Colours kControl = {"#f1e8fb", "#7c48b5"};
inline constexpr Colours kEffect = {"#fde8e6", "#bf4539"};
inline constexpr Colours kView = {"#f4f5f7", "#9aa1ab"};
inline constexpr Colours kCompute = {"#e4effc", "#3571b5"};

// Drawn with its top left at the origin.
struct Picture {
  Point size;
  std::string svg;

  void place(const Picture& part, Point corner);
};

class Box {
 public:
  Box(std::string_view title, Colours colours);

  void add_lines(std::vector<std::string> lines, bool is_faint);
  // Side by side, beneath the text.
  void add_regions(const std::vector<Picture>& regions);
  Picture finish(std::string_view tooltip) const;

 private:
  void add_line(std::string_view text, std::string_view style);

  Colours colours_;
  Picture content_ = {{0, 2}, {}};
};

// The boxes in rows, in a frame.
Picture arrange(const std::vector<Picture>& boxes, const std::vector<LayeredLayout::Edge>& edges,
                double margin);

std::string to_document(const Picture& picture);

}  // namespace sculler::ir::drawing
