// A client of NCCL's C interface, for tests/python/nccl. It checks every result, and prints the
// result code of each faulty call, so that its output on two libraries can be compared.

#include <nccl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using Bytes = std::vector<unsigned char>;
using Values = std::function<double(size_t index)>;

void expect(bool holds, const std::string& what) {
  if (holds) return;
  std::printf("FAILED: %s (%s)\n", what.c_str(), ncclGetLastError(nullptr));
  std::fflush(stdout);
  std::_Exit(1);
}

#define CHECK(call) expect(static_cast<int>(call) == 0, #call)
#define SHOW(call) std::printf("%s: %d\n", #call, static_cast<int>(call))

template <class T>
Bytes encode_as(size_t count, const Values& value) {
  Bytes bytes(count * sizeof(T));
  for (size_t index = 0; index < count; ++index) {
    const auto element = static_cast<T>(value(index));
    std::memcpy(&bytes[index * sizeof(T)], &element, sizeof(T));
  }
  return bytes;
}

Bytes encode(ncclDataType_t type, size_t count, const Values& value) {
  const std::vector<Bytes (*)(size_t, const Values&)> encoders{
      encode_as<int8_t>,        encode_as<uint8_t>,       encode_as<int32_t>,
      encode_as<uint32_t>,      encode_as<int64_t>,       encode_as<uint64_t>,
      encode_as<__half>,        encode_as<float>,         encode_as<double>,
      encode_as<__nv_bfloat16>, encode_as<__nv_fp8_e4m3>, encode_as<__nv_fp8_e5m2>};
  return encoders.at(type)(count, value);
}

// Every sum, product and average of two of these is exact in every type.
double input_of(size_t rank, size_t index) { return (index / (rank + 1) + rank) % 3 == 0 ? 2 : 4; }

double reduced(ncclRedOp_t op, size_t index) {
  const double a = input_of(0, index);
  const double b = input_of(1, index);
  return std::vector{a + b, a * b, std::max(a, b), std::min(a, b), (a + b) / 2}.at(op);
}

struct Rank {
  static constexpr size_t kBufferBytes = 32 << 20;

  explicit Rank(int number) : number(number) {
    CHECK(cudaGetDeviceCount(&device));
    device = number % device;
    CHECK(cudaSetDevice(device));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(ncclMemAlloc(reinterpret_cast<void**>(&source), kBufferBytes));
    CHECK(cudaMalloc(reinterpret_cast<void**>(&target), kBufferBytes));
  }

  void upload(void* to, const Bytes& bytes) const {
    CHECK(cudaMemcpyAsync(to, bytes.data(), bytes.size(), cudaMemcpyDefault, stream));
    CHECK(cudaStreamSynchronize(stream));
  }
  void expect_bytes(const void* at, const Bytes& wanted, const std::string& what) const {
    Bytes found(wanted.size());
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(found.data(), at, found.size(), cudaMemcpyDefault));
    expect(found == wanted, what + " on rank " + std::to_string(number));
  }
  void fill(ncclDataType_t type, size_t count) const {
    upload(source, encode(type, count, [&](size_t index) { return input_of(number, index); }));
    CHECK(cudaMemsetAsync(target, 0, count * 8, stream));
    CHECK(cudaStreamSynchronize(stream));
  }

  int number;
  int device = 0;
  cudaStream_t stream = nullptr;
  char* source = nullptr;
  char* target = nullptr;
  ncclComm_t comm = nullptr;
};

using Ranks = std::vector<Rank>;

void in_group(Ranks& ranks, const std::function<void(Rank&)>& calls) {
  CHECK(ncclGroupStart());
  for (Rank& rank : ranks) {
    CHECK(cudaSetDevice(rank.device));
    calls(rank);
  }
  const ncclResult_t result = ncclGroupEnd();
  expect(result == ncclSuccess || result == ncclInProgress, "ncclGroupEnd");
}

void await_ready(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) CHECK(ncclCommGetAsyncError(comm, &state));
  CHECK(state);
}

// What a call writes on one rank: where, how many elements, and which.
struct Output {
  const char* at = nullptr;
  size_t count = 0;
  Values values = nullptr;
};

