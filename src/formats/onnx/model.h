// What an ONNX file says. Each message keeps, in `rest`, the encoded fields that it has no member
// for, such as doc strings, metadata and those of later versions. So a model is written back whole.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "formats/onnx/elements.h"

namespace sculler::formats::onnx {

// Bytes that never change, and that may lie in a mapped file. Copies share them.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes of(std::string bytes);
  // A large file is mapped, and must not be written into while they last.
  static Bytes of_file(const std::string& path);

  // Reads them in order, a few megabytes at a time. Unlike a read of `view`, this leaves no pages
  // of a mapped file in the process's memory.
  void each_piece(FunctionRef<void(std::string_view)> take) const;
};

struct TensorData {
  std::string name;
  Element element = Element::kUndefined;
  Ints shape;
  // As in `raw_data`, wherever the file has them. Readers check their length against the shape.
  Bytes raw;
  std::vector<std::string> strings;
  std::string rest;
};

// What `raw` must hold. Raises kFormat if the shape is impossible.
uint64_t raw_size(Element element, const Ints& shape);
// A copy of the elements, in their carrier. Raises kDType if there is none.
Tensor to_tensor(const TensorData& data);
// `element` is needed where the dtype carries another, whose values the tensor must then hold.
TensorData to_data(std::string name, const Tensor& values, std::optional<Element> element = {});

// With neither a value nor a name, it is unknown.
struct Size {
  std::optional<int64_t> value;
  std::string name;
  std::string rest;
};

struct ValueType {
  enum class Kind : uint8_t { kUnknown, kTensor, kSequence, kOptional, kOther };

  Kind kind = Kind::kUnknown;
  Element element = Element::kUndefined;   // of a tensor
  std::optional<std::vector<Size>> shape;  // nothing where the rank is unknown
  std::vector<ValueType> content;          // the one type in a sequence or an optional
  std::string rest;                        // with all of a map or a sparse tensor
};

struct ValueInfo {
  std::string name;
  ValueType type;
  std::string rest;
};

struct Graph;

struct Attribute {
  // The codes are the file's. Sparse tensors and lists of types stay in `rest`.
  enum class Type : uint8_t {
    kUndefined,
    kFloat,
    kInt,
    kString,
    kTensor,
    kGraph,
    kFloats,
    kInts,
    kStrings,
    kTensors,
    kGraphs,
    kSparseTensor,
    kSparseTensors,
    kType,
    kTypes,
  };

  std::string name;
  Type type = Type::kUndefined;
  // A single value is a list of one.
  Floats floats;
  Ints ints;
  std::vector<std::string> strings;
  std::vector<TensorData> tensors;
  std::vector<Graph> graphs;
  std::vector<ValueType> types;
  std::string reference;  // in a function: the caller's attribute that gives the value
  std::string rest;
};

struct Node {
  std::string type;
  std::string domain;  // empty for the default one, which a file may also call ai.onnx
  std::string overload;
  std::string name;
  std::vector<std::string> inputs;  // an empty name is an absent value
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  std::string rest;

  const Attribute* find_attribute(std::string_view name) const;  // null if there is none
};

// A sparse initializer, which only its name and the runner look into.
struct SparseData {
  TensorData values;  // its name is the initializer's
  TensorData indices;
  Ints shape;
  std::string rest;
};

struct Graph {
  std::string name;
  std::vector<Node> nodes;
  std::vector<TensorData> initializers;
  std::vector<SparseData> sparse_initializers;
  std::vector<ValueInfo> inputs;  // older files list the initializers here too
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> value_infos;
  std::string rest;
};

struct Opset {
  std::string domain;
  int64_t version = 0;
  std::string rest;
};

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attribute_names;  // those without a default
  std::vector<Attribute> defaults;
  std::vector<Node> nodes;
  std::vector<Opset> opsets;
  std::string rest;
};

// Readers guarantee that each name is defined once in its graph, that nodes are in an order in
// which they can run, that no name dangles, that no function calls itself, and that graphs and
// calls nest at most kMaxGraphDepth deep, and that calls stand for at most kMaxCalledNodes nodes.
struct Model {
  int64_t ir_version = 0;
  std::vector<Opset> opsets;
  std::string producer_name;
  std::string producer_version;
  Graph graph;
  std::vector<Function> functions;
  std::string rest;
  std::string origin;                   // its file, for messages
  std::vector<std::string> data_files;  // those that held its external data
};

inline constexpr int kMaxGraphDepth = 32;
inline constexpr int64_t kMaxCalledNodes = 1 << 20;
inline constexpr int64_t kOldestOpset = 7, kNewestOpset = 29;

// 0 if the domain is not among them.
int64_t version_of(const std::vector<Opset>& opsets, std::string_view domain = {});
// The graph's inputs that are no initializers, which are those that a caller feeds.
std::vector<const ValueInfo*> fed_inputs(const Graph& graph);

}  // namespace sculler::formats::onnx
