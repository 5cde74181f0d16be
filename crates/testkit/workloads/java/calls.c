// The native method of Calls.java, which calls back into Java.
#include <jni.h>

__attribute__((noinline)) static void call_back(JNIEnv *env, jclass class) {
    (*env)->CallStaticVoidMethod(env, class,
                                 (*env)->GetStaticMethodID(env, class, "calledBack", "()V"));
    __asm__ volatile("");
}

JNIEXPORT void JNICALL Java_Calls_throughC(JNIEnv *env, jclass class) {
    call_back(env, class);
    __asm__ volatile("");
}
