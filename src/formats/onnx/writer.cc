#include "formats/onnx/writer.h"

#include "formats/onnx/schema.h"
#include "formats/protobuf.h"

namespace sculler::formats::onnx {
namespace {

using Kind = ValueType::Kind;

// Smaller tensors stay in the model, where other tools' shape inference looks for sizes and axes.
constexpr size_t kLargeBytes = 1024;
// Runtimes map the largest tensors, which then must start on a page.
constexpr size_t kMappedBytes = 1 << 20, kPageBytes = 4096, kLineBytes = 64;

class Message : public protobuf::Writer {
 public:
  // An empty text is what an absent one reads as.
  void text(int field, std::string_view value) {
    if (!value.empty()) bytes(field, value);
  }

  void texts(int field, const std::vector<std::string>& values) {
    for (const std::string& value : values) bytes(field, value);
  }

  void integers(int field, const Ints& values) {
    for (const int64_t value : values) integer(field, value);
  }

  void shared_bytes(int field, const Bytes& value) {
    header(field, value.view.size());
    insertions_.emplace_back(encoded().size(), value);
    inserted_bytes_ += value.view.size();
  }

  void nest(int field, const Message& inner) {
    header(field, inner.encoded().size() + inner.inserted_bytes_);
    for (const auto& [position, value] : inner.insertions_) {
      insertions_.emplace_back(encoded().size() + position, value);
    }
    inserted_bytes_ += inner.inserted_bytes_;
    append(inner.encoded());
  }

  Encoded finish() { return {encoded(), std::move(insertions_)}; }

 private:
  std::vector<std::pair<size_t, Bytes>> insertions_;
  uint64_t inserted_bytes_ = 0;
};

class ModelWriter {
 public:
  explicit ModelWriter(std::string_view data_location) : data_location_(data_location) {}

  EncodedModel encode(const Model& model) {
    using namespace schema::model;
    Message message;
    message.integer(kIrVersion, model.ir_version);
    message.text(kProducerName, model.producer_name);
    message.text(kProducerVersion, model.producer_version);
    put(message, kGraph, model.graph);
    put_all(message, kOpset, model.opsets);
    put_all(message, kFunction, model.functions);
    message.append(model.rest);
    return {message.finish(), std::move(data_)};
  }

 private:
  template <class Part>
  void put(Message& outer, int field, const Part& part) {
    Message message;
    write(message, part);
    if constexpr (!std::is_same_v<Part, Node>) message.append(part.rest);
    outer.nest(field, message);
  }

  template <class Part>
  void put_all(Message& outer, int field, const std::vector<Part>& parts) {
    for (const Part& part : parts) put(outer, field, part);
  }

  static void write(Message& message, const Opset& opset) {
    message.bytes(schema::opset::kDomain, opset.domain);
    message.integer(schema::opset::kVersion, opset.version);
  }

  void write(Message& message, const Function& function) {
    using namespace schema::function;
    message.text(kName, function.name);
    message.texts(kInput, function.inputs);
    message.texts(kOutput, function.outputs);
    message.texts(kAttributeName, function.attribute_names);
    put_all(message, kNode, function.nodes);
    put_all(message, kOpset, function.opsets);
    message.bytes(kDomain, function.domain);
    ModelWriter("").put_all(message, kDefault, function.defaults);  // loaders look for no file here
    message.text(kOverload, function.overload);
  }

  void write(Message& message, const Graph& graph) {
    using namespace schema::graph;
    put_all(message, kNode, graph.nodes);
    message.text(kName, graph.name);
    put_all(message, kInitializer, graph.initializers);
    put_all(message, kInput, graph.inputs);
    put_all(message, kOutput, graph.outputs);
    put_all(message, kValueInfo, graph.value_infos);
    ModelWriter("").put_all(message, kSparseInitializer, graph.sparse_initializers);  // nor here
  }

  // Its fields go in the order of their numbers, as protobuf's do, so it keeps its bytes.
  void write(Message& message, const Node& node) {
    using namespace schema::node;
    protobuf::Reader rest(node.rest);
    bool has_rest = rest.next();
    const auto put_rest_before = [&](int64_t field) {
      for (; has_rest && rest.field() < field; has_rest = rest.next())
        message.append(rest.encoded());
    };
    message.texts(kInput, node.inputs);
    message.texts(kOutput, node.outputs);
    put_rest_before(kType);
    message.text(kName, node.name);
    message.text(kType, node.type);
    put_all(message, kAttribute, node.attributes);
    put_rest_before(kOverload);
    message.text(kDomain, node.domain);
    put_rest_before(kOverload + 1);
    message.text(kOverload, node.overload);
    put_rest_before(INT64_MAX);
  }

