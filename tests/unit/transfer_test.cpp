// How a case's tensors come to be, and reach a worker's memory.

#include <sys/socket.h>

#include <gtest/gtest.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "harness/run_options.hpp"
#include "harness/worker/guarded_buffer.hpp"
#include "harness/worker/worker.hpp"
#include "runtime/cpu/cpu_device.hpp"
#include "suites/ops/experts_data.hpp"

namespace fmoe {
namespace {

Buffer random_bytes(size_t size) {
  Buffer buffer(size);
  Random(size).fill(buffer.as<uint8_t>());
  return buffer;
}

// Each processor draws them with its own instructions, and a seed must mean the same on all.
TEST(DrawnWeights, AreTheSameOnEveryHost) {
  std::vector<std::string> digests;
  for (const Format format :
       {Format::bf16, Format::mxfp4, Format::ds_fp4, Format::q4_0, Format::nvfp4, Format::fp8_block}) {
    const int size = format == Format::bf16 ? 67 : 128;
    std::string bytes;
    for (const Buffer& tensor :
         draw_dense_layer({.experts = 2, .hidden = size, .intermediate = size, .format = format}))
      bytes.append(tensor.as<char>().data(), tensor.size());
    digests.push_back(digest(bytes).substr(0, 8));
  }
  EXPECT_EQ(digests, (std::vector<std::string>{"24c5a8f6", "62314ddb", "e2a1900a", "183fe7b6", "9be2f358",
                                               "c02ab93d"}));
}

TEST(Random, DrawsAheadAsItWouldInTurn) {
  Random in_turn(7);
  std::array<uint64_t, 4> words{};
  for (size_t i = 0; i < words.size(); ++i) EXPECT_EQ(Random(7).after(i).next(), words[i] = in_turn.next());
  Random filling(7);
  std::array<uint8_t, 19> bytes{};
  filling.fill(bytes);
  EXPECT_EQ(std::memcmp(bytes.data(), words.data(), bytes.size()), 0);
  EXPECT_EQ(filling.next(), words[3]);
}

TEST(Channel, GivesBlobsInPiecesAndDropsTheRest) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const std::array owners = {Descriptor(ends[0]), Descriptor(ends[1])};
  const auto blob = [](const std::string& text) { return Buffer::of(std::vector(text.begin(), text.end())); };
  Channel(ends[0]).send({Json::object(), {blob("abc"), blob("defg")}});
  Channel(ends[0]).send({{{"second", true}}, {blob("h")}});

  Channel channel(ends[1]);
  channel.receive_header();
  EXPECT_EQ(channel.blob_sizes(), (std::vector<size_t>{3, 4}));
  std::string piece(4, ' ');
  channel.receive_blob_bytes(std::as_writable_bytes(std::span(piece)));
  EXPECT_EQ(piece, "abcd");
  EXPECT_THROW(channel.receive_blob_bytes(std::as_writable_bytes(std::span(piece))), std::logic_error);
  channel.skip_blobs();
  const Message second = channel.receive();
  EXPECT_EQ(second.header.at("second"), true);
  EXPECT_EQ(second.blobs.at(0).as<char>()[0], 'h');
}

TEST(NativeWorker, AnswersAgainAfterRefusingWeightsThatItHasNotRead) {
  WorkerProcess worker(native_worker_command());
  const auto status = [&](const Message& message) {
    return worker.request(message, deadline_in(kStartSeconds)).header.at("status").get<Status>();
  };
  ASSERT_EQ(status({{{"do", "open"}, {"device", DeviceRequest{.backend = "cpu"}}}}), Status::pass);
  const Signature too_small{.fixed = {{"gate_up", DType::uint8, {4}}}};
  EXPECT_EQ(status({{{"do", "begin"}, {"signature", too_small}}, {random_bytes(3 << 20)}}), Status::crash);
  EXPECT_EQ(status({{{"do", "usage"}}}), Status::pass);
}

TEST(GuardedBuffer, FindsOneChangedBitInAnyPiece) {
  constexpr int64_t kBytes = (9 << 20) + 2;
  const Buffer content = random_bytes(kBytes);
  const auto device = cpu::open_device("");
  const auto stream = device->create_stream();
  Staging staging(*device, true);
  for (const bool pinned : {false, true}) {
    for (const bool in_pieces : {false, true}) {
      GuardedBuffer buffer(*device, *stream, staging, {"w", DType::uint8, {kBytes}, pinned}, 64);
      if (in_pieces) {
        buffer.load([from = content.data()](std::span<std::byte> piece) mutable {
          std::copy_n(std::exchange(from, from + piece.size()), piece.size(), piece.data());
        });
      } else {
        buffer.write(content, 0);
      }
      EXPECT_EQ(std::memcmp(buffer.read().data(), content.data(), kBytes), 0);
      EXPECT_EQ(buffer.find_damage(), std::nullopt);
      for (const int64_t at : {int64_t{0}, int64_t{4} << 20, kBytes - 1, kBytes}) {
        buffer.address()[at] ^= std::byte{1};
        EXPECT_EQ(buffer.find_damage(), at < kBytes ? "the input w does not hold what was written to it"
                                                    : "wrote w[9437186], outside its 9437186 elements");
        buffer.address()[at] ^= std::byte{1};
      }
    }
  }
}

class InAnArena : public testing::Test {
 protected:
  GuardedBuffer buffer_of(int64_t bytes) {
    return {*device, *stream, staging, {"w", DType::uint8, {bytes}}, 64, &arena};
  }

