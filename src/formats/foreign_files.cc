#include "formats/foreign_files.h"

#include <algorithm>

#include "sculler/error.h"

namespace sculler::formats {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
};

constexpr std::string_view kTar = "a tar archive (unpack it first)";
constexpr std::string_view kPickle = "a Python pickle, such as a checkpoint (paddle.load reads it)";
constexpr std::string_view kMangled =
    "binary data that was saved as text (copy it again, in binary mode)";

// The first that matches counts.
constexpr Signature kSignatures[] = {
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a NumPy .npz file"},
    {0, "\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19", "a PyTorch checkpoint"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {6, "\0\0{\""sv, "a safetensors file"},
    {257,
     "ustar\0"
     "00"sv,
     kTar},
    {257, "ustar  \0"sv, kTar},
    {0, "\x93NUMPY", "a NumPy .npy file (numpy.load reads it)"},
    {0, "\x89HDF", "an HDF5 file"},
    {0, "\x1f\x8b", "a gzip archive (unpack it first)"},
    {0, "BZh", "a bzip2 archive (unpack it first)"},
    {0, "\xfd\x37zXZ", "an xz archive (unpack it first)"},
    {0, "\x02\0v2."sv, "a Paddle Lite model (.nb), which only Paddle Lite reads"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {0, "GGUF", "a GGUF model"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    // The first byte of a pickle, after a program has read it as Latin-1 or UTF-8 and written it.
    {0, "\xc2\x80", kMangled},
    {0, "\xef\xbf\xbd", kMangled},
    {0, "\xff\xfe", "UTF-16 text, which is what PowerShell's `>` makes of any file"},
    {0, "\xfe\xff", "UTF-16 text"},
};

std::string_view after(std::string_view bytes, size_t count) {
  return bytes.substr(std::min(count, bytes.size()));
}

// Past a byte order mark and white space.
std::string_view as_text(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  return after(start, start.find_first_not_of(" \t\r\n"));
}

std::string escaped(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char letter : bytes) {
    const auto byte = static_cast<uint8_t>(letter);
    if (byte >= 0x20 && byte < 0x7F) {
      text += letter;
    } else {
      text.append({'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]});
    }
  }
  return text;
}

}  // namespace

// The first block's tag and length, then its index, 0.
bool starts_like_program_desc(std::string_view start) {
  if (!start.starts_with('\n')) return false;
  size_t last = 1;
  while (last < start.size() && static_cast<uint8_t>(start[last]) >= 0x80) ++last;
  return after(start, last + 1).starts_with("\x08\0"sv);
}

bool starts_like_json(std::string_view start) {
  return !starts_like_program_desc(start) && as_text(start).starts_with('{');
}

// Version 0, and few levels of sequence offsets.
bool starts_like_tensor_record(std::string_view start) {
  return start.starts_with("\0\0\0\0"sv) && after(start, 5).starts_with("\0\0\0\0\0\0\0"sv);
}

// A small `ir_version`, then the tag of a later field of ModelProto.
bool starts_like_onnx(std::string_view start) {
  return start.size() > 2 && start[0] == '\x08' && start[1] > 0 && start[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42\x72\xca"sv.find(start[2]) != std::string_view::npos;
}

std::string_view identify(std::string_view start) {
  if (starts_like_program_desc(start)) return "an inference model's program (.pdmodel)";
  if (starts_like_tensor_record(start)) {
    return start.find_first_not_of('\0') == std::string_view::npos
               ? "zeros, as a file is whose writing was interrupted"
               : "an inference model's weights (.pdiparams)";
  }
  for (const Signature& signature : kSignatures) {
    if (after(start, signature.offset).starts_with(signature.bytes)) return signature.kind;
  }
  if (starts_like_onnx(start)) return "an ONNX model";
  const std::string_view text = as_text(start);
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer (`git lfs pull` fetches the real file)";
  }
  if (text.starts_with('<')) return "an HTML or XML page, probably from a failed download";
  return text.starts_with('{') ? "JSON text, such as an inference model's program" : "";
}

std::string explain_mismatch(std::string_view start, std::string_view expected) {
  if (start.empty()) return "it is empty";
  if (const std::string_view kind = identify(start); !kind.empty()) {
    return format("it is not {} but {}", expected, kind);
  }
  return format("it is not {} (it starts with b'{}')", expected, escaped(start.substr(0, 16)));
}

}  // namespace sculler::formats
