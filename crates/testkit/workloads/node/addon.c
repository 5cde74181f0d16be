// A native add-on that exports one function, which calls its argument.
#include <stddef.h>

typedef void *value;
extern int napi_get_cb_info(void *, void *, size_t *, value *, value *, void **);
extern int napi_call_function(void *, value, value, size_t, const value *, value *);
extern int napi_create_function(void *, const char *, size_t, value (*)(void *, void *), void *, value *);

static value addon_bridge(void *env, void *info) {
    size_t count = 1;
    value callback, receiver, result = NULL;
    napi_get_cb_info(env, info, &count, &callback, &receiver, NULL);
    napi_call_function(env, receiver, callback, 0, NULL, &result);
    return result;
}

value napi_register_module_v1(void *env, value exports) {
    napi_create_function(env, "bridge", 6, addon_bridge, NULL, &exports);
    return exports;
}