// Every collective on two ranks, with `count` elements in each part and rank 1 as the root.
void check_collectives(Ranks& ranks, ncclDataType_t type, ncclRedOp_t op, size_t count,
                       bool is_in_place) {
  const size_t part = encode(type, count, [](size_t) { return 0; }).size();
  const auto check = [&](const std::string& name, const std::function<Output(Rank&, char*)>& call) {
    std::vector<Output> outputs;
    for (const Rank& rank : ranks) rank.fill(type, 2 * count);
    in_group(ranks, [&](Rank& rank) {
      outputs.push_back(call(rank, is_in_place ? rank.source : rank.target));
    });
    const std::string what = name + " of " + std::to_string(count) + ", type " +
                             std::to_string(type) + ", op " + std::to_string(op) +
                             (is_in_place ? ", in place" : "");
    for (const Rank& rank : ranks) {
      const Output& output = outputs[rank.number];
      rank.expect_bytes(output.at, encode(type, output.count, output.values), what);
      if (is_in_place) continue;
      const Bytes input =
          encode(type, 2 * count, [&](size_t index) { return input_of(rank.number, index); });
      rank.expect_bytes(rank.source, input, "the input of " + what);
    }
  };
  const auto own_part = [&](const Rank& rank) { return is_in_place ? rank.number * part : 0; };
  const Values total = [=](size_t index) { return reduced(op, index); };
  check("all_reduce", [&](Rank& rank, char* out) {
    CHECK(ncclAllReduce(rank.source, out, count, type, op, rank.comm, rank.stream));
    return Output{out, count, total};
  });
  check("reduce", [&](Rank& rank, char* out) {
    CHECK(ncclReduce(rank.source, rank.number == 1 ? out : nullptr, count, type, op, 1, rank.comm,
                     rank.stream));
    return Output{out, rank.number == 1 ? count : 0, total};
  });
  check("reduce_scatter", [&](Rank& rank, char* out) {
    CHECK(ncclReduceScatter(rank.source, out + own_part(rank), count, type, op, rank.comm,
                            rank.stream));
    return Output{out + own_part(rank), count,
                  [=](size_t index) { return total(rank.number * count + index); }};
  });
  if (op != ncclSum) return;

  const Values gathered = [=](size_t index) {
    return input_of(index / count, is_in_place ? index : index % count);
  };
  check("broadcast", [&](Rank& rank, char* out) {
    CHECK(ncclBroadcast(rank.source, out, count, type, 1, rank.comm, rank.stream));
    return Output{out, count, [](size_t index) { return input_of(1, index); }};
  });
  check("all_gather", [&](Rank& rank, char* out) {
    CHECK(ncclAllGather(rank.source + own_part(rank), out, count, type, rank.comm, rank.stream));
    return Output{out, 2 * count, gathered};
  });
  check("gather", [&](Rank& rank, char* out) {
    CHECK(ncclGather(rank.source + own_part(rank), out, count, type, 1, rank.comm, rank.stream));
    return Output{out, rank.number == 1 ? 2 * count : 0, gathered};
  });
  check("scatter", [&](Rank& rank, char* out) {
    CHECK(ncclScatter(rank.source, out + own_part(rank), count, type, 1, rank.comm, rank.stream));
    return Output{out + own_part(rank), count,
                  [=](size_t index) { return input_of(1, rank.number * count + index); }};
  });
  if (is_in_place) return;

  const auto exchanged = [&](const Rank& rank) {
    return Output{rank.target, 2 * count, [=](size_t index) {
                    return input_of(index / count, rank.number * count + index % count);
                  }};
  };
  check("all_to_all", [&](Rank& rank, char* out) {
    CHECK(ncclAlltoAll(rank.source, out, count, type, rank.comm, rank.stream));
    return exchanged(rank);
  });
  check("sends and receives", [&](Rank& rank, char* out) {
    for (int peer = 0; peer < 2; ++peer) {
      CHECK(ncclSend(rank.source + peer * part, count, type, peer, rank.comm, rank.stream));
      CHECK(ncclRecv(out + peer * part, count, type, peer, rank.comm, rank.stream));
    }
    return exchanged(rank);
  });
}

constexpr size_t kCount = 4096;

// `run` must leave the sum of the ranks' sources in their targets.
void check_sum(Ranks& ranks, const std::string& what, const std::function<void()>& run) {
  for (const Rank& rank : ranks) rank.fill(ncclFloat, kCount);
  run();
  const Bytes wanted =
      encode(ncclFloat, kCount, [](size_t index) { return reduced(ncclSum, index); });
  for (const Rank& rank : ranks) rank.expect_bytes(rank.target, wanted, what);
  std::printf("%s: right\n", what.c_str());
}

void sum(const Rank& rank) {
  CHECK(
      ncclAllReduce(rank.source, rank.target, kCount, ncclFloat, ncclSum, rank.comm, rank.stream));
}

