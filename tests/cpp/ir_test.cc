#include <algorithm>
#include <thread>

#include "api_test.h"
#include "ir/structure.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "ops/profiler.h"

namespace sculler::ir {
namespace {

void on_threads(int count, FunctionRef<void(int)> body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back([=] { body(i); });
}

TEST(Storage, ThreadsInternTheSameThings) {
  constexpr int kThreads = 8, kValues = 500;
  std::vector<std::vector<const void*>> seen(kThreads);
  on_threads(kThreads, [&](int thread) {
    for (int64_t i = 0; i < kValues; ++i) {
      const std::string name = format("interned{}", i);
      seen[thread].push_back(Type::tensor({Dim::symbol(name) * 2 + 1, i}, DType::kInt8).identity());
      seen[thread].push_back(Attribute(Ints{i, -i}).identity());
      seen[thread].push_back(Location(name, 1).file().data());
    }
  });
  for (const auto& other : seen) EXPECT_EQ(other, seen[0]);
  std::ranges::sort(seen[0]);
  EXPECT_EQ(std::ranges::adjacent_find(seen[0]), seen[0].end());
}

class Verifier : public testing::Test {
 protected:
  testing::AssertionResult refuses(const std::string& words) const {
    return raises(words, [&] { verify(*graph_); });
  }

  std::unique_ptr<Graph> graph_ = parse_graph(R"(graph(%x: float32[n], %c: bool[]) {
    %a = exp(%x) @ "model.py":7
    %b = sum(%a, axis=[0])
    %k: float32[1] = constant([1.0])
    %f = fused([%a]) (%p) { %q = exp(%p)  yield %q }
    yield %b, %f
  })");
  Block& body_ = graph_->body;
  Node* exp_ = body_.nodes()[0];
  Node* sum_ = body_.nodes()[1];
  Node* constant_ = body_.nodes()[2];
  Node* fused_ = body_.nodes()[3];
};

TEST_F(Verifier, NamesTheNodeAndItsLine) {
  exp_->result()->type = Type::tensor({3}, DType::kFloat32);
  EXPECT_TRUE(
      refuses("`%0: float32[3] = exp(%x)` from model.py:7 is invalid: result 0 is float32[3], but "
              "must be float32[n]"));
}

TEST_F(Verifier, RefusesAUseBeforeItsDefinition) {
  body_.insert(body_.take(sum_), exp_);
  EXPECT_TRUE(refuses("operand 0 is not defined earlier"));
  body_.insert(body_.take(sum_), constant_);  // users must be destroyed first
}

TEST_F(Verifier, RefusesARegionThatReachesOutside) {
  fused_->region().first()->set_operand(0, exp_->result());
  EXPECT_TRUE(refuses("not defined earlier in the same block"));
}

TEST_F(Verifier, RefusesAUseByANodeInNoBlock) {
  const Node stray(exp_->op(), {exp_->result()});
  EXPECT_TRUE(refuses("used outside its block"));
}

TEST_F(Verifier, RefusesAnAbsentOperand) {
  exp_->set_operand(0, nullptr);
  EXPECT_TRUE(refuses("must be a tensor, not None"));
}

TEST_F(Verifier, RefusesAnAttributeOfAnotherType) {
  sum_->set_attribute(1, Attribute(1.5));
  EXPECT_TRUE(refuses("axis must be of the type int[]"));
}

TEST_F(Verifier, RefusesAnExtraResult) {
  sum_->add_absent_result();
  EXPECT_TRUE(refuses("it has 2 results, but must have 1"));
}

TEST_F(Verifier, RefusesARegionOnAnOrdinaryOp) {
  sum_->add_region(std::make_unique<Block>());
  EXPECT_TRUE(refuses("it has 1 regions, but must have 0"));
}

TEST_F(Verifier, RefusesAnEarlyYield) {
  body_.insert(std::make_unique<Node>(yield_op(), std::vector<Argument>{Vars()}));
  EXPECT_TRUE(refuses("only a block's last node is a yield"));
}

TEST_F(Verifier, RefusesAConstantWithOtherData) {
  constant_->data = tensor_of({1});
  EXPECT_TRUE(refuses("the data is float64[1], but must be float32[1]"));
  constant_->data = {};
  EXPECT_TRUE(refuses("it has no data"));
}

TEST_F(Verifier, RefusesBadUpdates) {
  graph_->updates = {0};
  verify(*graph_);
  graph_->updates = {1};
  EXPECT_TRUE(refuses("the new value of parameter 1 is float32[n], but must be bool[]"));
  graph_->updates = {2};
  EXPECT_TRUE(refuses("there is no parameter 2"));
}

std::string with_nodes(std::string_view nodes, std::string_view clauses = "") {
  return format("graph(%x: float32[n], %y: float32[m], %c: bool[]) { {} yield } {}", nodes,
                clauses);
}

TEST(Contracts, AreEnforced) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"if(%x, []) () { yield } () { yield }", "the condition is float32[n]"},
      {"if(%c, []) () { yield }", "1 regions, but must have 2"},
      {"if(%c, [%x]) (%a) { yield } () { yield }", "0 parameters in a region"},
      {"%r: float32[n] = if(%c, [%x, %y]) (%a, %b) { yield %a } (%a, %b) { yield %b }",
       "result 0 of a region is float32[m]"},
      {"fused([%x]) (%a: int32[n]) { yield }", "parameter 0 of a region is int32[n]"},
      {"%r = while(%c, [%c]) (%a) { yield %a }", "1 results in its region"},
      {"%r, %s = while(%c, [%c, %x]) (%a, %b) { %d = concat([%b, %b]) yield %a, %a, %d }",
       "value 1 after a step is float32[2*n]"},
      {"%r: bool[] = while(%c, [%c], kept=[0]) (%a) { yield %a, %a }",
       "1 results, but must have 2"},
      {"%r: float32[n] = recall(%x, %c)", "the history is float32[n]"},
      {"%r = reroute(%x, %y)", "the value is float32[n], but must be float32[m]"},
      {"%r: float32[1] = number(1)", "must be 0-D"},
      {"%r: float32[k] = exp(%x)", "must be float32[n]"},
      {"%r = number(k) %s: int64[k, 1] = nonzero(%x)", "the size k, which nothing before it binds"},
      {"fused([%x]) (%a) { %s: int64[k, 1] = nonzero(%a) yield } %r = number(k)",
       "the size k, which nothing before it binds"},
      {"%s: int64[k, 2] = nonzero(%x)", "result 0 is int64[k, 2]"},
  };
  for (const auto& test : cases)
    EXPECT_TRUE(raises(test.second, [&] { parse_graph(with_nodes(test.first)); })) << test.first;
}

