// Runs a script with PHP's library: in two threads if that is thread-safe, and else in the main one.
// One more thread runs some of PHP's code, and no script.
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>

int php_embed_init(int argc, char **argv);
int php_request_startup(void);
int php_execute_script(void *file);
void zend_stream_init_filename(void *file, const char *name);
size_t zend_hash_func(const char *text, size_t length);
__attribute__((weak)) void *ts_resource_ex(int id, void *thread);
// Using it gives the program a copy, as PHP's own macros do.
extern char GLOBALS[];

static void *run(void *script) {
    void *file[64];
    if (ts_resource_ex) {
        ts_resource_ex(0, NULL);
        php_request_startup();
    }
    zend_stream_init_filename(file, script);
    php_execute_script(file);
    return NULL;
}

static void *bystander(void *text) {
    while (!getenv("WAIT"))
        zend_hash_func(text, 1 << 16);
    return GLOBALS;
}

int main(int argc, char **argv) {
    pthread_t threads[3];
    php_embed_init(argc, argv);
    pthread_create(&threads[0], NULL, bystander, calloc(1, 1 << 16));
    if (!ts_resource_ex)
        _Exit(run(argv[1]) != NULL);
    for (int i = 1; i < 3; i++)
        pthread_create(&threads[i], NULL, run, argv[1]);
    for (int i = 1; i < 3; i++)
        pthread_join(threads[i], NULL);
    _Exit(0);
}