void destroy(Ranks& ranks) {
  in_group(ranks, [](Rank& rank) { CHECK(ncclCommFinalize(rank.comm)); });
  for (const Rank& rank : ranks) CHECK(ncclCommDestroy(rank.comm));
}

void check_graphs_and_streams(Ranks& ranks) {
  check_sum(ranks, "a graph", [&] {
    for (const Rank& rank : ranks)
      CHECK(cudaStreamBeginCapture(rank.stream, cudaStreamCaptureModeThreadLocal));
    in_group(ranks, sum);
    std::vector<cudaGraphExec_t> graphs(ranks.size());
    std::vector<cudaGraph_t> captured(ranks.size());
    for (const Rank& rank : ranks) CHECK(cudaStreamEndCapture(rank.stream, &captured[rank.number]));
    for (const Rank& rank : ranks)
      CHECK(cudaGraphInstantiate(&graphs[rank.number], captured[rank.number], 0));
    for (const Rank& rank : ranks) CHECK(cudaGraphUpload(graphs[rank.number], rank.stream));
    for (const Rank& rank : ranks) CHECK(cudaGraphLaunch(graphs[rank.number], rank.stream));
    for (const Rank& rank : ranks) CHECK(cudaStreamSynchronize(rank.stream));
    for (const Rank& rank : ranks) CHECK(cudaGraphExecDestroy(graphs[rank.number]));
    for (const Rank& rank : ranks) CHECK(cudaGraphDestroy(captured[rank.number]));
  });
  check_sum(ranks, "a long group", [&] {
    in_group(ranks, [](Rank& rank) {
      for (int call = 0; call < 1500; ++call) sum(rank);
    });
  });
  std::vector<cudaStream_t> others(ranks.size());
  for (const Rank& rank : ranks) {
    CHECK(cudaSetDevice(rank.device));
    CHECK(cudaStreamCreateWithFlags(&others[rank.number], cudaStreamNonBlocking));
  }
  check_sum(ranks, "two streams in a group", [&] {
    in_group(ranks, [&](Rank& rank) {
      CHECK(ncclBcast(rank.target + 4 * kCount, kCount, ncclFloat, 0, rank.comm,
                      others[rank.number]));
      sum(rank);
    });
  });
}

// Rank 0 doubles its input, and rank 1 drops its own.
void check_premul_sum(Ranks& ranks, ncclDataType_t type, ncclScalarResidence_t residence) {
  std::vector<ncclRedOp_t> ops(ranks.size());
  for (const Rank& rank : ranks) {
    Bytes factor = encode(type, 1, [&](size_t) { return rank.number == 0 ? 2 : 0; });
    void* on_device = rank.source + 8 * kCount;
    rank.fill(type, kCount);
    rank.upload(on_device, factor);
    void* scalar = residence == ncclScalarDevice ? on_device : factor.data();
    CHECK(ncclRedOpCreatePreMulSum(&ops[rank.number], scalar, type, residence, rank.comm));
  }
  in_group(ranks, [&](Rank& rank) {
    CHECK(ncclAllReduce(rank.source, rank.target, kCount, type, ops[rank.number], rank.comm,
                        rank.stream));
  });
  const Bytes wanted = encode(type, kCount, [](size_t index) { return 2 * input_of(0, index); });
  for (const Rank& rank : ranks) {
    rank.expect_bytes(rank.target, wanted, "PreMulSum of type " + std::to_string(type));
    CHECK(ncclRedOpDestroy(ops[rank.number], rank.comm));
  }
}

void show_errors(const Rank& rank) {
  char* data = rank.source;
  ncclComm_t comm = rank.comm;
  ncclComm_t other = nullptr;
  ncclUniqueId id{};
  ncclConfig_t blank{};
  CHECK(ncclGetUniqueId(&id));
  SHOW(ncclGetVersion(nullptr));
  SHOW(ncclCommCount(comm, nullptr));
  SHOW(ncclCommInitRank(&other, 2, id, 2));
  SHOW(ncclCommInitRank(&other, 0, id, 0));
  SHOW(ncclCommInitRankConfig(&other, 1, id, 0, &blank));
  SHOW(ncclCommDestroy(nullptr));
  SHOW(ncclGroupEnd());
  SHOW(ncclAllReduce(data, data, 0, ncclFloat, ncclSum, comm, rank.stream));
  SHOW(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, nullptr, rank.stream));
  SHOW(ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, comm, rank.stream));
  SHOW(ncclAllReduce(data, data, 1, ncclFloat, ncclNumOps, comm, rank.stream));
  SHOW(ncclBcast(data, 1, ncclFloat, 2, comm, rank.stream));
  SHOW(ncclSend(data, 1, ncclFloat, -1, comm, rank.stream));
  SHOW(ncclRedOpDestroy(ncclSum, comm));
  SHOW(ncclGroupStart());
  SHOW(ncclRecv(data, 1, ncclFloat, 2, comm, rank.stream));
  SHOW(ncclGroupEnd());
}

