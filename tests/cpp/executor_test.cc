#include "runtime/executor.h"

#include <gtest/gtest.h>

#include <random>

#include "core/allocator.h"
#include "ir/builder.h"
#include "runtime/arena.h"
#include "runtime/routine.h"
#include "sculler/sculler.h"

namespace sculler::runtime {
namespace {

std::unique_ptr<ir::Graph> graph_of(const Dims& shape, FunctionRef<Tensor(const Tensor&)> body) {
  auto graph = std::make_unique<ir::Graph>();
  ir::Var* x = graph->body.add_parameter(ir::Type::tensor(shape, DType::kFloat32));
  ir::Builder builder(graph->body);
  const Tracing tracing(&builder);
  graph->body.add_result(builder.var_for(body(builder.tensor_for(x))));
  return graph;
}

Tensor run(const Executable& executable, Tensor x) {
  ir::SymbolBindings symbols;
  TensorList inputs;
  inputs.push_back(std::move(x));
  return executable.run(std::move(inputs), symbols).front();
}

TEST(Arena, KeepsLiveBlocksApart) {
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  for (const int count : {0, 1, 200, 3000}) {
    std::vector<ArenaBlock> blocks(count);
    for (ArenaBlock& block : blocks) {
      block.bytes = random() % 9 << random() % 12;
      block.first = static_cast<int>(random() % count);
      block.last = block.first + static_cast<int>(random() % 40);
    }
    const size_t total = pack_arena(blocks);
    for (const ArenaBlock& a : blocks) {
      ASSERT_TRUE(a.offset % kAlignment == 0 && a.offset + a.bytes <= total);
      for (const ArenaBlock* b = blocks.data(); b != &a; ++b) {
        ASSERT_TRUE(a.last < b->first || b->last < a.first || a.offset + a.bytes <= b->offset ||
                    b->offset + b->bytes <= a.offset);
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoBlocks) {
  std::vector<ArenaBlock> blocks(1000);
  for (int i = 0; i < 1000; ++i) blocks[i] = {1024, i, i + 1};
  EXPECT_EQ(pack_arena(blocks), 2048U);
}

TEST(Executable, OverwritesOnlyAnInputThatWasGivenUp) {
  const Executable executable(graph_of({100}, [](const Tensor& x) { return x * 2 + 1; }), {});
  Tensor x = full({100}, 3, DType::kFloat32);
  const std::byte* address = x.bytes();
  EXPECT_NE(run(executable, x).bytes(), address);
  EXPECT_NE(run(executable, reshape(x, {100})).bytes(), address);
  EXPECT_EQ(x.data<float>()[99], 3);
  const Tensor y = run(executable, std::move(x));
  EXPECT_EQ(y.bytes(), address);
  EXPECT_EQ(y.data<float>()[99], 7);
}

TEST(Executable, RefusesAnInputOfAnotherType) {
  const Executable executable(graph_of({2, 2}, [](const Tensor& x) { return matmul(x, x); }), {});
  EXPECT_THROW(run(executable, full({2, 2}, 1, DType::kInt8)), Error);
  EXPECT_THROW(run(executable, full({2, 3}, 1, DType::kFloat32)), Error);
  EXPECT_THROW(run(executable, Tensor()), Error);
}

TEST(Routine, KeepsABoundedNumberOfPlans) {
  const auto graph = graph_of({Dim::symbol("n")}, [](const Tensor& x) { return sum(x + 1); });
  const Routine routine(graph->body, {}, {}, {});
  for (int size = 1; size < 100; ++size) {
    ir::SymbolBindings symbols;
    RunContext context(false);
    const TensorList results =
        Runner(routine).run({full({size}, 1, DType::kFloat32)}, symbols, context);
    EXPECT_EQ(*results.front().data<float>(), 2.0F * static_cast<float>(size));
    EXPECT_EQ(routine.plan_count(), std::min<size_t>(size, Routine::kMaxPlans));
  }
  routine.forget_plans();
  EXPECT_EQ(routine.plan_count(), size_t{0});
}

}  // namespace
}  // namespace sculler::runtime
