#include "probes/behaviour/transfers.hpp"

#include <cmath>
#include <cstring>
#include <thread>

#include "core/process.hpp"
#include "core/random.hpp"
#include "probes/facts/pci.hpp"

namespace fmoe {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

std::vector<uint64_t> pattern(size_t bytes, uint64_t seed) {
  Random random(seed);
  std::vector<uint64_t> words(bytes / sizeof(uint64_t));
  std::ranges::generate(words, [&] { return random.next(); });
  return words;
}

// Through pageable memory, which takes another path in the driver.
bool holds(Stream& stream, const std::byte* on_device, const std::vector<uint64_t>& expected) {
  std::vector<uint64_t> found(expected.size());
  stream.download(found.data(), on_device, found.size() * sizeof(uint64_t));
  return found == expected;
}

}  // namespace

Json try_pinning(Device& device, size_t bound_mib) {
  constexpr size_t kStepMib = 64;
  constexpr size_t kPageBytes = 4096;
  std::vector<std::shared_ptr<std::byte>> held;
  Json facts = {{"pin_bound_mib", bound_mib}, {"pin_refused", false}};
  try {
    while ((held.size() + 1) * kStepMib <= bound_mib) {
      std::byte* memory = held.emplace_back(device.allocate_pinned(kStepMib * kMebibyte)).get();
      for (size_t at = 0; at < kStepMib * kMebibyte; at += kPageBytes) memory[at] = std::byte{1};
    }
  } catch (const DeviceError& error) {
    facts.update({{"pin_refused", true}, {"pin_error", error.what()}});
  }
  facts["pinned_mib"] = held.size() * kStepMib;
  return facts;
}

Json try_pinned_copies(Device& device) {
  constexpr int kBuffers = 6;
  constexpr int kCopiesOfEach = 4;
  const std::unique_ptr<Stream> stream = device.create_stream();
  const std::shared_ptr<std::byte> on_device = device.allocate(kMebibyte);
  int lost = 0;
  for (int buffer = 0; buffer < kBuffers; ++buffer) {
    for (size_t mib = 1; mib <= 4; ++mib)
      std::memset(device.allocate_pinned(mib * kMebibyte).get(), 0, kMebibyte);
    const std::vector<uint64_t> expected = pattern(kMebibyte, buffer);
    const std::shared_ptr<std::byte> pinned = device.allocate_pinned(kMebibyte);
    std::memcpy(pinned.get(), expected.data(), kMebibyte);
    // Under WSL, copies after such a pause were lost 19 times in 20.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    for (int copy = 0; copy < kCopiesOfEach; ++copy) {
      stream->fill(on_device.get(), 0, kMebibyte / 4);
      stream->copy(on_device.get(), pinned.get(), kMebibyte);
      lost += holds(*stream, on_device.get(), expected) ? 0 : 1;
    }
  }
  return {{"copies", kBuffers * kCopiesOfEach}, {"lost_copies", lost}};
}

Json try_bandwidth(Device& device) {
  constexpr size_t kBytes = 32 * kMebibyte;
  const std::unique_ptr<Stream> stream = device.create_stream();
  const std::shared_ptr<std::byte> on_device = device.allocate(kBytes);
  const std::shared_ptr<std::byte> pinned = device.allocate_pinned(kBytes);
  std::memset(pinned.get(), 1, kBytes);
  const auto read_link = [&] { return link_facts(Tree("/"), "/sys/bus/pci/devices/" + device.info().pci); };
  double best = 0;
  Json link;
  // A link takes some tens of milliseconds to leave its idle speed, so a slow one gets longer.
  const Clock::time_point enough = Clock::now() + std::chrono::milliseconds(50);
  const Clock::time_point last = Clock::now() + std::chrono::seconds(1);
  do {
    const Clock::time_point start = Clock::now();
    stream->copy(on_device.get(), pinned.get(), kBytes);
    stream->synchronize();
    best = std::max(best, kBytes / std::chrono::duration<double>(Clock::now() - start).count());
    stream->copy(on_device.get(), pinned.get(), kBytes);
    link = read_link();
    stream->synchronize();
  } while (Clock::now() < (link.value("below_speed", false) ? last : enough));
  return {{"upload_gb_s", std::round(best / 1e8) / 10}, {"link", link}};
}

Json try_peer_write(Device& from, Device& to, int to_index) {
  if (!from.enable_peer_access(to_index)) return {{"advertised", false}};
  const std::vector<uint64_t> expected = pattern(kMebibyte, to_index);
  to.make_current();
  const std::unique_ptr<Stream> reader = to.create_stream();
  const std::shared_ptr<std::byte> destination = to.allocate(kMebibyte);
  reader->fill(destination.get(), 0, kMebibyte / 4);
  reader->synchronize();
  {
    from.make_current();
    const std::unique_ptr<Stream> writer = from.create_stream();
    const std::shared_ptr<std::byte> source = from.allocate(kMebibyte);
    writer->upload(source.get(), expected.data(), kMebibyte);
    writer->copy(destination.get(), source.get(), kMebibyte);
    writer->synchronize();
  }
  to.make_current();
  return {{"advertised", true}, {"lost", !holds(*reader, destination.get(), expected)}};
}

}  // namespace fmoe
