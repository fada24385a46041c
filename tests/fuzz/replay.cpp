// Replaces libFuzzer under any compiler: runs a folder's seeds, and then seeded mutations of them.
#include <dirent.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace {

using FuzzInput = std::vector<std::uint8_t>;

std::vector<FuzzInput> read_seeds(const std::string& folder) {
  std::vector<FuzzInput> seeds;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return seeds;
  while (const dirent* entry = readdir(listing)) {
    if (entry->d_name[0] == '.') continue;
    std::ifstream file{folder + "/" + entry->d_name, std::ios::binary};
    seeds.emplace_back(std::istreambuf_iterator<char>{file}, std::istreambuf_iterator<char>{});
  }
  closedir(listing);
  std::sort(seeds.begin(), seeds.end());
  return seeds;
}

void mutate(FuzzInput& input, std::mt19937& random) {
  const auto byte = static_cast<std::uint8_t>(random());
  const auto place = input.begin() + static_cast<std::ptrdiff_t>(random() % (input.size() + 1));
  const auto choice = random() % 8;
  if (place == input.end() || choice == 0) {
    input.insert(place, byte);
  } else if (choice == 1) {
    input.erase(place);
  } else if (choice == 2) {
    input.erase(place, input.end());
  } else {
    *place = choice < 6 ? byte : static_cast<std::uint8_t>(*place ^ (1U << (byte % 8U)));
  }
}

}  // namespace

int main(int count, char** arguments) {
  constexpr int kMutants = 4000;
  const std::string folder = count == 2 ? arguments[1] : "";
  const std::vector<FuzzInput> seeds = read_seeds(folder);
  if (seeds.empty()) {
    std::puts("FAILED: give a folder of seeds");
    return 1;
  }
  for (const FuzzInput& seed : seeds) LLVMFuzzerTestOneInput(seed.data(), seed.size());
  std::mt19937 random{1};
  for (int i = 0; i < kMutants; ++i) {
    FuzzInput input = seeds[random() % seeds.size()];
    for (auto changes = 1 + (random() % 4); changes > 0; --changes) mutate(input, random);
    input.shrink_to_fit();  // Lets AddressSanitizer see a read past the end.
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  std::printf("PASSED: %d mutations of the %s seeds\n", kMutants, folder.substr(folder.rfind('/') + 1).c_str());
}
