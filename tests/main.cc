#include <gmock/gmock.h>

#include "common/error.h"
#include "tests/support/devices.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleMock(&argc, argv);
  try {
    if (weft::test::tests_a_card()) weft::test::make_test_device({});
  } catch (const weft::InputError& absence) {
    fmt::println("Skipped: {}", absence.what());
    return kSkipped;
  }
  return RUN_ALL_TESTS();
}
