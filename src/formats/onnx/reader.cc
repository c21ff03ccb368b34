#include "formats/onnx/reader.h"

#include <algorithm>

#include "formats/files.h"
#include "formats/onnx/packing.h"
#include "formats/onnx/schema.h"
#include "formats/protobuf.h"

namespace sculler::formats::onnx {
namespace {

using protobuf::Reader;
using Type = Attribute::Type;
using Kind = ValueType::Kind;

// Two bytes of a file can ask for a structure of hundreds, so their sum is bounded.
constexpr uint64_t kTreeBytes = uint64_t{128} << 20, kTreeBytesPerFileByte = 16;
constexpr int kMaxListLength = 1 << 27;

template <class... Arguments>
[[noreturn]] void refuse(std::string_view pattern, const Arguments&... arguments) {
  fail(ErrorKind::kFormat, pattern, arguments...);
}

template <class Code>
Code code_in(const Reader& field) {
  const int64_t code = field.integer();
  if (code < 0 || code > UINT8_MAX) refuse("it is damaged: a type has the code {}", code);
  return static_cast<Code>(code);
}

std::string_view domain_in(const Reader& field) {
  return field.bytes() == "ai.onnx" ? "" : field.bytes();
}

void read_shape(const Reader& field, Ints& shape) {
  field.each_integer([&](int64_t size) {
    if (shape.size() == kMaxRank) refuse("a tensor has more than {} axes", kMaxRank);
    shape.push_back(size);
  });
}

// Where a tensor has its elements if they are neither raw nor external.
int typed_field(Element element) {
  using namespace schema::tensor;
  switch (element) {
    case Element::kFloat32:
    case Element::kComplex64:
      return kFloats;
    case Element::kFloat64:
    case Element::kComplex128:
      return kDoubles;
    case Element::kInt64:
      return kInt64s;
    case Element::kUInt32:
    case Element::kUInt64:
      return kUInt64s;
    case Element::kString:
      return kStrings;
    default:
      return bit_width(element) > 0 ? kInt32s : 0;
  }
}

void read_external_entry(Reader fields, ExternalPlace& place) {
  std::string_view key, value;
  while (fields.next()) {
    if (fields.field() == schema::entry::kKey) key = fields.bytes();
    if (fields.field() == schema::entry::kValue) value = fields.bytes();
  }
  if (key == "location") place.location = value;
  if (key == "offset") place.offset = value;
  if (key == "length") place.length = value;
}

// The earliest files have no such field, and the one that holds the values tells.
Type type_of_attribute(Reader fields) {
  using namespace schema::attribute;
  Type stated = Type::kUndefined, implied = Type::kUndefined;
  while (fields.next()) {
    if (fields.field() == kType) stated = code_in<Type>(fields);
    const int* found = std::ranges::find(kValues, fields.field());
    if (found != std::end(kValues)) implied = static_cast<Type>(found - kValues);
  }
  return stated != Type::kUndefined ? stated : implied;
}

// Writers may leave out a value that is zero or empty.
void complete(Attribute& attribute) {
  if (attribute.name.empty()) refuse("it is damaged: an attribute has no name");
  if (!attribute.reference.empty()) return;
  const Type type = attribute.type;
  if (type == Type::kFloat && attribute.floats.empty()) attribute.floats = {0.0};
  if (type == Type::kInt && attribute.ints.empty()) attribute.ints = {0};
  if (type == Type::kString && attribute.strings.empty()) attribute.strings = {""};
  if ((type == Type::kTensor && attribute.tensors.empty()) ||
      (type == Type::kGraph && attribute.graphs.empty()) ||
      (type == Type::kType && attribute.types.empty())) {
    refuse("it is damaged: the attribute '{}' has no value", attribute.name);
  }
}

void check_sparse(const SparseData& sparse) {
  const TensorData &values = sparse.values, &indices = sparse.indices;
  const Ints& shape = sparse.shape;
  const auto size = static_cast<int64_t>(raw_size(Element::kUInt8, shape));
  const int64_t count = values.shape.size() == 1 ? values.shape[0] : -1;
  if (count == 0 && indices.raw.view.empty()) return;
  const bool is_flat = indices.shape == Ints{count};
  if (indices.element != Element::kInt64 ||
      (!is_flat && indices.shape != Ints{count, shape.size()})) {
    refuse("the sparse tensor '{}' of shape {} has values {} and indices {}{}", values.name, shape,
           values.shape, indices.element, indices.shape);
  }
  for (size_t i = 0; i < indices.raw.view.size() / sizeof(int64_t); ++i) {
    const auto index = static_cast<int64_t>(unpack(indices.raw.view, i, 64));
    if (index < 0 || index >= (is_flat ? size : shape[i % shape.size()])) {
      refuse("the sparse tensor '{}' of shape {} has the index {}", values.name, shape, index);
    }
  }
}

// Each `read` adds one message's fields to what its target has, as protobuf merges them.
class ModelReader {
 public:
  ModelReader(const Bytes& bytes, ExternalData& external)
      : bytes_(bytes),
        external_(external),
        budget_(kTreeBytes + kTreeBytesPerFileByte * bytes.view.size()) {}

