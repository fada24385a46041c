// Host functions for features that Tutti lacks. They exist because one missing symbol keeps a framework from loading.
#include "bindings/nccl/group.hpp"

using namespace tutti::nccl;

namespace {

ncclResult_t no_one_sided_calls(const char* function) {
  return guarded_in_group([&]() -> ncclResult_t {
    refuse(ncclInvalidUsage, "{} is a one-sided call, which Tutti does not offer; use ncclSend and ncclRecv", function);
  });
}

ncclResult_t no_suspension(const char* function) {
  return guarded_in_group([&]() -> ncclResult_t {
    refuse(ncclInvalidUsage,
           "{} is for suspending a communicator, which Tutti does not offer; destroy it to free its memory", function);
  });
}

ncclResult_t no_parameters(const char* function) {
  return guarded([&]() -> ncclResult_t {
    refuse(ncclInvalidUsage, "{} reads NCCL's parameters, which Tutti does not offer; `tutti info` lists its settings",
           function);
  });
}

}  // namespace

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config) {
  return guarded([&] {
    if (config == nullptr || read_versioned(*config, "NCCL_ENCRYPTION_CONFIG_INITIALIZER").mode == kNoEncryption) {
      return ncclSuccess;
    }
    refuse(ncclInvalidUsage,
           "ncclSetEncryption asks for encrypted sockets, which Tutti does not offer; encrypt the network, or run this "
           "program on NCCL");
  });
}

ncclResult_t ncclPutSignal(const void* /*send*/, std::size_t /*count*/, ncclDataType_t /*type*/, int /*peer*/,
                           ncclWindow_t /*window*/, std::size_t /*offset*/, int /*signal*/, int /*context*/,
                           unsigned /*flags*/, ncclComm_t /*comm*/, ncclStream /*stream*/) {
  return no_one_sided_calls(__func__);
}

ncclResult_t ncclSignal(int /*peer*/, int /*signal*/, int /*context*/, unsigned /*flags*/, ncclComm_t /*comm*/,
                        ncclStream /*stream*/) {
  return no_one_sided_calls(__func__);
}

ncclResult_t ncclWaitSignal(int /*count*/, void* /*signals*/, ncclComm_t /*comm*/, ncclStream /*stream*/) {
  return no_one_sided_calls(__func__);
}

ncclResult_t ncclCommSuspend(ncclComm_t /*comm*/, int /*flags*/) { return no_suspension(__func__); }

ncclResult_t ncclCommResume(ncclComm_t /*comm*/) { return no_suspension(__func__); }

ncclResult_t ncclParamBind(ncclParamHandle_t* /*handle*/, const char* /*key*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetI8(ncclParamHandle_t /*handle*/, std::int8_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetI16(ncclParamHandle_t /*handle*/, std::int16_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetI32(ncclParamHandle_t /*handle*/, std::int32_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetI64(ncclParamHandle_t /*handle*/, std::int64_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetU8(ncclParamHandle_t /*handle*/, std::uint8_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetU16(ncclParamHandle_t /*handle*/, std::uint16_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetU32(ncclParamHandle_t /*handle*/, std::uint32_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetU64(ncclParamHandle_t /*handle*/, std::uint64_t* /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGetStr(ncclParamHandle_t /*handle*/, const char** /*value*/) { return no_parameters(__func__); }

ncclResult_t ncclParamGet(ncclParamHandle_t /*handle*/, void* /*value*/, int /*capacity*/, int* /*bytes*/) {
  return no_parameters(__func__);
}

ncclResult_t ncclParamGetParameter(const char* /*key*/, const char** /*value*/, int* /*length*/) {
  return no_parameters(__func__);
}

ncclResult_t ncclParamGetAllParameterKeys(const char*** /*keys*/, int* /*count*/) { return no_parameters(__func__); }

void ncclParamDumpAll() { no_parameters(__func__); }
