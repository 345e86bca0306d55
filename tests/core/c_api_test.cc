#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "core/dlpack.h"
#include "core/ffi_registry.h"
#include "meshloom/api.h"

namespace meshloom {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Values = std::vector<api::Value>;

ffi::Value repeat(const std::string& text, int64_t times) {
  return std::vector<std::string>(times, text);
}
ffi::Value call_back(const ffi::Function& function) { return function({}); }
ffi::Value break_invariant() { broken("this is never called"); }

const ffi::Register kRepeat{"test.repeat", repeat};
const ffi::Register kCallBack{"test.call_back", call_back};
const ffi::Register kBreak{"test.break", break_invariant};

auto FailsWith(const std::string& message) { return ThrowsMessage<api::Error>(HasSubstr(message)); }

TEST(CApi, CallsARegisteredFunction) {
  const std::string text("a\0b", 3);
  const Values items = api::function("test.repeat")(text, 2).items();
  ASSERT_EQ(items.size(), 2);
  EXPECT_EQ(items[1].string(), text);
}

TEST(CApi, EveryKindPassesThroughACallback) {
  const auto echo =
      api::make_function([](const Values& values) { return api::Value::list(values); });
  const Values back = echo(api::Value(), -7, 0.5, "", api::Value::list({1, "x"}), echo).items();
  EXPECT_EQ(back[0].kind(), MESHLOOM_NONE);
  EXPECT_EQ(back[1].integer(), -7);
  EXPECT_EQ(back[2].real(), 0.5);
  EXPECT_EQ(back[3].string(), "");
  EXPECT_EQ(back[4].items()[1].string(), "x");
  EXPECT_EQ(back[5].object(), echo.object());
  EXPECT_STREQ(meshloom_type_name(echo.object()), "Function");
}

TEST(CApi, NamesTheWrongArgument) {
  const auto function = api::function("test.repeat");
  EXPECT_THAT([&] { function("a"); }, FailsWith("test.repeat: expected 2 arguments, got 1"));
  EXPECT_THAT([&] { function("a", function); },
              FailsWith("argument 2: expected int, got Function"));
  EXPECT_THAT([] { api::function("test.repaet"); }, FailsWith("did you mean test.repeat?"));
}

TEST(CApi, RefusesNullPointers) {
  const auto function = api::function("test.repeat");
  const auto callback = [](void*, const MeshloomValue*, int64_t, MeshloomValue*) {
    return MESHLOOM_OK;
  };
  MeshloomValue result;
  MeshloomObject* object = nullptr;
  DLManagedTensorVersioned* managed = nullptr;
  for (const MeshloomStatus status : {
           meshloom_call(nullptr, nullptr, 0, &result),
           meshloom_call(function.object(), nullptr, 2, &result),
           meshloom_call(function.object(), nullptr, -1, &result),
           meshloom_call(function.object(), nullptr, 0, nullptr),
           meshloom_get_function(nullptr, &object),
           meshloom_get_function("test.repeat", nullptr),
           meshloom_register_function("test.null", nullptr),
           meshloom_register_function(nullptr, function.object()),
           meshloom_create_function(nullptr, nullptr, nullptr, &object),
           meshloom_copy_value(nullptr, &result),
           meshloom_copy_value(&result, nullptr),
           meshloom_create_function(callback, nullptr, nullptr, nullptr),
           meshloom_from_dlpack(nullptr, &object),
           meshloom_to_dlpack(function.object(), nullptr),
           meshloom_to_dlpack(nullptr, &managed),
           meshloom_to_dlpack(function.object(), &managed),
       }) {
    EXPECT_EQ(status, MESHLOOM_ERROR);
  }
}

TEST(CApi, RefusesMalformedValues) {
  MeshloomValue cycle{MESHLOOM_LIST, 1, {}};
  cycle.as.items = &cycle;
  for (const MeshloomValue& value :
       {MeshloomValue{99, 0, {}}, MeshloomValue{MESHLOOM_OBJECT, 0, {}},
        MeshloomValue{MESHLOOM_STRING, 3, {}}, MeshloomValue{MESHLOOM_LIST, -1, {}}, cycle}) {
    MeshloomValue copy = value;
    EXPECT_EQ(meshloom_copy_value(&value, &copy), MESHLOOM_ERROR);
    EXPECT_EQ(copy.kind, MESHLOOM_NONE);
  }
}

TEST(CApi, TellsOurFaultsFromTheUsers) {
  MeshloomValue result;
  EXPECT_EQ(meshloom_call(api::function("test.break").object(), nullptr, 0, &result),
            MESHLOOM_INTERNAL_ERROR);
}

TEST(CApi, ReturnsTheCauseOfAFailedCallback) {
  const auto failing = [](void*, const MeshloomValue*, int64_t, MeshloomValue* result) {
    *result = api::Value(42).release();
    return meshloom_fail("no luck");
  };
  MeshloomValue argument{MESHLOOM_OBJECT, 0, {}};
  api::check(meshloom_create_function(failing, nullptr, nullptr, &argument.as.object));
  MeshloomValue cause;
  EXPECT_EQ(meshloom_call(api::function("test.call_back").object(), &argument, 1, &cause),
            MESHLOOM_CALLBACK_ERROR);
  EXPECT_STREQ(meshloom_last_error(), "no luck");
  EXPECT_EQ(api::Value(cause).integer(), 42);

  const auto outer = api::make_function([&](const Values&) { return api::Value(argument)(); });
  EXPECT_EQ(meshloom_call(outer.object(), nullptr, 0, &cause), MESHLOOM_CALLBACK_ERROR);
  EXPECT_EQ(api::Value(cause).integer(), 42);
  meshloom_release_value(&argument);
}

TEST(CApi, FinalizesACallbackWithItsLastReference) {
  const auto token = std::make_shared<int>();
  api::check(meshloom_register_function(
      "test.held", api::make_function([token](const Values&) { return 1; }).object()));
  EXPECT_EQ(token.use_count(), 2);
  api::check(meshloom_register_function("test.held", api::function("test.repeat").object()));
  EXPECT_EQ(token.use_count(), 1);
}

TEST(CApi, RegistryServesSeveralThreads) {
  std::array<int64_t, 4> sums{};
  std::vector<std::jthread> threads;
  threads.reserve(sums.size());
  for (int64_t& sum : sums) {
    threads.emplace_back([&sum] {
      for (int i = 0; i < 200; ++i) {
        const auto one = api::make_function([](const Values&) { return 1; });
        api::check(meshloom_register_function("test.one", one.object()));
        sum += api::function("test.one")().integer();
      }
    });
  }
  threads.clear();
  EXPECT_THAT(sums, ::testing::Each(200));
}

Tensor counting(const Extents& shape) {
  Tensor tensor(DType::I32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_int(DType::I32, i));
  return tensor;
}

TEST(DLPack, SharesDenseMemoryAndLetsGoOfIt) {
  const Tensor tensor = counting({2, 3});
  MeshloomObject* handle = nullptr;
  api::check(meshloom_from_dlpack(to_dlpack(tensor), &handle));
  DLManagedTensorVersioned* managed = nullptr;
  api::check(meshloom_to_dlpack(handle, &managed));
  meshloom_release(handle);

  EXPECT_EQ(managed->data, tensor.data());
  EXPECT_THAT(Extents(managed->strides, managed->strides + 2), ElementsAre(3, 1));
  managed->deleter(managed);
  EXPECT_EQ(tensor.storage().use_count(), 1);
}

TEST(DLPack, CopiesAStridedView) {
  const Extents shape = {3, 2};
  const Extents strides = {-1, 3};
  DLManagedTensorVersioned* managed = to_dlpack(counting({2, 3}));
  managed->shape = shape.data();
  managed->strides = strides.data();
  managed->byte_offset = 8;
  const Tensor copy = from_dlpack(managed);
  const auto* elements = reinterpret_cast<const int32_t*>(copy.data());
  EXPECT_THAT(std::vector(elements, elements + 6), ElementsAre(2, 5, 1, 4, 0, 3));
}

TEST(DLPack, LeavesARefusedTensorWithItsOwner) {
  const Tensor tensor = counting({2});
  DLManagedTensorVersioned* managed = to_dlpack(tensor);
  managed->type_code = 5;  // complex
  EXPECT_THAT([&] { from_dlpack(managed); }, ThrowsMessage<Error>(HasSubstr("not supported")));
  EXPECT_EQ(tensor.storage().use_count(), 2);
  managed->deleter(managed);
}

}  // namespace
}  // namespace meshloom