  void write(Message& message, const Attribute& attribute) {
    using namespace schema::attribute;
    message.text(kName, attribute.name);
    if (const int field = schema::values_field(attribute.type); field != 0) {
      for (const double value : attribute.floats) message.float32(field, static_cast<float>(value));
      message.integers(field, attribute.ints);
      message.texts(field, attribute.strings);
      put_all(message, field, attribute.tensors);
      put_all(message, field, attribute.graphs);
      put_all(message, field, attribute.types);
    }
    message.integer(kType, static_cast<int>(attribute.type));
    message.text(kReference, attribute.reference);
  }

  void write(Message& message, const ValueInfo& info) {
    message.text(schema::value_info::kName, info.name);
    if (is_stated(info.type)) put(message, schema::value_info::kType, info.type);
  }

  static bool is_stated(const ValueType& type) {
    return type.kind != Kind::kUnknown || !type.rest.empty();
  }

  void write(Message& message, const ValueType& type) {
    using namespace schema::type;
    Message inner;
    if (type.kind == Kind::kTensor) {
      inner.integer(kElement, static_cast<int>(type.element));
      if (type.shape) {
        Message sizes;
        put_all(sizes, kSize, *type.shape);
        inner.nest(kShape, sizes);
      }
      message.nest(kTensor, inner);
    } else if (type.kind == Kind::kSequence || type.kind == Kind::kOptional) {
      if (!type.content.empty() && is_stated(type.content[0]))
        put(inner, kContent, type.content[0]);
      message.nest(type.kind == Kind::kSequence ? kSequence : kOptional, inner);
    }
  }

  static void write(Message& message, const Size& size) {
    if (size.value) {
      message.integer(schema::size::kValue, *size.value);
    } else {
      message.text(schema::size::kName, size.name);
    }
  }

  void write(Message& message, const SparseData& sparse) {
    using namespace schema::sparse;
    put(message, kValues, sparse.values);
    if (sparse.indices.element != Element::kUndefined) put(message, kIndices, sparse.indices);
    message.integers(kShape, sparse.shape);
  }

  void write(Message& message, const TensorData& data) {
    using namespace schema::tensor;
    message.integers(kShape, data.shape);
    message.integer(kElement, static_cast<int>(data.element));
    message.texts(kStrings, data.strings);
    message.text(kName, data.name);
    const size_t size = data.raw.view.size();
    if (size >= kLargeBytes && !data_location_.empty()) return write_external(message, data.raw);
    if (size >= kLargeBytes) return message.shared_bytes(kRaw, data.raw);
    message.text(kRaw, data.raw.view);
  }

  void write_external(Message& message, const Bytes& raw) {
    const size_t padding =
        -data_size_ % (raw.view.size() >= kMappedBytes ? kPageBytes : kLineBytes);
    data_.frame.append(padding, '\0');
    data_.insertions.emplace_back(data_.frame.size(), raw);
    const auto put_entry = [&](std::string_view key, std::string_view value) {
      using namespace schema::entry;
      message.message(schema::tensor::kExternal,
                      protobuf::Writer().bytes(kKey, key).bytes(kValue, value));
    };
    put_entry("location", data_location_);
    put_entry("offset", std::to_string(data_size_ + padding));
    put_entry("length", std::to_string(raw.view.size()));
    message.integer(schema::tensor::kLocation, schema::tensor::kIsExternal);
    data_size_ += padding + raw.view.size();
  }

  std::string_view data_location_;
  Encoded data_;
  uint64_t data_size_ = 0;
};

}  // namespace

uint64_t Encoded::size() const {
  uint64_t size = frame.size();
  for (const auto& [position, bytes] : insertions) size += bytes.view.size();
  return size;
}

void Encoded::write(Sink sink) const {
  const std::string_view all = frame;
  size_t written = 0;
  for (const auto& [position, bytes] : insertions) {
    sink(all.substr(written, position - written));
    bytes.each_piece(sink);
    written = position;
  }
  sink(all.substr(written));
}

EncodedModel encode(const Model& model, std::string_view data_location) {
  return ModelWriter(data_location).encode(model);
}

}  // namespace sculler::formats::onnx
