// Compiles only if the shim's declarations agree with NVIDIA's headers.

#include <cupti.h>
#include <cupti_pcsampling.h>

#include "../shim/cupti.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs)
#define FIELD(our_type, ours, their_type, theirs)                                                  \
    SAME(offsetof(struct our_type, ours), offsetof(their_type, theirs));                           \
    SAME(sizeof(((struct our_type *)0)->ours), sizeof(((their_type *)0)->theirs))

SAME(IS_KNOWN_VERSION(CUPTI_API_VERSION), true);

SAME(RESULT_SUCCESS, CUPTI_SUCCESS);
SAME(RESULT_OUT_OF_MEMORY, CUPTI_ERROR_OUT_OF_MEMORY);
SAME(RESULT_NO_MORE, CUPTI_ERROR_MAX_LIMIT_REACHED);
SAME(RESULT_INSUFFICIENT_PRIVILEGES, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES);
SAME(RESULT_MULTIPLE_SUBSCRIBERS, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
SAME(DOMAIN_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API);
SAME(DOMAIN_RUNTIME, CUPTI_CB_DOMAIN_RUNTIME_API);
SAME(DOMAIN_RESOURCE, CUPTI_CB_DOMAIN_RESOURCE);
SAME(SITE_ENTER, CUPTI_API_ENTER);
SAME(RESOURCE_CONTEXT_ENDING, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
SAME(RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_LOADED);
SAME(RESOURCE_MODULE_ENDING, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
SAME(KIND_COPY, CUPTI_ACTIVITY_KIND_MEMCPY);
SAME(KIND_FILL, CUPTI_ACTIVITY_KIND_MEMSET);
SAME(KIND_SERIAL_KERNEL, CUPTI_ACTIVITY_KIND_KERNEL);
SAME(KIND_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
SAME(KIND_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2);
SAME(COPY_HOST_TO_DEVICE, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD);
SAME(COPY_DEVICE_TO_HOST, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);
SAME(COPY_HOST_TO_ARRAY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOA);
SAME(COPY_ARRAY_TO_HOST, CUPTI_ACTIVITY_MEMCPY_KIND_ATOH);
SAME(COPY_ARRAY_TO_ARRAY, CUPTI_ACTIVITY_MEMCPY_KIND_ATOA);
SAME(COPY_ARRAY_TO_DEVICE, CUPTI_ACTIVITY_MEMCPY_KIND_ATOD);
SAME(COPY_DEVICE_TO_ARRAY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOA);
SAME(COPY_DEVICE_TO_DEVICE, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD);
SAME(COPY_HOST_TO_HOST, CUPTI_ACTIVITY_MEMCPY_KIND_HTOH);
SAME(COPY_PEER_TO_PEER, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP);
SAME(FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME((int)CUPTI_DRIVER_TRACE_CBID_SIZE <= (int)CALLBACK_LIMIT, true);
SAME((int)CUPTI_RUNTIME_TRACE_CBID_SIZE <= (int)CALLBACK_LIMIT, true);

FIELD(api_call, site, CUpti_CallbackData, callbackSite);
FIELD(api_call, context, CUpti_CallbackData, context);
FIELD(api_call, correlation, CUpti_CallbackData, correlationId);
FIELD(resource, context, CUpti_ResourceData, context);
FIELD(resource, module, CUpti_ResourceData, resourceDescriptor);
FIELD(module, size, CUpti_ModuleResourceData, cubinSize);
FIELD(module, cubin, CUpti_ModuleResourceData, pCubin);

// CUDA 12.0 has no such notices.
#if CUPTI_API_VERSION >= 130500
SAME(DOMAIN_STATE, CUPTI_CB_DOMAIN_STATE);
SAME(STATE_FATAL_ERROR, CUPTI_CBID_STATE_FATAL_ERROR);
SAME(STATE_ERROR, CUPTI_CBID_STATE_ERROR);
SAME(STATE_WARNING, CUPTI_CBID_STATE_WARNING);
FIELD(notice, result, CUpti_StateData, notification.result);
FIELD(notice, message, CUpti_StateData, notification.message);
#endif

#define RECORD(part, type)                                                                         \
    FIELD(activity, kind, type, kind);                                                             \
    FIELD(activity, start, type, start);                                                           \
    FIELD(activity, end, type, end);                                                               \
    FIELD(activity, part.device, type, deviceId);                                                  \
    FIELD(activity, part.stream, type, streamId);                                                  \
    FIELD(activity, part.correlation, type, correlationId)
#define KERNEL(type)                                                                               \
    RECORD(kernel, type);                                                                          \
    FIELD(activity, kernel.name, type, name)
#define COPY(type)                                                                                 \
    RECORD(copy, type);                                                                            \
    FIELD(activity, copy_kind, type, copyKind)

// Each record of CUDA 12.0, and each that a later release has put in its place.
KERNEL(CUpti_ActivityKernel9);
COPY(CUpti_ActivityMemcpy5);
RECORD(peer_copy, CUpti_ActivityMemcpyPtoP4);
RECORD(copy, CUpti_ActivityMemset4);
#if CUPTI_API_VERSION >= 130500
KERNEL(CUpti_ActivityKernel10);
KERNEL(CUpti_ActivityKernel11);
KERNEL(CUpti_ActivityKernel12);
KERNEL(CUpti_ActivityKernel13);
COPY(CUpti_ActivityMemcpy6);
COPY(CUpti_ActivityMemcpy7);
RECORD(peer_copy, CUpti_ActivityMemcpyPtoP5);
RECORD(copy, CUpti_ActivityMemset5);
#endif

SAME(STALL_NAME_BYTES, CUPTI_STALL_REASON_STRING_SIZE);
SAME(SETTING_SCRATCH_BYTES, CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SCRATCH_BUFFER_SIZE);
SAME(SETTING_MODE, CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE);
SAME(SETTING_BUFFER, CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER);
SAME(MODE_CONTINUOUS, CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS);

SAME(sizeof(struct pc_stall), sizeof(CUpti_PCSamplingStallReason));
FIELD(pc_stall, reason, CUpti_PCSamplingStallReason, pcSamplingStallReasonIndex);
FIELD(pc_stall, samples, CUpti_PCSamplingStallReason, samples);

SAME(PC_BYTES(CUPTI_API_VERSION), sizeof(CUpti_PCSamplingPCData));
FIELD(pc, size, CUpti_PCSamplingPCData, size);
FIELD(pc, crc, CUpti_PCSamplingPCData, cubinCrc);
FIELD(pc, offset, CUpti_PCSamplingPCData, pcOffset);
FIELD(pc, function, CUpti_PCSamplingPCData, functionName);
FIELD(pc, stall_count, CUpti_PCSamplingPCData, stallReasonCount);
FIELD(pc, stalls, CUpti_PCSamplingPCData, stallReason);

SAME(sizeof(struct pc_buffer), sizeof(CUpti_PCSamplingData));
FIELD(pc_buffer, size, CUpti_PCSamplingData, size);
FIELD(pc_buffer, capacity, CUpti_PCSamplingData, collectNumPcs);
FIELD(pc_buffer, dropped, CUpti_PCSamplingData, droppedSamples);
FIELD(pc_buffer, count, CUpti_PCSamplingData, totalNumPcs);
FIELD(pc_buffer, remaining, CUpti_PCSamplingData, remainingNumPcs);
FIELD(pc_buffer, pcs, CUpti_PCSamplingData, pPcData);
FIELD(pc_buffer, hardware_full, CUpti_PCSamplingData, hardwareBufferFull);

SAME(sizeof(struct pc_setting), sizeof(CUpti_PCSamplingConfigurationInfo));
FIELD(pc_setting, type, CUpti_PCSamplingConfigurationInfo, attributeType);
FIELD(pc_setting, status, CUpti_PCSamplingConfigurationInfo, attributeStatus);
FIELD(pc_setting, value, CUpti_PCSamplingConfigurationInfo, attributeData);

#define REQUEST(ours, theirs)                                                                      \
    SAME(sizeof(struct ours), theirs##Size);                                                       \
    FIELD(pc_request, size, theirs, size);                                                         \
    FIELD(pc_request, context, theirs, ctx)
REQUEST(pc_request, CUpti_PCSamplingEnableParams);
REQUEST(pc_request, CUpti_PCSamplingDisableParams);
REQUEST(pc_get_data, CUpti_PCSamplingGetDataParams);
FIELD(pc_get_data, buffer, CUpti_PCSamplingGetDataParams, pcSamplingData);
REQUEST(pc_count_stalls, CUpti_PCSamplingGetNumStallReasonsParams);
FIELD(pc_count_stalls, count, CUpti_PCSamplingGetNumStallReasonsParams, numStallReasons);
REQUEST(pc_get_stalls, CUpti_PCSamplingGetStallReasonsParams);
FIELD(pc_get_stalls, count, CUpti_PCSamplingGetStallReasonsParams, numStallReasons);
FIELD(pc_get_stalls, reasons, CUpti_PCSamplingGetStallReasonsParams, stallReasonIndex);
FIELD(pc_get_stalls, names, CUpti_PCSamplingGetStallReasonsParams, stallReasons);
REQUEST(pc_configure, CUpti_PCSamplingConfigurationInfoParams);
FIELD(pc_configure, count, CUpti_PCSamplingConfigurationInfoParams, numAttributes);
FIELD(pc_configure, settings, CUpti_PCSamplingConfigurationInfoParams,
      pPCSamplingConfigurationInfo);

SAME(sizeof(struct cubin_crc), CUpti_GetCubinCrcParamsSize);
FIELD(cubin_crc, cubin_size, CUpti_GetCubinCrcParams, cubinSize);
FIELD(cubin_crc, cubin, CUpti_GetCubinCrcParams, cubin);
FIELD(cubin_crc, crc, CUpti_GetCubinCrcParams, cubinCrc);

#ifdef WITH_NVTX
#include <nvtx3/nvToolsExt.h>

#include "../shim/nvtx.h"

SAME(EXPORT_CALLBACKS, NVTX_ETID_CALLBACKS);
SAME(MODULE_CORE, NVTX_CB_MODULE_CORE);
SAME(MODULE_DOMAINS, NVTX_CB_MODULE_CORE2);
SAME(CORE_PUSH, NVTX_CBID_CORE_RangePushEx);
SAME(CORE_PUSH_NARROW, NVTX_CBID_CORE_RangePushA);
SAME(CORE_PUSH_WIDE, NVTX_CBID_CORE_RangePushW);
SAME(CORE_POP, NVTX_CBID_CORE_RangePop);
SAME(DOMAINS_PUSH, NVTX_CBID_CORE2_DomainRangePushEx);
SAME(DOMAINS_POP, NVTX_CBID_CORE2_DomainRangePop);
SAME(DOMAINS_REGISTER_NARROW, NVTX_CBID_CORE2_DomainRegisterStringA);
SAME(DOMAINS_REGISTER_WIDE, NVTX_CBID_CORE2_DomainRegisterStringW);
SAME(DOMAINS_CREATE_NARROW, NVTX_CBID_CORE2_DomainCreateA);
SAME(DOMAINS_CREATE_WIDE, NVTX_CBID_CORE2_DomainCreateW);
SAME(TEXT_NARROW, NVTX_MESSAGE_TYPE_ASCII);
SAME(TEXT_WIDE, NVTX_MESSAGE_TYPE_UNICODE);
SAME(TEXT_REGISTERED, NVTX_MESSAGE_TYPE_REGISTERED);
FIELD(nvtx_event, text_type, nvtxEventAttributes_t, messageType);
FIELD(nvtx_event, text, nvtxEventAttributes_t, message);
FIELD(nvtx_callbacks, size, NvtxExportTableCallbacks, struct_size);
FIELD(nvtx_callbacks, get_slots, NvtxExportTableCallbacks, GetModuleFunctionTable);
#endif