  void read(Reader fields, Model& model) {
    using namespace schema::model;
    bool has_graph = false;
    while (fields.next()) {
      switch (fields.field()) {
        case kIrVersion:
          model.ir_version = fields.integer();
          // The field may recur, and a file that started with such a version would not be read.
          if (model.ir_version < 1 || model.ir_version > 31) {
            refuse("it is damaged: its IR version is {}", model.ir_version);
          }
          break;
        case kProducerName:
          model.producer_name = fields.bytes();
          break;
        case kProducerVersion:
          model.producer_version = fields.bytes();
          break;
        case kGraph:
          read(fields.message(), model.graph);
          has_graph = true;
          break;
        case kOpset:
          read(fields.message(), added(model.opsets));
          break;
        case kFunction:
          read(fields.message(), added(model.functions));
          break;
        default:
          model.rest += fields.encoded();
      }
    }
    if (!has_graph) refuse("it is truncated or damaged: it has no graph");
    // Opsets came with version 3, and follow the graph in a file.
    if (model.opsets.empty() && model.ir_version >= 3) {
      refuse("it is truncated or damaged: it names no opset");
    }
  }

 private:
  class Nesting {
   public:
    Nesting(int& depth, std::string_view what) : depth_(depth) {
      if (depth_++ > kMaxGraphDepth) refuse("its {} nest more than {} deep", what, kMaxGraphDepth);
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  template <class List>
  auto added(List& list) -> decltype(list[0]) {
    const size_t cost = sizeof list[0];
    if (cost > budget_ || std::ssize(list) == kMaxListLength) {
      refuse("it is damaged: it has more parts than a model of {} bytes can", bytes_.view.size());
    }
    budget_ -= cost;
    list.push_back({});
    return list.back();
  }

  template <class List>
  auto only(List& list) -> decltype(list[0]) {
    return list.empty() ? added(list) : list[0];
  }

  void read(Reader fields, Opset& opset) {
    using namespace schema::opset;
    while (fields.next()) {
      switch (fields.field()) {
        case kDomain:
          opset.domain = domain_in(fields);
          break;
        case kVersion:
          opset.version = fields.integer();
          break;
        default:
          opset.rest += fields.encoded();
      }
    }
  }

  void read(Reader fields, Function& function) {
    using namespace schema::function;
    const Nesting nesting(graph_depth_, "graphs");
    while (fields.next()) {
      switch (fields.field()) {
        case kName:
          function.name = fields.bytes();
          break;
        case kDomain:
          function.domain = domain_in(fields);
          break;
        case kOverload:
          function.overload = fields.bytes();
          break;
        case kInput:
          added(function.inputs) = fields.bytes();
          break;
        case kOutput:
          added(function.outputs) = fields.bytes();
          break;
        case kAttributeName:
          added(function.attribute_names) = fields.bytes();
          break;
        case kDefault:
          read(fields.message(), added(function.defaults));
          break;
        case kNode:
          read(fields.message(), added(function.nodes));
          break;
        case kOpset:
          read(fields.message(), added(function.opsets));
          break;
        default:
          function.rest += fields.encoded();
      }
    }
  }

  void read(Reader fields, Graph& graph) {
    using namespace schema::graph;
    const Nesting nesting(graph_depth_, "graphs");
    while (fields.next()) {
      switch (fields.field()) {
        case kName:
          graph.name = fields.bytes();
          break;
        case kNode:
          read(fields.message(), added(graph.nodes));
          break;
        case kInitializer:
          read(fields.message(), added(graph.initializers));
          break;
        case kSparseInitializer:
          read(fields.message(), added(graph.sparse_initializers));
          break;
        case kInput:
          read(fields.message(), added(graph.inputs));
          break;
        case kOutput:
          read(fields.message(), added(graph.outputs));
          break;
        case kValueInfo:
          read(fields.message(), added(graph.value_infos));
          break;
        default:
          graph.rest += fields.encoded();
      }
    }
  }

  void read(Reader fields, Node& node) {
    using namespace schema::node;
    while (fields.next()) {
      // The writer leaves out an empty text, so one that the file spells out is kept as it is.
      const int64_t field = fields.field();
      if ((field == kName || field == kDomain || field == kOverload) && fields.bytes().empty())
        node.rest += fields.encoded();
      switch (fields.field()) {
        case kInput:
          added(node.inputs) = fields.bytes();
          break;
        case kOutput:
          added(node.outputs) = fields.bytes();
          break;
        case kName:
          node.name = fields.bytes();
          break;
        case kType:
          node.type = fields.bytes();
          break;
        case kDomain:
          node.domain = domain_in(fields);
          break;
        case kOverload:
          node.overload = fields.bytes();
          break;
        case kAttribute:
          read(fields.message(), added(node.attributes));
          break;
        default:
          node.rest += fields.encoded();
      }
    }
    if (node.type.empty()) refuse("it is damaged: the node '{}' has no operator type", node.name);
  }

  void read(Reader fields, Attribute& attribute) {
    using namespace schema::attribute;
    attribute.type = type_of_attribute(fields);
    while (fields.next()) {
      if (fields.field() == kName) {
        attribute.name = fields.bytes();
      } else if (fields.field() == kReference) {
        attribute.reference = fields.bytes();
      } else if (fields.field() == schema::values_field(attribute.type)) {
        read_values(fields, attribute);
      } else if (fields.field() != kType) {
        attribute.rest += fields.encoded();
      }
    }
    complete(attribute);
  }

  void read_values(const Reader& field, Attribute& attribute) {
    switch (attribute.type) {
      case Type::kFloat:
        return field.each_float32([&](double x) { only(attribute.floats) = x; });
      case Type::kFloats:
        return field.each_float32([&](double x) { added(attribute.floats) = x; });
      case Type::kInt:
        only(attribute.ints) = field.integer();
        return;
      case Type::kInts:
        return field.each_integer([&](int64_t x) { added(attribute.ints) = x; });
      case Type::kString:
        only(attribute.strings) = field.bytes();
        return;
      case Type::kStrings:
        added(attribute.strings) = field.bytes();
        return;
      case Type::kTensor:
        return read(field.message(), only(attribute.tensors));
      case Type::kTensors:
        return read(field.message(), added(attribute.tensors));
      case Type::kGraph:
        return read(field.message(), only(attribute.graphs));
      case Type::kGraphs:
        return read(field.message(), added(attribute.graphs));
      case Type::kType:
        return read(field.message(), only(attribute.types));
      case Type::kSparseTensor:
      case Type::kSparseTensors: {
        // It is written back as it came, so it could not take its external data along.
        SparseData checked;
        const int before = external_count_;
        read(field.message(), checked);
        if (external_count_ > before)
          refuse("a sparse attribute with external data is not supported");
        [[fallthrough]];
      }
      default:
        attribute.rest += field.encoded();
    }
  }

  void read(Reader fields, ValueInfo& info) {
    using namespace schema::value_info;
    while (fields.next()) {
      switch (fields.field()) {
        case kName:
          info.name = fields.bytes();
          break;
        case kType:
          read(fields.message(), info.type);
          break;
        default:
          info.rest += fields.encoded();
      }
    }
  }

  void read(Reader fields, ValueType& type) {
    using namespace schema::type;
    const Nesting nesting(type_depth_, "types");
    while (fields.next()) {
      const int64_t field = fields.field();
      if (field != kTensor && field != kSequence && field != kOptional) {
        if (field == kMap || field == kOpaque || field == kSparseTensor) become(Kind::kOther, type);
        type.rest += fields.encoded();
        continue;
      }
      const Kind container = field == kSequence ? Kind::kSequence : Kind::kOptional;
      become(field == kTensor ? Kind::kTensor : container, type);
      keep_inner(field,
                 field == kTensor ? read_tensor_type(fields.message(), type)
                                  : read_content(fields.message(), type),
                 type.rest);
    }
  }

  static void become(Kind kind, ValueType& type) {
    if (type.kind != Kind::kUnknown && type.kind != kind) {
      refuse("it is damaged: a value has two kinds of type");
    }
    type.kind = kind;
  }

  // Unknown fields of a message that has no `rest` go into a second one, which readers merge.
  static void keep_inner(int field, const std::string& unknown, std::string& rest) {
    if (!unknown.empty()) rest += protobuf::Writer().bytes(field, unknown).encoded();
  }

  // These three return the unknown fields.
  std::string read_content(Reader fields, ValueType& type) {
    std::string unknown;
    ValueType& content = only(type.content);
    while (fields.next()) {
      if (fields.field() == schema::type::kContent) {
        read(fields.message(), content);
      } else {
        unknown += fields.encoded();
      }
    }
    return unknown;
  }

  std::string read_tensor_type(Reader fields, ValueType& type) {
    using namespace schema::type;
    std::string unknown;
    while (fields.next()) {
      switch (fields.field()) {
        case kElement:
          type.element = code_in<Element>(fields);
          break;
        case kShape:
          if (!type.shape) type.shape.emplace();
          keep_inner(kShape, read_sizes(fields.message(), *type.shape), unknown);
          break;
        default:
          unknown += fields.encoded();
      }
    }
    return unknown;
  }

  std::string read_sizes(Reader fields, std::vector<Size>& sizes) {
    std::string unknown;
    while (fields.next()) {
      if (fields.field() == schema::type::kSize) {
        read(fields.message(), added(sizes));
      } else {
        unknown += fields.encoded();
      }
    }
    return unknown;
  }

  static void read(Reader fields, Size& size) {
    while (fields.next()) {
      switch (fields.field()) {
        case schema::size::kValue:
          size.value = fields.integer();
          size.name.clear();
          break;
        case schema::size::kName:
          size.name = fields.bytes();
          size.value.reset();
          break;
        default:
          size.rest += fields.encoded();
      }
    }
  }

  void read(Reader fields, SparseData& sparse) {
    using namespace schema::sparse;
    while (fields.next()) {
      switch (fields.field()) {
        case kValues:
          read(fields.message(), sparse.values);
          break;
        case kIndices:
          read(fields.message(), sparse.indices);
          break;
        case kShape:
          read_shape(fields, sparse.shape);
          break;
        default:
          sparse.rest += fields.encoded();
      }
    }
    check_sparse(sparse);
  }

  void read(Reader message, TensorData& data) {
    using namespace schema::tensor;
    data = {};
    ExternalPlace place;
    bool is_external = false;
    for (Reader fields = message; fields.next();) {
      if (fields.field() == kElement) data.element = code_in<Element>(fields);
    }
    const int typed = typed_field(data.element);
    for (Reader fields = message; fields.next();) {
      switch (fields.field()) {
        case kElement:
          break;
        case kName:
          data.name = fields.bytes();
          break;
        case kShape:
          read_shape(fields, data.shape);
          break;
        case kRaw:
          data.raw = {fields.bytes(), bytes_.owner};
          break;
        case kExternal:
          read_external_entry(fields.message(), place);
          break;
        case kLocation:
          is_external = fields.integer() == kIsExternal;
          break;
        case kSegment:
          refuse("a tensor is stored in segments, which is not supported");
        default:
          if (fields.field() != typed) data.rest += fields.encoded();
      }
    }
    try {
      const uint64_t size = raw_size(data.element, data.shape);
      if (is_external) {
        ++external_count_;
        data.raw = external_.bytes_at(place, typed != 0 ? std::optional(size) : std::nullopt);
      } else if (data.raw.view.empty()) {
        read_typed(message, typed, data);
      }
      check_length(data, size);
    } catch (Error& error) {
      error.add_context(format("tensor '{}'", data.name));
      throw;
    }
  }

  void read_typed(Reader fields, int typed, TensorData& data) {
    using namespace schema::tensor;
    // Those of 2 and 4 bits come packed, a byte to each integer.
    const int width = bit_width(data.element);
    Packer packer(width == 6 ? width : std::clamp(width, 8, 64));
    std::string floats;
    while (fields.next()) {
      if (fields.field() != typed) continue;
      if (typed == kStrings) {
        added(data.strings) = fields.bytes();
      } else if (typed != kFloats && typed != kDoubles) {
        fields.each_integer([&](int64_t code) { packer.add(code); });
      } else if (const std::string_view part = fields.float_bytes(typed == kFloats ? 4 : 8);
                 data.raw.view.empty()) {
        data.raw = {part, bytes_.owner};  // which is usually all of them
      } else {
        floats += part;
      }
    }
    if (!floats.empty()) data.raw = Bytes::of(std::move(floats.insert(0, data.raw.view)));
    if (std::string packed = packer.finish(); !packed.empty())
      data.raw = Bytes::of(std::move(packed));
  }

  static void check_length(const TensorData& data, uint64_t size) {
    if (data.element == Element::kString &&
        data.strings.size() != raw_size(Element::kUInt8, data.shape)) {
      refuse("it is damaged: it has the shape {} and {} strings", data.shape, data.strings.size());
    }
    if (bit_width(data.element) > 0 && data.raw.view.size() != size) {
      refuse("it is damaged: {}{} takes {} bytes, and it has {}", data.element, data.shape, size,
             data.raw.view.size());
    }
  }

  const Bytes& bytes_;
  ExternalData& external_;
  uint64_t budget_;
  int graph_depth_ = 0;
  int type_depth_ = 0;
  int external_count_ = 0;
};

}  // namespace

Model read_model(const Bytes& bytes, ExternalData& external) {
  Model model;
  ModelReader(bytes, external).read(Reader(bytes.view), model);
  model.data_files = external.files();
  release_pages(bytes.owner, bytes.view);
  return model;
}

}  // namespace sculler::formats::onnx