TEST(Contracts, CompareSizesUnderTheGuards) {
  const auto is_valid = [](std::string_view type, std::string_view guards) {
    return !raises("must be",
                   [&] { parse_graph(with_nodes(format("%r: {} = exp(%x)", type), guards)); });
  };
  EXPECT_FALSE(is_valid("float32[m]", "guard n <= m"));
  EXPECT_FALSE(is_valid("float32[n + 1]", "guard 1000 <= n"));
  EXPECT_TRUE(is_valid("float32[m]", "guard n == m"));
  EXPECT_TRUE(is_valid("float32[m]", "guard 2*n == 2*m"));
  EXPECT_TRUE(is_valid("float32[6]", "guard n == 2*m guard m == 3"));
  EXPECT_TRUE(is_valid("float32[min(n, 5)]", "guard n <= 5"));
}

TEST(Profiler, KeepsABoundedNumberOfEventsFromManyThreads) {
  profiler::Scope before(profiler::Category::kUser, "before");
  profiler::start({}, 100);
  before.close();
  profiler::Scope open(profiler::Category::kUser, "open");
  on_threads(4, [](int) {
    for (int i = 0; i < 1000; ++i) const profiler::Scope scope(profiler::Category::kUser, "work");
  });
  const profiler::Recording first = profiler::stop();
  EXPECT_EQ(first.events.size(), 100);
  EXPECT_EQ(first.dropped, 3900);
  profiler::start({});
  open.close();
  EXPECT_TRUE(profiler::stop().events.empty());
}

}  // namespace
}  // namespace sculler::ir
