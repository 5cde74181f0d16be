// The part of cupti.c that loads modules and samples PCs. It has the faults that
// parcagpu and Triton's profiler report of the real one.
#pragma once

#define STALLED "smsp__pcsamp_warps_issue_stalled_"

// Each sample counts in the first, in its own, and in the one after that.
static const char *const STALLS[] = {
    "smsp__pcsamp_sample_count",
    STALLED "long_scoreboard",
    STALLED "long_scoreboard_not_issued",
    STALLED "selected",
    STALLED "selected_not_issued",
};
enum { FIRST_STALL_INDEX = 20 };

static struct sample {
    uint64_t crc, offset;
    const char *function;
    uint32_t stall, count;
} samples[64];
static size_t sample_count, samples_dropped;
static uint64_t last_crc;
static bool is_misconfigured;
static CUpti_PCSamplingData *_Atomic own_buffer;

static uint64_t crc_of(const uint8_t *bytes, size_t size) {
    uint64_t crc = size;
    while (size-- > 0)
        crc = crc * 31 + *bytes++;
    return crc;
}

CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams *request) {
    request->cubinCrc = crc_of(request->cubin, request->cubinSize);
    return request->size == CUpti_GetCubinCrcParamsSize ? CUPTI_SUCCESS : CUPTI_ERROR_UNKNOWN;
}

static void loaded(const char *cubin, size_t size) {
    CUpti_ModuleResourceData module = {.cubinSize = size, .pCubin = cubin};
    CUpti_ResourceData data = {.context = CONTEXT, .resourceDescriptor = &module};
    last_crc = crc_of((const uint8_t *)cubin, size);
    if (callbacks[CUPTI_CB_DOMAIN_RESOURCE][CUPTI_CBID_RESOURCE_MODULE_LOADED])
        subscriber(NULL, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
}

static void sampled(const char *function, uint64_t offset, const char *stall, uint32_t count) {
    uint32_t index = 1;
    while (strcmp(STALLS[index] + strlen(STALLED), stall) != 0)
        index++;
    pthread_mutex_lock(&lock);
    if (own_buffer && cuda_tool.drops_records)
        samples_dropped += count;
    else if (own_buffer)
        samples[sample_count++] = (struct sample){last_crc, offset, function, index, count};
    pthread_mutex_unlock(&lock);
}

// Two at a time, so that the shim has to come back for the rest.
static void move_samples(CUpti_PCSamplingData *data) {
    pthread_mutex_lock(&lock);
    for (data->totalNumPcs = 0; sample_count > 0 && data->totalNumPcs < 2;) {
        struct sample *sample = &samples[--sample_count];
        CUpti_PCSamplingPCData *pc = &data->pPcData[data->totalNumPcs++];
        pc->cubinCrc = sample->crc;
        pc->pcOffset = sample->offset;
        pc->functionName = (char *)sample->function;
        pc->stallReasonCount = 3;
        for (uint32_t i = 0; i < 3; i++)
            pc->stallReason[i] = (CUpti_PCSamplingStallReason){
                FIRST_STALL_INDEX + (i ? sample->stall + i - 1 : 0), sample->count};
    }
    data->remainingNumPcs = sample_count;
    data->droppedSamples = samples_dropped;
    samples_dropped = 0;
    pthread_mutex_unlock(&lock);
}

#define CHECK(type)                                                                                \
    if (request->size != type##Size || request->ctx != CONTEXT)                                    \
    return CUPTI_ERROR_INVALID_PARAMETER

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams *request) {
    CHECK(CUpti_PCSamplingEnableParams);
    // Nothing else clears an error.
    cuda_tool.is_wedged = false;
    return getenv("STAND_IN_RESTRICTED") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams *request) {
    CHECK(CUpti_PCSamplingDisableParams);
    REQUIRE_LIFE;
    if (cuda_tool.is_wedged || is_misconfigured)
        sample_count = 0;
    move_samples(own_buffer);
    own_buffer = NULL;
    cuda_tool.is_sampling = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams *request) {
    CHECK(CUpti_PCSamplingGetNumStallReasonsParams);
    *request->numStallReasons = COUNT(STALLS);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams *request) {
    CHECK(CUpti_PCSamplingGetStallReasonsParams);
    for (size_t i = 0; i < request->numStallReasons; i++) {
        request->stallReasonIndex[i] = FIRST_STALL_INDEX + i;
        strncpy(request->stallReasons[i], STALLS[i], CUPTI_STALL_REASON_STRING_SIZE);
    }
    return CUPTI_SUCCESS;
}

CUptiResult
cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams *request) {
    CHECK(CUpti_PCSamplingConfigurationInfoParams);
    size_t scratch_bytes = 1 << 20;
    is_misconfigured = kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    for (size_t i = 0; i < request->numAttributes; i++) {
        CUpti_PCSamplingConfigurationInfo *setting = &request->pPCSamplingConfigurationInfo[i];
#define SETS(name) (setting->attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name)
        if (SETS(SAMPLING_DATA_BUFFER))
            own_buffer = setting->attributeData.samplingDataBufferData.samplingDataBuffer;
        if (SETS(SCRATCH_BUFFER_SIZE))
            scratch_bytes = setting->attributeData.scratchBufferSizeData.scratchBufferSize;
        if (getenv("STAND_IN_BAD_SETTING"))
            setting->attributeStatus = CUPTI_ERROR_INVALID_PARAMETER;
        is_misconfigured |= SETS(SAMPLING_PERIOD) || SETS(HARDWARE_BUFFER_SIZE);
    }
    is_misconfigured |= scratch_bytes <= 1 << 20;
    cuda_tool.is_sampling = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams *request) {
    CHECK(CUpti_PCSamplingGetDataParams);
    if (cuda_tool.is_wedged || is_misconfigured)
        return CUPTI_ERROR_OUT_OF_MEMORY;
    move_samples(request->pcSamplingData);
    return CUPTI_SUCCESS;
}