  void fetch(const MirroredArena::Trip& trip) {
    arena.fetch(trip);
    stream->synchronize();
  }

  std::unique_ptr<Device> device = cpu::open_device("");
  std::unique_ptr<Stream> stream = device->create_stream();
  Staging staging{*device, true};
  MirroredArena arena{*device, *stream};
};

TEST_F(InAnArena, DamageOnTheDeviceShowsInThatBufferAlone) {
  const Buffer content = random_bytes(7);
  GuardedBuffer first = buffer_of(7);
  GuardedBuffer second = buffer_of(7);
  for (const auto& [at, damage] : {std::pair(-64, "wrote w[-64], outside its 7 elements"),
                                   std::pair(6, "the input w does not hold what was written to it"),
                                   std::pair(7, "wrote w[7], outside its 7 elements")}) {
    first.write(content, 0);
    second.write(content, 1);
    const MirroredArena::Trip trip = arena.send(nullptr);
    stream->synchronize();
    EXPECT_EQ(std::memcmp(second.address(), content.data(), content.size()), 0);
    second.address()[at] ^= std::byte{1};
    fetch(trip);
    EXPECT_EQ(first.find_damage(), std::nullopt);
    EXPECT_EQ(second.find_damage(), damage);
  }
}

TEST_F(InAnArena, ALostUploadShows) {
  MirroredArena::Trip trip = arena.send(nullptr);
  fetch(trip);
  EXPECT_FALSE(trip.is_stale());
  std::byte* number = arena.take(1)->on_device - 256;
  const std::byte before = *number;
  trip = arena.send(nullptr);
  stream->synchronize();
  *number = before;
  fetch(trip);
  EXPECT_TRUE(trip.is_stale());
}

TEST_F(InAnArena, EachQueuedCallKeepsItsOwnDamage) {
  // The second is too large to mirror.
  for (const int64_t bytes : {7, 300'000}) {
    GuardedBuffer buffer = buffer_of(bytes);
    std::vector<GuardedBuffer> snapshots;
    snapshots.reserve(3);
    for (int turn = 0; turn < 3; ++turn) {
      buffer.write(random_bytes(bytes), turn);
      const MirroredArena::Trip trip = arena.send(staging.take(arena.used_bytes()));
      stream->synchronize();
      if (turn == 1) buffer.address()[bytes] ^= std::byte{1};
      arena.fetch(trip);
      snapshots.push_back(buffer.snapshot(trip));
    }
    stream->synchronize();
    for (int turn = 0; turn < 3; ++turn) EXPECT_EQ(snapshots[turn].find_damage().has_value(), turn == 1);
  }
}

TEST_F(InAnArena, WhatDoesNotFitHasMemoryOfItsOwn) {
  const Buffer content = random_bytes(200'000);
  std::vector<GuardedBuffer> buffers;
  buffers.reserve(16);
  for (int i = 0; i < 16; ++i) buffers.emplace_back(buffer_of(200'000)).write(content, i);
  EXPECT_EQ(arena.take(200'000), std::nullopt);
  fetch(arena.send(nullptr));
  for (const GuardedBuffer& buffer : buffers) {
    EXPECT_EQ(buffer.find_damage(), std::nullopt);
    EXPECT_EQ(std::memcmp(buffer.address(), content.data(), content.size()), 0);
  }
}

}  // namespace
}  // namespace fmoe