// As llama.cpp and CuPy do.
void use_all_from_one_thread(Ranks& ranks) {
  std::vector<ncclComm_t> comms(2);
  CHECK(ncclCommInitAll(comms.data(), 2, std::vector{ranks[0].device, ranks[1].device}.data()));
  for (Rank& rank : ranks) rank.comm = comms[rank.number];
  for (const bool is_in_place : {false, true}) {
    for (int type = 0; type < ncclNumTypes; ++type) {
      for (int op = 0; op < ncclNumOps; ++op) {
        for (const size_t count : {7, 4096}) {
          check_collectives(ranks, static_cast<ncclDataType_t>(type), static_cast<ncclRedOp_t>(op),
                            count, is_in_place);
        }
      }
    }
    for (const size_t count : {100'003, 1 << 20})
      check_collectives(ranks, ncclFloat, ncclSum, count, is_in_place);
  }
  std::puts("every collective, type and operator: right");
  check_graphs_and_streams(ranks);
  for (int type = 0; type < ncclNumTypes; ++type) {
    for (const auto residence : {ncclScalarHostImmediate, ncclScalarDevice}) {
      check_premul_sum(ranks, static_cast<ncclDataType_t>(type), residence);
    }
  }
  std::puts("PreMulSum of every type: right");
  show_errors(ranks[0]);
  check_sum(ranks, "after errors", [&] { in_group(ranks, sum); });
  destroy(ranks);
}

// As nccl-tests does.
void join_within_a_group_and_split(Ranks& ranks) {
  ncclUniqueId id{};
  CHECK(ncclGetUniqueId(&id));
  in_group(ranks, [&](Rank& rank) { CHECK(ncclCommInitRank(&rank.comm, 2, id, rank.number)); });
  Ranks children = ranks;
  in_group(ranks, [&](Rank& rank) {
    CHECK(ncclCommSplit(rank.comm, 5, -rank.number, &children[rank.number].comm, nullptr));
  });
  int number = -1;
  CHECK(ncclCommUserRank(children[0].comm, &number));
  expect(number == 1, "keys order a split");
  check_sum(children, "a split", [&] { in_group(children, sum); });
  destroy(children);
  destroy(ranks);
}

// As vLLM and JAX do.
void use_a_thread_each(Ranks& ranks, bool is_blocking) {
  ncclUniqueId id{};
  CHECK(ncclGetUniqueId(&id));
  const auto on_threads = [&](const std::function<void(Rank&)>& body) {
    std::vector<std::jthread> threads;
    for (Rank& rank : ranks) {
      threads.emplace_back([&] {
        CHECK(cudaSetDevice(rank.device));
        body(rank);
        if (rank.comm != nullptr) await_ready(rank.comm);
        CHECK(cudaStreamSynchronize(cudaStreamPerThread));
      });
    }
  };
  const auto has_begun = [](ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
  };
  on_threads([&](Rank& rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = is_blocking ? 1 : 0;
    expect(has_begun(ncclCommInitRankScalable(&rank.comm, 2, rank.number, 1, &id, &config)),
           "joining");
  });
  check_sum(ranks, is_blocking ? "threads" : "non-blocking", [&] {
    on_threads([&](Rank& rank) {
      expect(has_begun(ncclAllReduce(rank.source, rank.target, kCount, ncclFloat, ncclSum,
                                     rank.comm, cudaStreamPerThread)),
             "summing");
    });
  });
  on_threads([&](Rank& rank) {
    expect(has_begun(ncclCommAbort(std::exchange(rank.comm, nullptr))), "aborting");
  });
}

}  // namespace

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Ranks ranks{Rank(0), Rank(1)};
  use_all_from_one_thread(ranks);
  join_within_a_group_and_split(ranks);
  for (const bool is_blocking : {true, false}) use_a_thread_each(ranks, is_blocking);
  for (const Rank& rank : ranks) CHECK(ncclMemFree(rank.source));
  std::puts("done");
}
